"""Medians and quantiles."""
