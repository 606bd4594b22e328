"""Anti-aliased bilinear sampling from a pyramid. Outside a picture its edge pixels repeat."""

import torch
from torch import Tensor

from ftalign.kernels.pyramid import Pyramid

# Samples come from the level on which neighbours lie between this and twice this many pixels apart.
MIN_STEP = 0.8


def pick_levels(pyramid: Pyramid, image_index: Tensor, step: Tensor) -> Tensor:
    """The (N, 5) table rows of the levels that suit samples `step` (N,) pixels apart."""
    level = (step / MIN_STEP).log2().clamp(0, pyramid.table.shape[1] - 1).long()
    return pyramid.table[image_index, level]


def to_level(points: Tensor, levels: Tensor) -> Tensor:
    """Move (N, 2, ...) picture coordinates onto their levels."""
    reduction = levels[:, 4].view(-1, *[1] * (points.ndim - 1))
    return (points + 0.5).div_(reduction.float()).sub_(0.5)


def sample(pyramid: Pyramid, levels: Tensor, grid: Tensor) -> Tensor:
    """(N, M) values from 0 to 255 at `grid`, (N, 2, M) x and y on each level. Overwrites `grid`."""
    offset, stride = levels[:, 0:1], levels[:, 1:2]
    grid = torch.minimum(grid.clamp_min_(0), (levels[:, 2:4, None] - 1).float(), out=grid)
    column, row = grid.int().unbind(1)
    across, down = grid.frac_().unbind(1)
    upper = (row * stride).add_(column).add_(offset)

    def along_row(index: Tensor) -> Tensor:
        left, right = (pyramid.pixels[shift:].index_select(0, index.view(-1)).view_as(index) for shift in (0, 1))
        return left.float().lerp_(right.float(), across)

    return along_row(upper).lerp_(along_row(upper.add_(stride)), down)


def warp(pyramid: Pyramid, image_index: Tensor, transforms: Tensor, height: int, width: int) -> Tensor:
    """(N, height, width) patches, from 0 to 255.

    `transforms` (N, 2, 3) map a pixel's offset from the patch's centre to its place in the picture.
    """
    linear = transforms[..., :2]
    levels = pick_levels(pyramid, image_index, torch.linalg.vector_norm(linear, dim=(1, 2)) * 0.5**0.5)
    linear = linear / levels[:, 4, None, None]
    xs, ys = (
        torch.arange((1 - size) / 2, size / 2, dtype=linear.dtype, device=linear.device) for size in (width, height)
    )
    rows = linear[..., 1:] * ys + to_level(transforms[..., 2:], levels)
    grid = (linear[..., :1] * xs)[:, :, None] + rows[..., None]
    return sample(pyramid, levels, grid.flatten(2)).view(-1, height, width)
