"""The jobs: window work as people write it today with other libraries.

Each family has a module here, with `JOBS`, `GPU_JOBS`, and in `SHORTLIST` the names of the few GPU
jobs whose peers `gpu_check.sh` has time to compile.
"""

import importlib
import pkgutil

from jobs.job import Job

__all__ = ["GPU_JOBS", "JOBS", "SHORTLIST", "Job"]

_NAMES = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "job"]
_FAMILIES = [importlib.import_module(f"jobs.{name}") for name in _NAMES]
JOBS = [job for module in _FAMILIES for job in module.JOBS]
GPU_JOBS = [job for module in _FAMILIES for job in module.GPU_JOBS]
SHORTLIST = [name for module in _FAMILIES for name in module.SHORTLIST]
