"""Anti-aliased bilinear sampling from a pyramid. Outside a picture its edge pixels repeat."""

from math import log2

import torch
from torch import Tensor

from ftalign.backend.spellings import primitive
from ftalign.kernels.neighbours import four_neighbours
from ftalign.kernels.primitives import blend, materialise, take
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.pyramid_plan import LEVELS

# Samples come from the level on which neighbours lie between this and twice this many pixels apart.
MIN_STEP = 0.8


@primitive
def warp(
    pyramid: Pyramid, image_index: Tensor, transforms: Tensor, height: int, width: int, spacing: float = 1.0
) -> Tensor:
    """(N, height, width) patches, from 0 to 255.

    `transforms` (N, 2, 3) map a pixel's offset from the patch's centre, times `spacing`, to its place in the picture:
    patch[i, j] = bilinear(level, transform @ (spacing * (j - (width - 1) / 2), spacing * (i - (height - 1) / 2), 1)).
    The patches lie innermost in memory, so that even small ones are worked on in long runs.
    """
    columns = materialise(transforms.permute(2, 1, 0))
    level = levels_of(torch.hypot(*columns[0].unbind()), spacing)
    levels = materialise(take(pyramid.table, level.add_(image_index, alpha=LEVELS)).T)
    offset, stride, _, _, reduction = levels.unbind()
    shrink = reduction.float().reciprocal_()
    across, down, centre = materialise(columns * shrink)[:, :, None, None].unbind()
    ticks = {n: _ticks(n, spacing, transforms.device) for n in {width, height}}
    rows = torch.addcmul(materialise(centre.add(shrink, alpha=0.5) - 0.5), down, ticks[height][:, None])
    axes = (materialise(part).unbind() for part in (rows, across * ticks[width], levels[2:4].float() - 1))
    x, y = (torch.add(start, along).clamp_min_(0).clamp_max_(last) for start, along, last in zip(*axes, strict=True))
    upper = x.int().addcmul_(y.int(), stride).add_(offset)
    corners, right = four_neighbours(pyramid.pixels, upper, upper + stride), x.frac_()
    return blend(blend(corners[0], corners[1], right), blend(corners[2], corners[3], right), y.frac_()).permute(2, 0, 1)


def levels_of(scales: Tensor, spacing: float) -> Tensor:
    """`level_for` samples that lie `spacing` apart in frames of these (N,) scales."""
    return (scales * (spacing / MIN_STEP)).log2_().clamp_(0, LEVELS - 1).long()


def level_for(step: float) -> int:
    """The level from which samples are taken that lie `step` pixels apart."""
    return min(int(log2(max(step / MIN_STEP, 1))), LEVELS - 1)


def _ticks(count: int, spacing: float, device: torch.device) -> Tensor:
    return torch.arange((1 - count) / 2, count / 2, dtype=torch.float32, device=device).mul_(spacing)[:, None]
