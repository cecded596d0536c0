"""Starts a script, and so its workers, with `install()` in force."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

# With these, Python does not run the `sitecustomize` on PYTHONPATH.
_ISOLATING = ("-I", "-E", "-S")


def _options(arguments: Sequence[str]) -> Iterator[str]:
    """The interpreter's own options, one at a time and with their values, up to the program."""
    rest = iter(arguments)
    for argument in rest:
        if argument == "--check-hash-based-pycs":
            yield from (argument, next(rest, ""))
        elif argument == "-" or argument.startswith("--") or not argument.startswith("-"):
            return
        else:
            for end, letter in enumerate(argument[1:], 2):
                if letter in "cm":
                    return
                if letter in "WX":
                    yield f"-{letter}{argument[end:] or next(rest, '')}"
                    break
                yield f"-{letter}"


def run(arguments: list[str]) -> NoReturn:
    """Becomes `python *arguments`, so that signals and the exit status are the script's own.

    The options that this interpreter was started with hold for the script too. A first argument
    `--libraries` is ours.
    """
    libraries = arguments[:1] == ["--libraries"]
    arguments = arguments[libraries:]
    arguments = [*_options(sys.orig_argv[1:]), *arguments]
    for option in _options(arguments):
        if option in _ISOLATING:
            raise SystemExit(
                f"python -m poolgrad run cannot work with {option}, under which Python skips the "
                "sitecustomize on PYTHONPATH that installs poolgrad. Leave the option out, or call "
                "poolgrad.install() in the script."
            )
    startup = Path(__file__).with_name("_startup").resolve(strict=True)
    path = os.pathsep.join(filter(None, (str(startup), os.environ.get("PYTHONPATH"))))
    settings = {"PYTHONPATH": path, "POOLGRAD_RUN_LIBRARIES": str(int(libraries))}
    os.execve(sys.executable, [sys.executable, *arguments], os.environ | settings)
