"""Sharing work among the processes of `torch.distributed`. With one process, each of these changes nothing.

Every process holds the small tensors whole, such as shapes and targets, and draws the same random numbers.
Pictures and features are sharded: a process holds a run of their rows, and the runs lie in the order of rank.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor


@contextmanager
def joined(device: torch.device, wanted: bool, one_gpu_each: bool) -> Iterator[None]:
    """Join the other processes that torchrun has started, if `wanted` and nobody has done so yet."""
    if not wanted or dist.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # NCCL refuses two processes on one GPU, and gloo sums CUDA tensors too.
    dist.init_process_group("nccl" if device.type == "cuda" and one_gpu_each else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if count() > 1 else 0


def share(total: int) -> slice:
    """This process's even share of `total` rows."""
    return slice(total * rank() // count(), total * (rank() + 1) // count())


def summed(values: Tensor) -> Tensor:
    """The sum of every process's `values`, which it may overwrite."""
    if count() > 1:
        dist.all_reduce(values := values.contiguous())
    return values


def place(rows: int, device: torch.device) -> tuple[slice, int]:
    """Where this process's `rows` lie among those of all, and how many those are."""
    if count() == 1:
        return slice(0, rows), rows
    sizes = summed((torch.arange(count(), device=device) == rank()) * rows).tolist()
    return slice(sum(sizes[: rank()]), sum(sizes[: rank() + 1])), sum(sizes)


def gathered(shard: Tensor, dim: int = 0) -> Tensor:
    """Every process's shard, joined along `dim`."""
    if count() == 1:
        return shard
    mine, total = place(shard.shape[dim], shard.device)
    whole = shard.new_zeros(total, *shard.movedim(dim, 0).shape[1:])
    whole[mine] = shard.movedim(dim, 0)
    return summed(whole).movedim(0, dim)


def picked(shard: Tensor, rows: Tensor) -> Tensor:
    """`gathered(shard)[rows]` in float32, without gathering the other rows."""
    local = rows - place(len(shard), shard.device)[0].start
    values = shard[local.clamp(0, len(shard) - 1)].float()
    return summed(values * ((local >= 0) & (local < len(shard))).view(-1, *[1] * (shard.ndim - 1)))
