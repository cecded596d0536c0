"""How install(libraries=True) changes a library's function, and when it does not."""

import importlib
import os
import pickle
import sys

import pytest
import torch
from support import run
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import poolgrad
from poolgrad._integration.libraries import _patch, _source

pytestmark = pytest.mark.core

LIBRARY = '''
import torch

def _twice(x):
    return x + x

def smooth(x, gain: float = 1.0):
    """Its docstring."""
    return _twice(x).sin() * gain
'''
FINGERPRINT = "be19122768"  # The same on every version of Python.
X = torch.tensor([1.0, 2.0])


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a library of that source. Its patch can be told by its zeros."""

    def load(source=LIBRARY):
        (tmp_path / "toy.py").write_text(source)
        importlib.invalidate_caches()
        return importlib.import_module("toy")

    monkeypatch.syspath_prepend(tmp_path)
    _patch.Replacement("toy:smooth", FINGERPRINT)(lambda x, gain: x * 0 if gain > 0 else "no gain")
    yield load
    poolgrad.uninstall()
    sys.modules.pop("toy", None)
    del _patch.PATCHES["toy:smooth"]


def is_patched(function):
    return not function(X).any()


def test_a_name_that_was_imported_before_is_served_and_restored(load):
    smooth = load().smooth
    code, stored, finders = smooth.__code__, pickle.dumps(smooth), list(sys.meta_path)
    assert _source.identify(smooth, True).fingerprint == FINGERPRINT
    with poolgrad.install():
        assert not is_patched(smooth)
        with poolgrad.install(libraries=True):
            assert is_patched(smooth)
            assert torch.equal(smooth(X, gain=-1), -(2 * X).sin())
            assert (pickle.dumps(smooth), smooth.__doc__) == (stored, "Its docstring.")
        assert smooth.__code__ is code
    assert sys.meta_path == finders


def test_a_library_that_is_imported_later_is_served(load):
    poolgrad.install(libraries=True)
    assert importlib.util.find_spec("toy") is None
    with pytest.raises(ZeroDivisionError):
        load(LIBRARY + "1 / 0")
    smooth = load().smooth
    assert is_patched(smooth)
    poolgrad.uninstall()
    assert not is_patched(smooth)


def test_so_is_one_whose_own_import_installs(load):
    assert is_patched(load("import poolgrad; poolgrad.install(libraries=True)" + LIBRARY).smooth)


def test_comments_and_annotations_do_not_matter(load):
    poolgrad.install(libraries=True)
    assert is_patched(load(LIBRARY.replace(": float ", "").replace("Its", "A") + "# end").smooth)


@pytest.mark.parametrize(("old", "new"), [("sin", "cos"), ("x + x", "x * x"), ("1.0", "2.0")])
def test_other_code_is_left_alone_and_explain_says_so(load, old, new):
    smooth = load(LIBRARY.replace(old, new)).smooth
    with poolgrad.install(libraries=True):
        assert not is_patched(smooth)
        assert "toy.smooth is not the code that poolgrad knows" in str(poolgrad.explain(smooth, X))


def test_a_function_that_is_gone_or_has_no_source_is_no_error(load):
    toy = load(LIBRARY.replace("smooth", "other"))
    with poolgrad.install(libraries=True):
        assert not is_patched(toy.other)
    exec(LIBRARY, vars(toy))
    with poolgrad.install(libraries=True):
        assert not is_patched(toy.smooth)


def test_a_helper_that_the_program_replaces_is_heeded(load):
    poolgrad.install(libraries=True)
    toy = load()
    toy._twice = torch.abs
    assert torch.equal(toy.smooth(X), X.sin())
    assert "has been replaced" in poolgrad.explain(toy.smooth, X)[0].reason


def test_explain_gives_each_calls_reason(load):
    smooth = load().smooth
    (call,) = poolgrad.explain(smooth, X)
    assert (call.name, call.shape) == ("toy.smooth", (2,))
    assert "only install(libraries=True)" in call.reason
    with poolgrad.install(libraries=True):
        assert poolgrad.explain(smooth, X, -1)[0].reason == "no gain"


@pytest.mark.filterwarnings("ignore")
def test_whatever_records_or_transforms_gets_the_librarys_code(load):
    smooth = load().smooth

    class Model(torch.nn.Module):
        def forward(self, x):
            return smooth(x)

    class Subclass(torch.Tensor):
        pass

    poolgrad.install(libraries=True)
    for form in [
        torch.jit.script(smooth),
        torch.jit.trace(smooth, X, check_trace=False),
        torch.fx.symbolic_trace(Model()),
        torch.export.export(Model(), (X,)).module(),
        torch.compile(Model(), backend="eager", fullgraph=True),
        torch.func.vmap(smooth),
        lambda x: torch.func.jvp(smooth, (x,), (x,))[0],
        lambda x: smooth(x.as_subclass(Subclass)),
    ]:
        assert torch.equal(form(X), (2 * X).sin())
    with FlopCounterMode(display=False):
        assert not is_patched(smooth)


@pytest.mark.parametrize("in_forward", [False, True])
def test_a_checkpoint_recomputes_as_its_forward_did(load, in_forward):
    smooth, x = load().smooth, X.clone().requires_grad_()
    with poolgrad.install(libraries=in_forward):
        y = checkpoint(lambda x: (smooth(x) + x).square().sum(), x, use_reentrant=False)
    with poolgrad.install(libraries=not in_forward):
        y.backward()
    expected = 2 * X if in_forward else 2 * ((2 * X).sin() + X) * (2 * (2 * X).cos() + 1)
    torch.testing.assert_close(x.grad, expected)


def test_compare_takes_a_function_and_leaves_its_modules_alone(load):
    smooth, norm = load().smooth, torch.nn.BatchNorm1d(2)
    x, borrowed = torch.randn(4, 2), norm.bias.exp()
    report = poolgrad.compare(
        lambda x, *, gain: smooth(norm(x), gain) + borrowed, x, gain=3.0, seconds=0
    )
    assert [layer.name for layer in report.layers] == ["(toy.smooth)"]
    assert report.layers[0].difference > 2
    assert report.step.torch_saved_bytes > report.step.poolgrad_saved_bytes > 0
    assert (norm.num_batches_tracked, norm.weight.grad) == (0, None)
    borrowed.sum().backward()
    assert not is_patched(smooth)


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="libraries must be a bool; got 'kornia'"):
        poolgrad.install(libraries="kornia")
    with pytest.raises(TypeError, match=r"reorder_relu needs a torch\.nn\.Module"):
        poolgrad.compare(torch.sin, X, reorder_relu=True)


@pytest.mark.extended
def test_run_serves_a_library_that_imports_torch_and_imports_no_other(tmp_path):
    pytest.importorskip("pytorch_msssim")
    script = (
        "import sys; from pytorch_msssim import ssim; import torch, poolgrad\n"
        "x = torch.rand(1, 1, 16, 16)\n"
        "print({'torchvision', 'kornia', 'monai', 'transformers'} & {*sys.modules})\n"
        "print(bool(poolgrad.explain(ssim, x, x)[0].kernels))"
    )
    output = run("-m", "poolgrad", "run", "--libraries", "-c", script, cwd=tmp_path, env=os.environ)
    assert output.split() == ["set()", "True"]
