"""Run by torchrun: trains a converted model under DDP and FSDP, beside the original alone."""

import copy
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import poolgrad


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    return [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]


def shard(model):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def main():
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    original = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.Conv2d(4, 2, 1), nn.AvgPool2d(2)
    )
    batches = torch.randn(3, 4, 3, 12, 12)
    expected = train(copy.deepcopy(original), batches)
    for wrap in (nn.parallel.DistributedDataParallel, shard):
        model = wrap(poolgrad.convert(copy.deepcopy(original), reorder_relu=True))
        torch.testing.assert_close(train(model, batches.chunk(2, 1)[dist.get_rank()]), expected)
        print(wrap.__name__, "matches", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
    os._exit(0)  # Gloo's threads can ask for the GIL while Python shuts down, which aborts.
