"""Weighted windows and local statistics."""

from jobs.job import Job

JOBS: list[Job] = []
