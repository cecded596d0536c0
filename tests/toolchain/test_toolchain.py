"""What users do with a model still works once it is converted."""

import copy
import io
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.routes import our_ops
from torch import nn
from torch.utils.checkpoint import checkpoint

import poolgrad

pytestmark = pytest.mark.filterwarnings("error::torch.jit.TracerWarning")


@pytest.fixture
def original():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(4, 4, 1),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, 3),
    )


@pytest.fixture(params=[False, True], ids=["plain", "reordered"])
def model(original, request):
    return poolgrad.convert(copy.deepcopy(original), reorder_relu=request.param)


def images(batch=2, size=16):
    return torch.randn(batch, 3, size, size, requires_grad=True)


def assert_same_step(function, original, x):
    results = [f(x) for f in (function, original)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*[torch.autograd.grad(y.square().sum(), x) for y in results])


def round_trip(save, load, value):
    file = io.BytesIO()
    save(value, file)
    file.seek(0)
    return load(file)


@pytest.mark.extended
def test_inductor_trains_every_batch_size_with_one_graph(model, original):
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for batch in (2, 5, 7):
        x = images(batch)
        for network in (compiled, original):
            with torch.compiler.set_stance("default" if batch == 2 else "fail_on_recompile"):
                network(x).square().sum().backward()
    torch.testing.assert_close(*[[p.grad for p in m.parameters()] for m in (model, original)])


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_saved_and_loaded(model, original, strict):
    shapes = [{0: torch.export.Dim("batch")}]
    program = torch.export.export(model, (images().detach(),), dynamic_shapes=shapes, strict=strict)
    loaded = round_trip(torch.export.save, torch.export.load, program)
    assert "poolgrad.select_values" in str(loaded.graph)
    assert_same_step(loaded.module(), original, images(3))


def test_symbolic_trace(model, original, request):
    traced = torch.fx.symbolic_trace(model)
    relu = {"relu_pack_in_place": 1} if request.node.callspec.params["model"] else {}
    assert our_ops(lambda: traced(images())) == {"select": 2, "resample": 3, **relu}
    assert_same_step(torch.jit.script(traced), original, images(3, 21))
    assert_same_step(
        round_trip(torch.save, lambda f: torch.load(f, weights_only=False), traced),
        original,
        images(),
    )


def test_symbolic_trace_runs_a_hook_or_a_subclass_once():
    class Shifted(poolgrad.MaxPool2d):
        def forward(self, input):
            return super().forward(input + 1)

    hooked = poolgrad.convert(nn.MaxPool2d(2))
    hooked.register_forward_hook(lambda _, __, output: output + 1)
    x = images()
    for model in (nn.Sequential(hooked), nn.Sequential(Shifted(2))):
        assert torch.equal(torch.fx.symbolic_trace(model)(x), nn.MaxPool2d(2)(x) + 1)
    alone = torch.fx.symbolic_trace(poolgrad.convert(nn.MaxPool2d(2)))
    assert torch.equal(torch.jit.script(alone)(x), nn.MaxPool2d(2)(x))


@pytest.mark.filterwarnings("ignore")
def test_fx_quantization_stays_in_int8(model, original):
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    def quantized(network):
        prepared = quantize_fx.prepare_fx(network.eval(), get_default_qconfig_mapping(), (x,))
        prepared(x)
        return quantize_fx.convert_fx(prepared)

    x = images().detach()
    # Torch leaves int8 at its own Upsample and Flatten.
    ours, theirs = [quantized(network[:4] + network[5:8]) for network in (model, original)]
    for name in ("quantize_per_tensor(", ".dequantize("):
        assert ours.code.count(name) == theirs.code.count(name) == 1
    assert torch.equal(ours(x), theirs(x))


@pytest.mark.parametrize("script", [False, True], ids=["trace", "script"])
def test_torchscript_needs_no_poolgrad(model, original, script):
    compiled = torch.jit.script(model) if script else torch.jit.trace(model, images())
    loaded = round_trip(torch.jit.save, torch.jit.load, compiled)
    assert "poolgrad::" not in str(loaded.inlined_graph)
    assert_same_step(loaded, original, images(3, 21))


def test_a_trace_of_same_padding_follows_the_inputs_size():
    model = nn.Sequential(poolgrad.MaxPool2d(3, 2, "same"), poolgrad.AvgPool2d(2, 2, "same_lower"))
    assert_same_step(torch.jit.trace(model, images()), model, images(1, 21))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.extended
def test_onnx_gets_standard_nodes(model, dynamo, tmp_path):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    extras = [
        poolgrad.MaxPool2d(3, 2, "same"),
        poolgrad.AvgPool2d(3, 2, "same", count_include_pad=False),
        poolgrad.MinPool2d(2, 1, ((0, 1), (1, 0)), 2),
        poolgrad.SumPool2d(2, 1, dilation=2),
        poolgrad.BlurPool2d(),
    ]
    network, x = nn.Sequential(*extras, model).eval(), images(2, 96).detach()
    torch.onnx.export(network, (x,), tmp_path / "model.onnx", input_names=["x"], dynamo=dynamo)
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    assert {node.domain for node in nodes} == {""}
    assert sum(node.op_type == "MaxPool" for node in nodes) == 4
    (y,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(y), network(x))


def test_pickle_and_deepcopy(model, original):
    loaded = round_trip(torch.save, lambda file: torch.load(file, weights_only=False), model)
    for copied in (loaded, copy.deepcopy(model)):
        assert repr(copied) == repr(model)
        assert_same_step(copied, original, images())
        assert repr(poolgrad.revert(copied)) == repr(original)


def test_autocast(model, original):
    x = images()
    with torch.autocast("cpu"):
        torch.testing.assert_close(model(x), original(x), atol=0.01, rtol=0.02)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(model, original, reentrant):
    x = images()
    checkpoint(model, x, use_reentrant=reentrant).square().sum().backward()
    torch.testing.assert_close(x.grad, torch.autograd.grad(original(x).square().sum(), x)[0])


def test_saved_tensor_hooks_may_change_the_codes_layout(model, original):
    def run(x):
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: t.detach().contiguous(), lambda t: t
        ):
            return model(x.contiguous(memory_format=torch.channels_last))

    assert_same_step(run, original, images())


def test_per_sample_gradients(model, original):
    def gradients(network, x):
        def loss(parameters, sample):
            return torch.func.functional_call(network, parameters, sample[None]).square().sum()

        return torch.func.vmap(torch.func.grad(loss), (None, 0))(
            dict(network.named_parameters()), x
        )

    x = images(3)
    torch.testing.assert_close(gradients(model, x), gradients(original, x))


@pytest.mark.extended
def test_ddp_and_fsdp_match_one_process():
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    script = Path(__file__).with_name("two_processes.py")
    result = subprocess.run(
        [*launcher, "--nproc-per-node=2", script], capture_output=True, text=True, timeout=240
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("matches") == 4


def pooled_batch(samples):
    return poolgrad.functional.max_pool2d(torch.stack(samples), 3, 2, 1)


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.extended
def test_data_loader_workers_can_pool(start):
    samples = list(torch.randn(4, 16, 64, 64))
    torch.set_num_threads(2)
    expected = pooled_batch(samples)  # The parent's OpenMP threads exist before the fork.
    loader = torch.utils.data.DataLoader(
        samples,
        2,
        num_workers=1,
        collate_fn=pooled_batch,
        multiprocessing_context=start,
        timeout=120,
    )
    assert torch.equal(torch.cat(list(loader)), expected)
