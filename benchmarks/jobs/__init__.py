"""The jobs: window work as people write it today with other libraries. A new one is a row."""

from jobs import morphology, pools, ranks, regions, resize, segments, weighted
from jobs.job import Job

__all__ = ["GPU_JOBS", "JOBS", "Job"]

_FAMILIES = (resize, ranks, morphology, weighted, segments, regions, pools)
JOBS = [job for module in _FAMILIES for job in module.JOBS]
GPU_JOBS = [job for module in _FAMILIES for job in module.GPU_JOBS]
