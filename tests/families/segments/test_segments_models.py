"""Masks and segments in models: the modules, graphs, and a pretrained encoder."""

import io
import math

import pytest
import torch
import torch.nn.functional as F
from families.segments.helpers import REDUCTIONS, assert_same_step, by_filling, by_masks
from support import assert_near
from support.operations import distinct

import poolgrad
import poolgrad.functional as P


def test_what_people_write_today_has_a_call():
    x, nodes, weight, bias = [distinct(shape) for shape in ((3, 5, 4), (7, 4), (6, 4), (6,))]
    mask = torch.arange(5) < torch.tensor([[2], [5], [1]])
    index, offsets = torch.tensor([3, 0, 0, 3, 1, 0, 3]), torch.tensor([0, 2, 3, 7])
    m, zeros, spread = mask[..., None], nodes.new_zeros(4, 4), index[:, None].expand_as(nodes)
    for ours, theirs in (
        (P.masked_pool(x, mask, "mean"), (x * m).sum(1) / m.sum(1).clamp(min=1e-9)),
        (P.masked_pool(x, mask, "max"), x.masked_fill(~m, -math.inf).max(1).values),
        (
            P.linear_max_pool(x, weight, bias, mask=mask).relu().log1p(),
            (F.linear(x, weight, bias).relu().log1p() * m).max(1).values,
        ),
        (
            P.linear_max_pool(x, weight, bias),
            F.conv1d(x.mT, weight[..., None], bias).max(2).values,
        ),
    ):
        assert_same_step(ours, theirs, x)
    assert_same_step(
        P.segment_pool(nodes, "sum", index=index), zeros.index_add(0, index, nodes), nodes
    )
    for reduction, how in zip(REDUCTIONS, ["amax", "amin", "sum", "mean"], strict=True):
        theirs = zeros.scatter_reduce(0, spread, nodes, how, include_self=False)
        assert_same_step(P.segment_pool(nodes, reduction, index=index, size=4), theirs, nodes)
        theirs = torch.segment_reduce(nodes, reduction, offsets=offsets)
        assert_same_step(P.segment_pool(nodes, reduction, offsets=offsets), theirs, nodes)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.mean = poolgrad.LinearMaxPool(3, 3), poolgrad.MaskedPool("mean")
        self.largest = poolgrad.SegmentPool("max")

    def forward(self, x, mask, index):
        return self.largest(self.head(x, mask) + self.mean(x, mask), index, size=2)


def batch_of(samples, rows):
    return torch.randn(samples, rows, 3), torch.rand(samples, rows) < 0.7, torch.arange(samples) % 2


def test_the_modules_print_pickle_and_load_a_linear_layer():
    model, linear, (x, mask, index) = Model(), torch.nn.Linear(3, 3), batch_of(3, 4)
    model.head.load_state_dict(linear.state_dict())
    pooled = by_filling(linear(x), mask, "max") + by_filling(x, mask, "mean")
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    assert_near(
        torch.load(file, weights_only=False)(x, mask, index), by_masks(pooled, index, 2, "max")
    )
    assert "MaskedPool('mean', dim=1)" in repr(model)
    assert "LinearMaxPool(in_features=3, out_features=3, bias=True, dim=1)" in repr(model)
    model.head.reset_parameters()
    assert not torch.equal(model.head.weight, linear.weight)


@pytest.mark.extended
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("way", ["fx", "trace", "export", "compile"])
def test_one_graph_serves_every_size(way):
    model, example = Model(), batch_of(4, 5)
    if way == "export":
        samples, rows = torch.export.dims("samples", "rows")
        shapes = [{0: samples, 1: rows}, {0: samples, 1: rows}, {0: samples}]
        graph = torch.export.export(model, example, dynamic_shapes=shapes).module()
    elif way == "compile":
        graph = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
        graph(*example)
    else:
        graph = torch.fx.symbolic_trace(model) if way == "fx" else torch.jit.trace(model, example)
    x, *others = batch_of(6, 9)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_near(graph(x, *others), model(x, *others))


