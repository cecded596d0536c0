"""Regions."""

from jobs.job import Job

JOBS: list[Job] = []
