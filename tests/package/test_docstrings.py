"""`help()` is enough: every public name is described in full, and its examples run."""

import doctest
import inspect
import re
from pathlib import Path

import pytest
import torch
from torch import nn

import poolgrad
from poolgrad import functional, losses, morphology

PUBLIC = {
    name: getattr(module, name)
    for module in (poolgrad, functional, losses, morphology)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}
FUNCTIONS = [name for name, value in PUBLIC.items() if inspect.isfunction(value)]
CLASSES = [name for name, value in PUBLIC.items() if inspect.isclass(value)]
MODULES = [name for name in CLASSES if issubclass(PUBLIC[name], nn.Module)]
WITH_EXAMPLES = [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")]


def text(name):
    """Its own docstring. `inspect.getdoc` would fall back on torch's."""
    return inspect.cleandoc(PUBLIC[name].__doc__ or "")


def section(name, title):
    found = re.search(rf"^{title}:\n((?:    .+\n?)+)", text(name), re.MULTILINE)
    return found[1] if found else ""


def entries(name, title):
    return re.findall(r"^    \**(\w+): \S", section(name, title), re.MULTILINE)


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def family(name):
    """The folder of its source, which its public `__module__` does not tell."""
    return Path(inspect.unwrap(PUBLIC[name]).__code__.co_filename).parent


@pytest.mark.parametrize("name", PUBLIC)
def test_it_opens_with_a_sentence_of_its_own(name):
    summary = text(name).partition("\n\n")[0]
    assert summary.endswith(".")
    assert len(summary.split()) >= 4
    assert not re.search(r"\b[Ss]ee `", summary)
    assert not re.search(r"\b(cells?|slopes?|[Hh]alves are)\b", text(name))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_describes_each_argument_and_its_result(name):
    assert entries(name, "Args") == parameters(PUBLIC[name])
    if inspect.signature(PUBLIC[name]).return_annotation not in (None, "None"):
        assert section(name, "Returns")


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in poolgrad.__all__])
def test_an_operation_gives_the_shape_and_dtype_of_its_result(name):
    result = section(name, "Returns")
    assert re.search(r"`\(|shape", result)
    assert re.search(r"dtype|float32|[Bb]ools", result)


@pytest.mark.parametrize("name", MODULES)
def test_a_module_describes_each_argument_and_the_shapes_of_its_forward(name):
    assert entries(name, "Args") == parameters(PUBLIC[name].__init__)
    assert entries(name, "Shape") == [*parameters(PUBLIC[name].forward), "output"]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_prints_what_it_shows(name):
    example = doctest.DocTestParser().get_doctest(text(name), {"torch": torch}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted
    assert not failed


def test_every_family_has_an_example():
    shown = {family(name) for name in FUNCTIONS if name in WITH_EXAMPLES}
    assert shown == {family(name) for name in FUNCTIONS}
