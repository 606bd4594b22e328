"""Where each level of each picture lies in a pyramid's buffer."""

from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ftalign.backend.transfer import upload

LEVELS = 12
# Halved rows are padded to whole runs, so that one gather of runs serves pictures of every width.
RUN = 64
# Indices into the buffer are 32-bit.
MAX_BYTES = 2**31 - 1


class Plan(NamedTuple):
    """All that depends on the pictures' shapes alone.

    `bounds[level]` says where each stack's part of that level begins, and the last ends. `starts` (2, R) says
    where the upper and the lower source of each run of the halved levels begin.
    """

    size: int
    table: Tensor
    host_table: np.ndarray
    bounds: list[list[int]]
    starts: Tensor


@lru_cache(4)  # The frames of a video share one.
def plan_pyramid(shapes: tuple[torch.Size, ...], levels: tuple[int, ...], device: torch.device, depth: int) -> Plan:
    """For stacks of these shapes, which come at these `levels`, halved down to level `depth` at most."""
    # Plain Python, since a picture has too few levels to pay for an array operation.
    counts = [shape[0] if len(shape) == 3 else 1 for shape in shapes]
    sizes = [shape[-2:] for shape, count in zip(shapes, counts, strict=True) for _ in range(count)]
    firsts, ends = list(accumulate(counts, initial=0)), list(accumulate((h * w for h, w in sizes), initial=0))
    given = [level for level, count in zip(levels, counts, strict=True) for _ in range(count)]
    tables = [[start, w, w, h, 1 << n] * (n + 1) for start, (h, w), n in zip(ends, sizes, given, strict=False)]
    # Each picture's depth depends on its own size alone, so results do not depend on the batch.
    tops = [
        min(min(size).bit_length() - 1, max(size).bit_length() - 5, depth - n)
        for size, n in zip(sizes, given, strict=True)
    ]
    bounds, blocks, end, rows = [[ends[first] for first in firsts]], [], ends[-1] // RUN * RUN + RUN, 0
    for level in range(1, max(tops) + 1):
        ends = [end]
        for table, top in zip(tables, tops, strict=True):
            if level <= top:
                source, stride, width, height, reduction = table[-5:]
                runs, height = -(-(width // 2) // RUN), height // 2
                table += end, runs * RUN, width // 2, height, 2 * reduction
                blocks.append((height, runs, stride, source - 2 * stride * rows))
                end, rows = end + height * runs * RUN, rows + height
            ends.append(end)
        bounds.append([ends[first] for first in firsts])
    # Reads with zero weight may pass the last pixel by a row and a run.
    size = end + (max(width for _, width in sizes) // RUN + 4) * RUN
    if size > MAX_BYTES:
        raise ValueError(f"at most 1,500 megapixels can be processed together, got {bounds[0][-1] / 1e6:,.0f}")
    host_table = np.array([table + table[-5:] * (LEVELS - len(table) // 5) for table in tables], np.int32)
    there, starts = (upload(array, device) for array in (host_table.reshape(-1, 5), _source_runs(blocks)))
    return Plan(size, there, host_table.reshape(-1, LEVELS, 5), bounds, starts)


def _source_runs(blocks: list[tuple[int, int, int, int]]) -> np.ndarray:
    """`Plan.starts`, from each halved picture's rows, runs a row, source stride, and source of row 0 of all."""
    columns = np.array(blocks, np.int64).reshape(-1, 4).T
    runs, strides, sources = columns[1:].repeat(columns[0], 1)
    upper = sources + 2 * (strides * np.arange(len(runs)) - RUN * (runs.cumsum() - runs))
    starts = np.array([upper.repeat(runs), (upper + strides).repeat(runs)])
    return (starts + np.arange(0, 2 * RUN * starts.shape[1], 2 * RUN)).astype(np.int32)
