"""Resizing class scores and reducing them at once."""
