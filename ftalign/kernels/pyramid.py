"""Pictures of any sizes, and their area-averaged halvings, in one flat buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ftalign.kernels.chunks import rows_per_chunk

# Halved rows are padded to whole runs, so that one gather of runs serves pictures of every width.
RUN = 64
# Indices into the buffer are 32-bit.
MAX_BYTES = 2**31 - 1
EVEN_BYTES = 0x00FF00FF
CHUNKS_A_PIECE = 6


@dataclass(frozen=True)
class Pyramid:
    """`pixels` is (T,) uint8. `table` is (B, L, 5) int32: offset, row stride, width, height, reduction.

    A picture with fewer than L levels repeats its last one. `host_table` is the same table in NumPy.
    """

    pixels: Tensor
    table: Tensor
    host_table: np.ndarray

    @property
    def device(self) -> torch.device:
        return self.pixels.device

    def __len__(self) -> int:
        return len(self.host_table)

    def level(self, images: Sequence[int], level: int) -> Tensor:
        """One level of pictures that share a size, as (len(images), h, w) uint8."""
        offsets = self.host_table[images, level, 0]
        _, stride, width, height, _ = self.host_table[images[0], level].tolist()
        steps = np.unique(np.diff(offsets)).tolist() or [0]
        if len(steps) == 1 and steps[0] >= 0:
            return self.pixels.as_strided((len(images), height, width), (steps[0], stride, 1), int(offsets[0]))
        return torch.stack([self.level([image], level)[0] for image in images])


def build_pyramid(stacks: Sequence[Tensor], device: torch.device) -> Pyramid:
    """Pack uint8 pictures, each (H, W) or a (B, H, W) stack, and halve them all together."""
    return PyramidPlan([tuple(stack.shape) for stack in stacks], device).build(stacks)


class PyramidPlan:
    """All that depends on the pictures' shapes alone, which a video's frames can share."""

    def __init__(self, shapes: Sequence[tuple[int, ...]], device: torch.device) -> None:
        counts = [shape[0] if len(shape) == 3 else 1 for shape in shapes]
        sizes = np.repeat([shape[-2:] for shape in shapes], counts, axis=0)
        height, width = sizes.T
        # Each picture's depth depends on its own size alone, so results do not depend on the batch.
        top = np.minimum(np.log2(sizes.min(1)), np.log2(sizes.max(1)) - 4).clip(0).astype(np.int64)
        levels = np.arange(top.max() + 1)[:, None]
        heights, widths = np.where(levels <= top, height >> levels, 0), width >> levels
        strides = np.where(levels == 0, widths, -(-widths // RUN) * RUN)
        ends = (heights * strides).cumsum().reshape(heights.shape)
        offsets = ends - heights * strides
        # Reads with zero weight may pass the last pixel by a row and a run.
        self.total = int(ends[-1, -1] + strides.max() + 2 * RUN)
        if self.total > MAX_BYTES:
            raise ValueError(f"at most 1,500 megapixels can be processed together, got {ends[0, -1] / 1e6:,.0f}")

        table = np.stack(np.broadcast_arrays(offsets, strides, widths, heights, 1 << levels), -1)
        self.host_table = table[np.minimum(levels.T, top[:, None]), np.arange(len(top))[:, None]].astype(np.int32)
        self.table = torch.tensor(self.host_table, device="cpu").to(device)
        self.starts: Sequence[Tensor] = []
        if len(levels) > 1:
            self.starts = _source_runs(offsets[:-1], strides[:-1], heights[1:], strides[1:] // RUN, device)
        # (L, stacks + 1): where each stack's part of each level begins, and the last ends.
        self.bounds = np.concatenate([offsets[:, :1], ends[:, np.cumsum(counts) - 1]], 1)
        # A CPU halves a few pictures as soon as it has copied them, while they are still in its cache.
        pieces = self.bounds[0, 1:-1] // (CHUNKS_A_PIECE * rows_per_chunk(device, 1))
        self.pieces = [0, *(np.flatnonzero(np.diff(pieces, prepend=0)) + 1).tolist(), len(shapes)]

    def build(self, stacks: Sequence[Tensor]) -> Pyramid:
        pixels = torch.empty(self.total, dtype=torch.uint8, device=self.table.device)

        def halve(level: int, first: int, last: int) -> None:
            origin, begin, end = self.bounds[level, [0, first, last]].tolist()
            starts = self.starts[level - 1][:, (begin - origin) // RUN : (end - origin) // RUN]
            _halve(pixels, starts, pixels[begin:end].view(-1, RUN))

        for first, last in pairwise(self.pieces):
            begin, end = self.bounds[0, [first, last]].tolist()
            _pack([stack.reshape(-1) for stack in stacks[first:last]], pixels[begin:end])
            if self.starts:
                halve(1, first, last)
        for level in range(2, len(self.bounds)):
            halve(level, 0, len(stacks))
        return Pyramid(pixels, self.table, self.host_table)


def _pack(flat: list[Tensor], out: Tensor) -> None:
    devices = {piece.device for piece in flat}
    if devices == {out.device}:
        torch.cat(flat, out=out)
    elif len(devices) == 1:
        out.copy_(flat[0] if len(flat) == 1 else torch.cat(flat))  # One upload, not one a picture.
    else:
        torch.cat([piece.to(out.device) for piece in flat], out=out)


def _source_runs(
    offsets: np.ndarray, strides: np.ndarray, rows: np.ndarray, runs: np.ndarray, device: torch.device
) -> Sequence[Tensor]:
    """For each halved level, (2, R): where the upper and lower source of each of its runs start."""
    counts = (rows * runs).ravel()
    columns = np.stack([counts, counts.cumsum() - counts, runs.ravel(), offsets.ravel(), strides.ravel()])
    blocks = torch.tensor(columns, dtype=torch.int32, device="cpu").to(device)
    total = int(counts.sum())
    block = torch.repeat_interleave(blocks[0], output_size=total)
    _, first, per_row, offset, stride = (column.index_select(0, block) for column in blocks)
    run = torch.arange(total, dtype=torch.int32, device=device).sub_(first)
    row = torch.div(run, per_row, rounding_mode="trunc")
    upper = offset.add_(row * stride, alpha=2).add_(run.sub_(row * per_row), alpha=2 * RUN)
    return torch.stack([upper, upper + stride]).split((rows * runs).sum(1).tolist(), 1)


def _halve(pixels: Tensor, starts: Tensor, out: Tensor) -> None:
    """Write the rounded 2x2 means of the (2, R) source runs into `out`, (R, RUN)."""
    runs = pixels.unfold(0, 2 * RUN, 1)
    rows = 2 * rows_per_chunk(pixels.device, RUN)
    for first in range(0, out.shape[0], rows):
        chunk, target = starts[:, first : first + rows].unbind(), out[first : first + rows]
        # Four pixels to an int32, which ends as two 16-bit sums, with no strided or widening pass.
        # A pair counts as left + 256 * right, so taking away 255 * right leaves their sum.
        upper, lower = (runs.index_select(0, half).view(torch.int32) for half in chunk)
        sums = upper + lower
        for quads in (upper, lower):
            sums.sub_(quads.bitwise_right_shift_(8).bitwise_and_(EVEN_BYTES), alpha=255)
        target.copy_(sums.add_(0x00020002).bitwise_right_shift_(2).view(torch.int16))
