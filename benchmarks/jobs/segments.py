"""Masks and segments."""

from jobs.job import Job

JOBS: list[Job] = []
