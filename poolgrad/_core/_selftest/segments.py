"""Masks and segments."""

from poolgrad._core._selftest.case import Family

FAMILIES: list[Family] = []
