"""Run as each of two ranks: every operation on DTensors, against the same on whole tensors."""

import os
import sys

import torch
import torch.distributed as dist
from support.operations import OPERATIONS, distinct
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import poolgrad.functional as P
from poolgrad._integration._strides import with_torch_strides


def check(mesh, call, x, placement, *others):
    """Compares values and gradients, and gives the result's placement."""
    sharded = distribute_tensor(x.detach(), mesh, [placement]).requires_grad_()
    ours, expected = call(sharded, *others), call(x, *others)
    torch.testing.assert_close(ours.full_tensor(), expected)
    gradients = torch.autograd.grad(ours.full_tensor().square().sum(), (sharded, *others))
    torch.testing.assert_close(
        (gradients[0].full_tensor(), *gradients[1:]),
        torch.autograd.grad(expected.square().sum(), (x, *others)),
    )
    return ours.placements[0]


def main(rank, store):
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    for name, operation in OPERATIONS.items():
        if not operation.sharded:
            continue
        x = distinct(operation.shape)
        for placement in (Replicate(), Shard(0)):
            assert check(mesh, operation.call, x, placement) == placement, name
        check(mesh, operation.call, x, Shard(1))

    x, p = distinct((3, 3, 6, 6)), torch.tensor(2.5, dtype=torch.float64, requires_grad=True)
    indices = torch.randint(36, x.shape)
    for placement in (Replicate(), Shard(0), Shard(1), Shard(2)):
        kept = Replicate() if placement == Shard(2) else placement
        for call in (
            lambda x: P.gather_indices(P.scatter_indices(x, indices, (6, 6)), indices),
            lambda x: P.select_and_scatter(x, x * 2, "max", (1, 1, 3, 3), 1, "same"),
            lambda x: with_torch_strides(P.max_pool2d)(x, 2),
        ):
            assert check(mesh, call, x, placement) == kept
        for exponent in (p, p * torch.arange(1, 4).view(3, 1, 1)):
            exponent = exponent.detach().requires_grad_()
            check(mesh, lambda x, p: P.lp_pool2d(x.abs(), p, 2), x, placement, exponent)
    # One rank has no sample, or would have no channel.
    assert check(mesh, lambda x: P.max_pool2d(x, 2), distinct((1, 2, 4, 4)), Shard(0)) == Shard(0)
    check(mesh, lambda x: P.max_pool2d(x, 2), distinct((2, 1, 4, 4)), Shard(1))

    halves = DTensor.from_local(x.detach() / 2, mesh, [Partial()])
    torch.testing.assert_close(P.max_pool2d(halves, 2).full_tensor(), P.max_pool2d(x, 2))
    pool = torch.compile(lambda x: P.max_pool2d(x, 2), backend="aot_eager", fullgraph=True)
    assert check(mesh, pool, x[:2].detach().requires_grad_(), Shard(0)) == Shard(0)

    replicated = distribute_tensor(distinct((2, 3, 20, 20)).detach(), mesh, [Replicate()])
    torch.manual_seed(rank)
    mine = P.fractional_max_pool2d(replicated, 2, 13).to_local()
    both = DTensor.from_local(mine[None], mesh, [Shard(0)]).full_tensor()
    assert torch.equal(*both)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
    os._exit(0)  # Gloo's threads can ask for the GIL while Python shuts down, which aborts.
