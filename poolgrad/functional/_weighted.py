"""Weighted windows and local statistics."""

__all__: list[str] = []
