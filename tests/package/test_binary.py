"""The built library runs on every x86-64 processor."""

import platform
import re
import subprocess
import sys

import pytest

from poolgrad import _C


@pytest.mark.extended
@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="reads ELF")
def test_no_function_that_instruction_sets_share_uses_avx():
    """Of an inline function that several files emit, the linker keeps any one copy."""
    code = subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", _C.__file__], text=True)
    _, *parts = re.split(r"^[0-9a-f]+ <(.*)>:$", code, flags=re.MULTILINE)
    with_avx = [name for name, body in zip(parts[::2], parts[1::2], strict=True) if ":\tv" in body]
    assert with_avx
    assert [name for name in with_avx if "_GLOBAL__N_" not in name] == []
