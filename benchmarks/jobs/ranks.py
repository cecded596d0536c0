"""Medians and quantiles."""

from jobs.job import Job

JOBS: list[Job] = []
