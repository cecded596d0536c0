"""Dilation, erosion and the soft skeleton."""
