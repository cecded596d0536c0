"""Pooling over masks and over groups of rows."""
