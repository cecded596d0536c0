"""What a release stored still loads and computes the same, and its calls are still accepted."""

import json
import pickle
import re
import zipfile
from pathlib import Path

import pytest
import torch
from stored import outcome, signatures, step

import poolgrad

FOLDER = Path(__file__).with_name("b70cb26")
SECOND = Path(__file__).with_name("7b31966")
CALLS = torch.load(SECOND / "calls.pt")
# The default of `data_range` is still 1 for floats.
NEW_DEFAULTS = {("data_range", "1.0"): "None"}
PICKLES = ["converted.pt", "reordered.pt", "timm.pt", "layers.pt", "fx.pt"]


def load(name):
    return torch.load(FOLDER / name, weights_only=False)


def assert_as_released(name, model):
    results = load("results.pt")
    assert all(result.abs().max() > 0 for result in results[name])
    torch.testing.assert_close(step(model, results["input"]), results[name])


@pytest.mark.core
@pytest.mark.parametrize("name", PICKLES)
def test_a_pickled_model_gives_the_same_values_and_gradients(name):
    assert_as_released(name, load(name))


@pytest.mark.parametrize("name", ["reordered.pt2", "unpooling.pt2"])
def test_an_exported_program_gives_the_same_values_and_gradients(name):
    program = torch.export.load(FOLDER / name)
    assert "poolgrad" in str(program.graph)
    assert_as_released(name, program.module())


@pytest.mark.parametrize("name", ["converted.pt", "reordered.pt", "timm.pt"])
def test_a_pickled_model_scripts_and_reverts(name):
    if name == "timm.pt":
        pytest.importorskip("timm")
    assert_as_released(name, torch.jit.script(load(name)))
    reverted = poolgrad.revert(load(name))
    assert not any("poolgrad" in type(module).__module__ for module in reverted.modules())
    assert_as_released(name, reverted)


def assert_as_stored(name, model):
    for inputs, results in CALLS[name]:
        assert all(result.any() for result in results)
        torch.testing.assert_close(outcome(model, inputs), results)


@pytest.mark.core
@pytest.mark.parametrize("name", [name for name in CALLS if not name.endswith(".pt2")])
def test_a_familys_module_computes_what_it_was_stored_to(name):
    module = torch.load(SECOND / "modules.pt", weights_only=False)[name]
    assert type(module).__name__ in repr(module)
    assert_as_stored(name, pickle.loads(pickle.dumps(module)))
    assert_as_stored(name, module)


@pytest.mark.parametrize("name", [name for name in CALLS if name.endswith(".pt2")])
def test_a_familys_program_computes_what_it_was_stored_to(name):
    program = torch.export.load(SECOND / name)
    assert "poolgrad" in str(program.graph)
    assert_as_stored(name, program.module())


@pytest.mark.core
@pytest.mark.parametrize("folder", [FOLDER, SECOND], ids=lambda folder: folder.name)
def test_released_calls_are_still_accepted(folder):
    """New parameters have defaults, and take no released one's position."""
    today = signatures()
    for name, released in json.loads((folder / "signatures.json").read_text()).items():
        for parameter in released:
            parameter[2] = NEW_DEFAULTS.get((parameter[0], parameter[2]), parameter[2])
        kept = [parameter for parameter in today[name] if parameter in released]
        assert kept == released, name
        by_position = [parameter for parameter in released if parameter[1] != "KEYWORD_ONLY"]
        assert today[name][: len(by_position)] == by_position, name
        added = [new for new in today[name] if new not in released and new[1] != "VAR_KEYWORD"]
        assert all(new[2] is not None for new in added), name


@pytest.mark.parametrize(
    "file",
    sorted(FOLDER.parent.glob("*/*.pt*")),
    ids=lambda file: f"{file.parent.name}/{file.name}",
)
def test_the_files_hold_no_path_of_a_machine(file):
    with zipfile.ZipFile(file) as archive:
        for member in archive.namelist():
            content = member.encode() + archive.read(member)
            assert not re.search(rb"site-packages|\.py\b|(?<![\w.])(/[a-z][\w.-]+){2}", content)
