"""Torch's OpInfo samples and ONNX's node tests, run from their installed packages."""

import math
import warnings

import numpy as np
import pytest
import torch

import poolgrad.functional as P

POOLS = ["max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "max_unpool"]
NAMES = [f"{pool}{rank}d" for pool in POOLS for rank in (1, 2, 3)]
NAMES += ["fractional_max_pool2d", "fractional_max_pool3d", "interpolate"]


@pytest.fixture(scope="module")
def opinfos():
    pytest.importorskip("expecttest")
    flags = torch.backends.flags_frozen()
    from torch.testing._internal.common_methods_invocations import op_db

    # The import forbids changing backend flags, for the whole process.
    vars(torch.backends)["m"].__dict__["__allow_nonbracketed_mutation_flag"] = not flags
    return lambda name: [info for info in op_db if info.name == f"nn.functional.{name}"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.extended)], ids=str
)
def test_torchs_samples(opinfos, name, dtype):
    samples = [
        sample
        for info in opinfos(name)
        for sample in info.sample_inputs("cpu", dtype, requires_grad=True)
    ]
    assert samples
    limits = {"rtol": 2e-5, "atol": 2e-5} if dtype == torch.float32 else {}
    for sample in samples:
        results = []
        for library in (P, torch.nn.functional):
            torch.manual_seed(0)
            results.append(getattr(library, name)(sample.input, *sample.args, **sample.kwargs))
        torch.testing.assert_close(
            *results, **limits, msg=lambda text, s=sample: f"{s.summary()}: {text}"
        )
        ours, theirs = [y[0] if isinstance(y, tuple) else y for y in results]
        repeats = "unpool" in name and ours.count_nonzero() != sample.input.count_nonzero()
        if not repeats and ours.isfinite().all() and ours.numel():
            grad = torch.randn_like(theirs)
            torch.testing.assert_close(
                *[torch.autograd.grad(y, sample.input, grad) for y in (ours, theirs)], **limits
            )


@pytest.mark.parametrize("name", [name for name in NAMES if "pool" in name and "frac" not in name])
def test_torchs_error_inputs(opinfos, name):
    errors = [
        e for info in opinfos(name) if info.error_inputs_func for e in info.error_inputs("cpu")
    ]
    if not errors:
        pytest.skip("torch has no error inputs for it")
    for error in errors:
        sample = error.sample_input
        with pytest.raises(error.error_type):
            getattr(P, name)(sample.input, *sample.args, **sample.kwargs)


@pytest.fixture(scope="module")
def node_tests():
    node = pytest.importorskip("onnx.backend.test.case.node")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = node.collect_testcases(None)
    return [case for case in cases if case.model and len(case.model.graph.node) == 1]


def run_node(op, attributes, x, *more):
    rank = x.dim() - 2
    function = lambda name: getattr(P, f"{name}{rank}d")  # noqa: E731
    if op.startswith("Global"):
        return [function("adaptive_max_pool" if "Max" in op else "adaptive_avg_pool")(x, 1)]
    pads = attributes.get("pads", [0] * 2 * rank)
    mode = attributes.get("auto_pad", b"NOTSET").decode()
    padding = tuple(zip(pads[:rank], pads[rank:], strict=True)) if mode == "NOTSET" else mode
    window = (attributes["kernel_shape"], attributes.get("strides", 1), padding)
    ceil_mode, dilation = bool(attributes.get("ceil_mode")), attributes.get("dilations", 1)
    if (
        op == "MaxUnpool" and rank > 3
    ):  # We have three spatial axes, but flat indices need only one.
        size = [(n - 1) * s + k for n, k, s in zip(x.shape[2:], *window[:2], strict=True)]
        y = P.scatter_indices(x.flatten(2), more[0].flatten(2), [math.prod(size)])
        return [y.unflatten(2, size)]
    if op == "MaxUnpool":
        return [function("max_unpool")(x, more[0], *window, more[1].tolist() if more[1:] else None)]
    if op == "MaxPool":
        y, indices = function("max_pool")(x, *window, dilation, ceil_mode, True)
        if attributes.get("storage_order"):
            indices = indices % x.shape[-1] * x.shape[-2] + indices // x.shape[-1]
        return [y, indices]
    if op == "AveragePool":
        counted = bool(attributes.get("count_include_pad"))
        return [function("avg_pool")(x, *window, ceil_mode, counted, dilation=dilation)]
    p = attributes.get("p", 2)  # ONNX takes the absolute value first.
    if "dilations" in attributes:
        return [function("sum_pool")(x.abs() ** p, *window, dilation=dilation) ** (1 / p)]
    return [function("lp_pool")(x.abs(), p, *window[:2], ceil_mode, padding=padding)]


# It counts the overhang of ceil_mode, against torch and onnxruntime.
COUNTS_OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@pytest.mark.extended
@pytest.mark.parametrize(
    "op", ["MaxPool", "AveragePool", "LpPool", "GlobalMaxPool", "GlobalAveragePool", "MaxUnpool"]
)
def test_onnxs_node_tests(node_tests, op):
    import onnx
    import onnxruntime

    cases = [case for case in node_tests if case.model.graph.node[0].op_type == op]
    assert cases
    for case in cases:
        attributes = case.model.graph.node[0].attribute
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in attributes}
        for inputs, outputs in case.data_sets:
            if case.name == COUNTS_OVERHANG:
                session = onnxruntime.InferenceSession(case.model.SerializeToString())
                outputs = session.run(None, {"x": inputs[0]})
            results = run_node(op, attributes, *map(torch.tensor, inputs))
            for result, expected in zip(results, outputs, strict=False):
                np.testing.assert_allclose(result, expected, case.rtol, 1e-6, err_msg=case.name)
