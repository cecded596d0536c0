"""Medians and quantiles."""

from poolgrad._check.family import Family

FAMILIES: list[Family] = []
