"""Pictures of any sizes, and their area-averaged halvings, in one flat buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ftalign.kernels.chunks import rows_per_chunk
from ftalign.kernels.fusion import any_size, fused, is_fusing
from ftalign.kernels.primitives import low_bytes, take_words
from ftalign.kernels.transfer import pack, upload

LEVELS = 12
# Halved rows are padded to whole runs, so that one gather of runs serves pictures of every width.
RUN = 64
# Indices into the buffer are 32-bit.
MAX_BYTES = 2**31 - 1
LANES = 0x0001000100010001
# Fewer runs are halved sooner than compiled code can be called.
FEW_RUNS = 512


class Reduced(NamedTuple):
    """A picture whose finer levels are not needed. `pixels` (H, W) is its level `level`."""

    pixels: Tensor
    level: int

    def numel(self) -> int:
        return self.pixels.numel()


# An (H, W) picture, a (B, H, W) stack or a reduced picture, in uint8.
Grey = Tensor | Reduced


@dataclass(frozen=True)
class Pyramid:
    """`pixels` is (T,) uint8. `host_table` is (B, LEVELS, 5) int32: offset, row stride, width, height, reduction.

    The nearest level stands in for one that a picture lacks. `table` is the same on the device, as (B * LEVELS, 5).
    """

    pixels: Tensor
    table: Tensor
    host_table: np.ndarray

    @property
    def device(self) -> torch.device:
        return self.pixels.device

    def __len__(self) -> int:
        return len(self.host_table)

    @property
    def sizes(self) -> Tensor:
        """(B, 2) widths and heights."""
        return self.table[::LEVELS, 2:4] * self.table[::LEVELS, 4:]

    @property
    def host_sizes(self) -> list[tuple[int, int]]:
        return [(width * factor, height * factor) for width, height, factor in self.host_table[:, 0, 2:].tolist()]

    def level(self, images: Sequence[int], level: int) -> Tensor:
        """One level of pictures that share a size, as (len(images), h, w) uint8."""
        offsets = self.host_table[images, level, 0].tolist()
        _, stride, width, height, _ = self.host_table[images[0], level].tolist()
        step, *others = {second - first for first, second in pairwise(offsets)} or {0}
        if not others and step >= 0:
            return self.pixels.as_strided((len(images), height, width), (step, stride, 1), offsets[0])
        return torch.stack([self.level([image], level)[0] for image in images])


class _Plan(NamedTuple):
    """All that depends on the pictures' shapes alone.

    `bounds[level]` says where each stack's part of that level begins, and the last ends. `starts` (2, R) says
    where the upper and the lower source of each run of the halved levels begin.
    """

    size: int
    table: Tensor
    host_table: np.ndarray
    bounds: list[list[int]]
    starts: Tensor


def build_pyramid(pictures: Sequence[Grey], device: torch.device, depth: int = LEVELS - 1) -> Pyramid:
    """Pack pictures, and halve them all together, down to level `depth` at most."""
    stacks, levels = zip(*(own if isinstance(own, Reduced) else (own, 0) for own in pictures), strict=True)
    size, table, host_table, bounds, starts = _plan(tuple(stack.shape for stack in stacks), levels, device, depth)
    pixels = torch.empty(size, dtype=torch.uint8, device=device)
    # Compiled code passes over its pixels once, so it gains more from few calls than from the cache.
    words, most = any_size(pixels.view(torch.int64), 0), (8 if is_fusing() else 2) * RUN * rows_per_chunk(device, RUN)

    def halve(begin: int, end: int) -> None:
        for first in range(begin, end, most):
            last, origin = min(first + most, end), bounds[1][0]
            own = starts[:, (first - origin) // RUN : (last - origin) // RUN].contiguous()
            means = _halved(words, own) if own.shape[1] < FEW_RUNS else _halved_fused(words, any_size(own, 1))
            pixels[first:last] = means.view(torch.uint8).view(-1)

    # A CPU halves a few pictures as soon as it has copied them, while they are still in its cache.
    first = 0
    for last, end in enumerate(bounds[0][1:], 1):
        if last == len(stacks) or end - bounds[0][first] >= 2 * most:
            pack(stacks[first:last], pixels[bounds[0][first] : end])
            if len(bounds) > 1:
                halve(bounds[1][first], bounds[1][last])
            first = last
    for level in bounds[2:]:
        halve(level[0], level[-1])
    return Pyramid(pixels, table, host_table)


def _halved(words: Tensor, starts: Tensor) -> Tensor:
    """The rounded 2x2 means of the runs at (2, R) `starts`, as `low_bytes`."""
    # Each 16 bits of a word end as one sum, with no strided or widening pass.
    rows = take_words(words, starts, 2 * RUN // 8)
    (upper, lower), ones = rows.unbind(), LANES >> 64 - 8 * rows.element_size()
    # A pair counts as left + 256 * right, so taking away 255 * right leaves their sum.
    upper_right, lower_right = (rows >> 8).bitwise_and_(255 * ones).unbind()
    sums = (upper + lower).sub_(upper_right, alpha=255).sub_(lower_right, alpha=255)
    return low_bytes(sums.add_(2 * ones).bitwise_right_shift_(2))


_halved_fused = fused(_halved)


@lru_cache(4)  # The frames of a video share one.
def _plan(shapes: tuple[torch.Size, ...], levels: tuple[int, ...], device: torch.device, depth: int) -> _Plan:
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
    return _Plan(size, there, host_table.reshape(-1, LEVELS, 5), bounds, starts)


def _source_runs(blocks: list[tuple[int, int, int, int]]) -> np.ndarray:
    """`_Plan.starts`, from each halved picture's rows, runs a row, source stride, and source of row 0 of all."""
    columns = np.array(blocks, np.int64).reshape(-1, 4).T
    runs, strides, sources = columns[1:].repeat(columns[0], 1)
    upper = sources + 2 * (strides * np.arange(len(runs)) - RUN * (runs.cumsum() - runs))
    starts = np.array([upper.repeat(runs), (upper + strides).repeat(runs)])
    return (starts + np.arange(0, 2 * RUN * starts.shape[1], 2 * RUN)).astype(np.int32)