@pytest.mark.extended
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_onnx_gets_standard_ops_for_every_size():
    runtime = pytest.importorskip("onnxruntime")
    model, file, names = Model(), io.BytesIO(), ["x", "mask", "index"]
    axes = dict(zip(names, [{0: "n", 1: "t"}, {0: "n", 1: "t"}, {0: "n"}], strict=True))
    torch.onnx.export(
        model, batch_of(4, 5), file, input_names=names, dynamic_axes=axes, dynamo=False
    )
    batch = batch_of(6, 9)
    feed = {name: tensor.numpy() for name, tensor in zip(names, batch, strict=True)}
    (y,) = runtime.InferenceSession(file.getvalue()).run(None, feed)
    assert_near(torch.from_numpy(y), model(*batch))


@pytest.mark.extended
def test_the_ops_pass_opcheck():
    ops, (x, mask, _) = torch.ops.poolgrad, batch_of(2, 5)
    x, weight = x.double().requires_grad_(), distinct((4, 3))
    values, winners = distinct((2, 3, 1)), torch.randint(5, (2, 3, 1), dtype=torch.int32)
    slopes, chosen = distinct((2, 4)), torch.randint(5, (2, 4))
    for op, arguments in [
        (ops.segment_mask, (mask.float(),)),
        (ops.segment_select, (x.mT, mask, "mask", 1, True, False)),
        (ops.segment_sum, (x.mT, mask.long(), "index", 2, False, True)),
        (ops.segment_spread, (values, mask, "mask", 5, True)),
        (ops.segment_spread, (values, mask, "mask", 5, True, True, mask.sum(1, True).int())),
        (ops.segment_scatter, (values, winners, 5, True)),
        (ops.segment_gather, (x.mT, winners, True)),
        (ops.linear_max, (x, weight, distinct((4,)), mask)),
        (ops.linear_gather, (x, weight, chosen)),
        (ops.linear_gather_grad_input, (slopes, weight, chosen, 5)),
        (ops.linear_gather_grad_weight, (slopes, x, chosen)),
    ]:
        arguments = [
            a.detach().requires_grad_(a.requires_grad) if torch.is_tensor(a) else a
            for a in arguments
        ]
        torch.library.opcheck(op.default, tuple(arguments))


@pytest.mark.extended
def test_a_padded_batch_through_minilm():
    transformers = pytest.importorskip("transformers")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModel.from_pretrained(name).eval()
    except OSError as error:
        pytest.skip(f"the pretrained model cannot be fetched: {error}")
    sentences = [
        "A cat sleeps on the sofa.",
        "The central bank left its interest rates unchanged for the third month in a row.",
        "The kitten is napping on a couch in the sun.",
        "Hello",
    ]
    batch = tokenizer(sentences, padding=True, return_tensors="pt")
    mask, tokens = batch["attention_mask"], model(**batch).last_hidden_state
    assert mask.float().mean() < 0.7

    embeddings = P.masked_pool(tokens, mask, "mean")
    alone = [
        model(**tokenizer(s, return_tensors="pt")).last_hidden_state.mean(1) for s in sentences
    ]
    assert_near(embeddings, torch.cat(alone))
    similarity = F.cosine_similarity(embeddings[:1], embeddings[1:])
    assert similarity[1] > 0.5 > 0.2 > max(similarity[0], similarity[2])

    words, kept = model.get_input_embeddings().weight, mask.bool()
    parameters = (words, model.encoder.layer[0].attention.self.query.weight)
    pairs = [(P.masked_pool(tokens, mask, r), by_filling(tokens, kept, r)) for r in ("mean", "max")]
    pairs += [
        (P.segment_pool(tokens[kept], "max", index=kept.nonzero()[:, 0]), pairs[1][1]),
        (P.linear_max_pool(tokens, words, mask=mask), by_filling(tokens @ words.T, kept, "max")),
    ]
    for ours, theirs in pairs:
        assert_near(ours, theirs)
        # The 100 largest, since among all the words some winner would rest on rounding.
        top = theirs.topk(100).indices
        losses = [y.gather(1, top).square().sum() for y in (ours, theirs)]
        slopes = [torch.autograd.grad(loss, parameters, retain_graph=True) for loss in losses]
        for a, b in zip(*slopes, strict=True):
            assert_near(a, b)
