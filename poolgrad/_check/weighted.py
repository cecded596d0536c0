"""Weighted windows and local statistics."""

from poolgrad._check.family import Family

FAMILIES: list[Family] = []
