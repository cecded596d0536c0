"""The host emulator: builds the CUDA kernels against machine.h, and makes them the CPU's kernels.

The modes are:
  forward   threads in ascending order, planned for a GPU that the smallest tensor fills
  reverse   in descending order, planned for a large GPU, and with most grids split
  wide      as for tensors beyond 32 bits
"""

import ctypes
import fcntl
import functools
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import ninja

MODES = ("forward", "reverse", "wide")
BODIES = ["SelectPatch", "ScatterPatch", "GatherWindow", "ApplyStencil", "DisjointWindow"]
TUNED = [f"{layout}<{body}" for layout in ("OnTiles", "OnChannels") for body in BODIES]
TUNED += ["ReducePlanes", "BroadcastInPlanes", "BroadcastInChannels", "RunningExtreme"]
TUNED += ["ScatterWinners", "KeepLastInPlanes", "ScatterStrips", "GatherStrips"]
HERE = Path(__file__).parent
ROOT = HERE.parents[2]

RULES = """
rule compile
  command = {cxx} {flags} -MD -MF $out.d -x c++ -c $in -o $out
  depfile = $out.d
  deps = gcc
rule link
  command = {cxx} {flags} -shared $in -o $out
"""


@functools.cache
def build():
    flags = "-std=c++17 -fno-strict-aliasing -Wall -Wextra -fPIC -fvisibility=hidden"
    flags += " -I../../csrc -include ../../tests/support/emulator/machine.h"
    if os.environ.get("POOLGRAD_WERROR") == "1":
        flags += " -Werror"
    sanitized = os.environ.get("POOLGRAD_SANITIZE") == "1"
    sanitizers = " -O0 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
    flags += sanitizers if sanitized else " -Og"
    sources = sorted([*ROOT.glob("csrc/**/cuda/**/*.c[up]*"), *HERE.glob("*.cpp")])
    objects = {f"{p.relative_to(ROOT)}.o": f"../../{p.relative_to(ROOT)}" for p in sources}
    folder = ROOT / "build" / ("emulator-sanitized" if sanitized else "emulator")
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:  # Test workers share one build.
        fcntl.flock(lock, fcntl.LOCK_EX)
        (folder / "build.ninja").write_text(
            RULES.format(cxx=os.environ.get("CXX", "c++"), flags=flags)
            + "".join(f"build {name}: compile {path}\n" for name, path in objects.items())
            + f"build emulator.so: link {' '.join(objects)}\n"
        )
        command = [Path(ninja.BIN_DIR, "ninja"), "--quiet", "-C", folder]
        subprocess.run(command, check=True, env=os.environ | {"LD_PRELOAD": ""})
    return str(folder / "emulator.so")


@functools.cache
def library():
    loaded = ctypes.CDLL(build())
    loaded.take_journal.restype = loaded.run_faulty.restype = ctypes.c_char_p
    return loaded


def load(mode, counting=False):
    from poolgrad import _C  # CI builds the emulator before it has the package.

    library().configure(mode == "reverse", mode == "wide", counting)
    _C.load_kernels(False, build())
    launches()


class Launch(NamedTuple):
    kernel: str
    sectors: int  # requested, summed over all the requests of all warps
    bytes: int  # of those sectors, that the lanes asked for


def short_name(demangled):
    """A kernel's type, in a form that GCC's and nvcc's names share."""
    return re.sub(r"poolgrad::(cuda::)?|unsigned | ", lambda m: "u" * (m[0][0] == "u"), demangled)


def launches():
    """Those since the last call."""
    lines = (line.split("\t") for line in library().take_journal().decode().splitlines())
    return [Launch(short_name(name), int(sectors), int(used)) for name, sectors, used in lines]


def is_tuned(kernel):
    return any(name in kernel for name in TUNED)
