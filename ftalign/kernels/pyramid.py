"""Pictures of any sizes, and their area-averaged halvings, in one flat buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.chunks import rows_per_chunk
from ftalign.backend.compiling import compilable, is_compiling, mark_dynamic
from ftalign.backend.transfer import pack
from ftalign.kernels.primitives import low_bytes, take_words
from ftalign.kernels.pyramid_plan import LEVELS, MAX_BYTES, RUN, plan_pyramid

# A one in each 16 bits of a word.
ONES = 0x0001000100010001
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
        finest = self.table[: len(self) * LEVELS : LEVELS]
        return finest[:, 2:4] * finest[:, 4:]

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


def build_pyramid(pictures: Sequence[Grey], device: torch.device, depth: int = LEVELS - 1) -> Pyramid:
    """Pack pictures, and halve them all together, down to level `depth` at most."""
    stacks, levels = zip(*(grey if isinstance(grey, Reduced) else (grey, 0) for grey in pictures), strict=True)
    size, table, host_table, bounds, starts = plan_pyramid(
        tuple(stack.shape for stack in stacks), levels, device, depth
    )
    if is_compiling() and device.type == "cuda":
        # A CUDA graph is recorded for each size of its inputs.
        size = min(_power_of_two(size), MAX_BYTES // RUN * RUN)
        table = F.pad(table, (0, 0, 0, (_power_of_two(len(host_table)) - len(host_table)) * LEVELS))
    pixels = torch.empty(size, dtype=torch.uint8, device=device)
    # Compiled code passes over its pixels once, so it gains more from few calls than from the cache.
    words, most = (
        mark_dynamic(pixels.view(torch.int64), 0),
        (8 if is_compiling() else 2) * RUN * rows_per_chunk(device, RUN),
    )

    def halve(begin: int, end: int) -> None:
        for first in range(begin, end, most):
            last, origin = min(first + most, end), bounds[1][0]
            runs = starts[:, (first - origin) // RUN : (last - origin) // RUN].contiguous()
            means = (
                _halved(words, runs) if runs.shape[1] < FEW_RUNS else _halved_compilable(words, mark_dynamic(runs, 1))
            )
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


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _halved(words: Tensor, starts: Tensor) -> Tensor:
    """(a + b + c + d + 2) // 4 of each 2 x 2 block in the runs at (2, R) `starts`, as `low_bytes`."""
    # Each 16 bits of a word end as one sum, with no strided or widening pass.
    rows = take_words(words, starts, 2 * RUN // 8)
    (upper, lower), ones = rows.unbind(), ONES >> (64 - 8 * rows.element_size())
    # A pair counts as left + 256 * right, so taking away 255 * right leaves their sum.
    upper_right, lower_right = (rows >> 8).bitwise_and_(255 * ones).unbind()
    sums = (upper + lower).sub_(upper_right, alpha=255).sub_(lower_right, alpha=255)
    return low_bytes(sums.add_(2 * ones).bitwise_right_shift_(2))


_halved_compilable = compilable(_halved)
