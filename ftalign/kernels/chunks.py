"""How much to compute at once: a cacheful on a CPU, enough to fill the chip on a GPU."""

import sys
from collections.abc import Callable

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

CPU_ELEMENTS = 1 << 18
GPU_ELEMENTS = 1 << 26


def rows_per_chunk(device: torch.device, elements_per_row: int) -> int:
    budget = CPU_ELEMENTS if device.type == "cpu" else GPU_ELEMENTS
    return max(1, budget // max(1, elements_per_row))


def cacheful(device: torch.device, elements_per_row: int) -> int:
    """As `rows_per_chunk`, for work within a chunk, which a GPU does all at once."""
    return rows_per_chunk(device, elements_per_row) if device.type == "cpu" else sys.maxsize


def map_chunks(function: Callable[..., Tensor], rows: int, *tensors: Tensor) -> Tensor:
    """Apply `function` to `rows` rows of every tensor at a time, and join the results.

    Compiled code is given chunks that suit it already, and keeps few values in memory.
    """
    if is_dynamo_compiling() or tensors[0].shape[0] <= rows:
        return function(*tensors)
    return torch.cat([function(*chunk) for chunk in zip(*(t.split(rows) for t in tensors), strict=True)])
