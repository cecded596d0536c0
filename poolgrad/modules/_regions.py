"""Regions."""

__all__: list[str] = []
