"""Masks and segments."""

from poolgrad._check.family import Family

FAMILIES: list[Family] = []
