"""Weighted windows, local moments and the similarities that are made of them."""
