"""`python -m poolgrad run` installs in an unchanged script and in its workers."""

import os
import subprocess
import sys

import pytest

from poolgrad._run import run

SCRIPT = """
import multiprocessing, os, sys
assert "torch" not in sys.modules
if __name__ != "__main__":
    import poolgrad  # which then is what imports torch
import torch

def report(who):
    y = torch.max_pool2d(torch.ones(1, 1, 2, 2, requires_grad=True), 2)
    print(who, "WithIndices" not in y.grad_fn.name(), flush=True)

if __name__ == "__main__":
    print(sys.argv, hasattr(sys, "customized"))
    report("script")
    worker = multiprocessing.get_context("spawn").Process(target=report, args=["worker"])
    worker.start()
    worker.join()
    sys.exit(7)
"""


@pytest.mark.extended
def test_a_script_and_its_spawned_worker_are_served(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.customized = True")
    path = os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("PYTHONPATH"))))
    command = [sys.executable, "-m", "poolgrad", "run", "train.py", "--check", "-h", "a b"]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert result.returncode == 7, result.stderr
    assert result.stdout.splitlines() == [
        "['train.py', '--check', '-h', 'a b'] True",
        "script True",
        "worker True",
    ]


@pytest.fixture
def started(monkeypatch):
    """Gives the arguments that `python *before -m poolgrad run *after` starts Python with."""
    monkeypatch.setattr(os, "execve", lambda _, arguments, __: sys.exit(arguments[1:]))

    def start(before, after):
        monkeypatch.setattr(sys, "orig_argv", f"python {before} poolgrad run {after}".split())
        with pytest.raises(SystemExit) as end:
            run(after.split())
        return end.value.code

    return start


@pytest.mark.parametrize(
    ("before", "after", "option"),
    [
        ("-m", "-I train.py", "-I"),
        ("-m", "-uE train.py", "-E"),
        ("-m", "-W error -X dev -Sm train", "-S"),
        ("-m", "--check-hash-based-pycs never -I train.py", "-I"),
        ("-Im", "train.py", "-I"),
    ],
)
def test_an_option_that_would_leave_the_script_to_torch_is_refused(started, before, after, option):
    assert f"cannot work with {option}" in started(before, after)


@pytest.mark.parametrize(
    "after",
    ["train.py -I", "-um train -E", "-mIES", "-c -I", "-Wignore::ImportWarning a.py", "- -I"],
)
def test_the_scripts_own_arguments_are_no_options(started, after):
    assert started("-m", after) == after.split()


def test_options_before_the_command_hold_for_the_script(started):
    assert started("-W error -Oum", "train.py") == ["-Werror", "-O", "-u", "train.py"]
