"""Setuptools' build backend, but an isolated build gets the release of torch that the user has.

Autograd runs in C++ only under the release that it was built with.
"""

import re
import site
import sys
from importlib.metadata import distributions

from setuptools.build_meta import *  # noqa: F403

SUPPORTED = range(11, 15)  # minor versions of torch 2


def installed_torch() -> str:
    """The version beside this Python, or "". Pip takes those folders off a build's `sys.path`."""
    folders = site.getsitepackages()
    if sys.prefix == sys.base_prefix:
        folders = [site.getusersitepackages(), *folders]
    return next((found.version for found in distributions(name="torch", path=folders)), "")


def torch_requirement(installed: str) -> str:
    """That release, in whichever build the index has. For a nightly, say, any supported one."""
    release = re.fullmatch(r"(2\.(\d+)\.\d+)(\+.+)?", installed)
    if release and int(release[2]) in SUPPORTED:
        return f"torch=={release[1]}"
    return f"torch>=2.{SUPPORTED.start},<2.{SUPPORTED.stop}"


def _requirements(config_settings: object = None) -> list[str]:
    return [torch_requirement(installed_torch())]


get_requires_for_build_wheel = _requirements
get_requires_for_build_sdist = _requirements
get_requires_for_build_editable = _requirements
