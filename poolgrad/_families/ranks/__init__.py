"""Medians, quantiles and modes."""
