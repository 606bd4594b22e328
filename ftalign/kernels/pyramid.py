"""Pictures of any sizes, and their area-averaged halvings, in one flat buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ftalign.backend.transfer import upload
from ftalign.kernels.pyramid_halving import fill_on_device, fill_on_host
from ftalign.kernels.pyramid_plan import LEVELS, plan_pyramid


class Reduced(NamedTuple):
    """A picture whose finer levels are not needed. `pixels` (H, W) is its level `level`."""

    pixels: Tensor
    level: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape


# An (H, W) picture, a (B, H, W) stack or a reduced picture, in uint8.
Grey = Tensor | np.ndarray | Reduced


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


def build_pyramid(
    pictures: Sequence[Grey], device: torch.device, levels: Sequence[Sequence[int]] | None = None
) -> Pyramid:
    """Pack pictures and halve them. `levels` limits each entry to a finest and a coarsest level, which must exist."""
    stacks, given = zip(*(grey if isinstance(grey, Reduced) else (grey, 0) for grey in pictures), strict=True)
    shapes, on_host = tuple(stack.shape for stack in stacks), device.type == "cpu"
    plan = plan_pyramid(shapes, given, None if levels is None else tuple(map(tuple, levels)), on_host)
    pixels = fill_on_host(stacks, plan) if on_host else fill_on_device(stacks, plan, device)
    return Pyramid(pixels, upload(plan.table.reshape(-1, 5), device), plan.table)
