"""The pools and `interpolate`, and the primitives that they and the other families are made of."""
