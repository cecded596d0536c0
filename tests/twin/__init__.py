"""Builds twin.cpp, once per state of the sources, and makes it the CPU's kernels."""

import fcntl
import functools
import hashlib
import os
import subprocess
from pathlib import Path

MODES = ("forward", "reverse", "wide")
ROOT = Path(__file__).parents[2]


@functools.cache
def build():
    source = Path(__file__).with_name("twin.cpp")
    flags = ["-std=c++17", "-O1", "-fno-strict-aliasing", "-Wall", "-Wextra", "-shared", "-fPIC"]
    if os.environ.get("POOLGRAD_WERROR") == "1":
        flags += ["-Werror"]
    if os.environ.get("POOLGRAD_SANITIZE") == "1":
        flags += ["-Og", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    files = [source, *sorted(ROOT.glob("csrc/*.h")), *sorted(ROOT.glob("csrc/cuda/*.h"))]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, files)) + str(flags).encode())
    library = ROOT / "build" / f"twin-{digest.hexdigest()[:16]}.so"
    library.parent.mkdir(exist_ok=True)
    with open(library.with_suffix(".lock"), "w") as lock:  # Test workers share one build.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            partial = library.with_suffix(".partial")
            command = [
                os.environ.get("CXX", "c++"),
                *flags,
                f"-I{ROOT}/csrc",
                source,
                "-o",
                partial,
            ]
            subprocess.run(command, check=True, env=os.environ | {"LD_PRELOAD": ""})
            partial.rename(library)
    return str(library)


def load(mode):
    from poolgrad import _C  # CI builds the twin before it has the package.

    os.environ["POOLGRAD_TWIN"] = mode
    _C.load_kernels(False, build())
