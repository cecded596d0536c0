"""Finds the CPU's sources, and writes one for each file of vector kernels and each instruction set.

python tools/variants.py FOLDER TARGET...   prints all that is to be compiled
"""

import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

LANES = {"avx512": 16, "avx2": 8, "sse2": 4, "neon": 4}  # "neon" stands for all but x86-64


def targets_by_source() -> dict[Path, list[str]]:
    """The instruction sets on each source's "Built for" line. Plain C++ has no such line."""
    line = re.compile(r"^// Built for: (.*)$", re.MULTILINE)
    sources = sorted(Path("csrc").glob("**/cpu/**/*.cpp"))
    return {source: " ".join(line.findall(source.read_text())).split() for source in sources}


def plain_sources() -> list[str]:
    """Those that are compiled once, as they are."""
    return [str(source) for source, named in targets_by_source().items() if not named]


def write_variants(folder: str, targets: Sequence[str]) -> list[str]:
    """From the root of the project. A file that is up to date keeps its time, for ninja."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    written = []
    for source, named in targets_by_source().items():
        for target in [target for target in targets if target in named]:
            _, _, family, _, *rest = source.with_suffix("").parts  # csrc/families/<family>/cpu/...
            variant = Path(folder, f"{'-'.join([family, *rest, target])}.cpp")
            text = (
                '#include "cpu/prelude.h"\n'
                f"#define POOLGRAD_LANES {LANES[target]}\n"
                f'#define POOLGRAD_SCALAR "families/{family}/cpu/scalar.h"\n'
                f'#define POOLGRAD_SOURCE "{source.relative_to("csrc")}"\n'
                '#include "cpu/variant.h"\n'
            )
            if not variant.exists() or variant.read_text() != text:
                variant.write_text(text)
            written.append(str(variant))
    return written


def precompile_prelude(folder: str, compiler: Sequence[str]) -> None:
    """Puts it where g++ looks first. Where it does not fit, the compiler parses the header."""
    header = Path(folder, "cpu/prelude.h.gch")
    header.parent.mkdir(exist_ok=True)
    subprocess.run([*compiler, "-x", "c++-header", "csrc/cpu/prelude.h", "-o", header], check=False)


if __name__ == "__main__":
    print(*write_variants(sys.argv[1], sys.argv[2:]), *plain_sources())
