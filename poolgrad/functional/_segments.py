"""Masks and segments."""

__all__: list[str] = []
