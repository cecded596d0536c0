"""The jobs: window work as people write it today with other libraries. A new one is a row."""

from jobs import morphology, ranks, regions, resize, segments, weighted
from jobs.job import Function, Job

__all__ = ["JOBS", "Function", "Job"]

JOBS = [
    job
    for module in (resize, ranks, morphology, weighted, segments, regions)
    for job in module.JOBS
]
