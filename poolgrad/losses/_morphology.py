"""Morphology."""

__all__: list[str] = []
