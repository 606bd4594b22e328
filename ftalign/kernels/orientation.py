"""Histograms of signed gradient orientation."""

import math
from functools import reduce

import torch
from torch import Tensor

OCTANTS = 8
FEW_PIXELS = 1 << 15


def root_(values: Tensor) -> Tensor:
    """Square roots in place. A CPU takes five times as long over exact zeros, so those are nudged."""
    return values.clamp_min_(1e-20).sqrt_()


def _cells(images: Tensor, cell: int) -> tuple[int, int]:
    height, width = images.shape[1] - 2, images.shape[2] - 2
    if height % cell or width % cell:
        raise ValueError(f"images must be whole cells of {cell} plus a border of 1, got {tuple(images.shape)}")
    return height // cell, width // cell


def orientation_channels(images: Tensor, bins: int = 8, cell: int = 1) -> Tensor:
    """Gradient magnitude by direction, summed in cells: (N, H + 2, W + 2) to (N, bins, H / cell, W / cell).

    The outer pixels only feed the central differences. Bin k is centred on the direction 2 pi k / bins from
    +x towards +y, and a gradient is shared linearly between the two nearest bins.
    """
    count, (rows, columns) = len(images), _cells(images, cell)
    # Negated, so that atan2's range of -pi to pi starts at +x.
    dx = images[:, 1:-1, :-2] - images[:, 1:-1, 2:]
    dy = images[:, :-2, 1:-1] - images[:, 2:, 1:-1]
    position = torch.atan2(dy, dx).add_(math.pi).mul_(bins / (2 * math.pi)).flatten(1)
    magnitude = root_(dx.square_().addcmul_(dy, dy)).flatten(1)

    cells = torch.arange(rows * columns, dtype=torch.int32, device=images.device).view(rows, 1, columns, 1)
    cell_of_pixel = cells.expand(rows, cell, columns, cell).reshape(-1)
    index = torch.add(cell_of_pixel, position.int(), alpha=rows * columns).long()
    # One spare bin catches a whole turn.
    whole, upper = images.new_zeros(2, count, (bins + 1) * rows * columns)
    whole.scatter_add_(1, index, magnitude)
    upper.scatter_add_(1, index, position.frac_().mul_(magnitude))

    channels, upper = (part.view(count, bins + 1, rows, columns) for part in (whole.sub_(upper), upper))
    channels[:, 1:] += upper[:, :-1]
    channels[:, 0] += channels[:, bins]
    return channels[:, :bins].clamp_min(0)


def _octant_planes(dx: Tensor, dy: Tensor) -> list[Tensor]:
    """Eight cheap functions that span all those which are linear within each octant."""
    across, down = dx.abs(), dy.abs()
    return [dx, dy, across, down, dx.maximum(dy), (dx + dy).abs_(), dx.maximum(down), dy.maximum(across)]


def octant_mixing(device: torch.device) -> Tensor:
    """The (OCTANTS, OCTANTS) matrix from sums of those functions to bins."""
    angles = torch.arange(OCTANTS, dtype=torch.float64) * (2 * math.pi / OCTANTS)
    return torch.stack(_octant_planes(angles.cos(), angles.sin())).inverse().float().to(device)


def _sum_runs(values: Tensor, length: int, dim: int) -> Tensor:
    first, *others = torch.unflatten(values, dim, (-1, length)).unbind(dim + 1)
    return reduce(Tensor.add_, others[1:], first + others[0]) if others else first


def octant_channels(images: Tensor, cell: int, mixing: Tensor) -> Tensor:
    """As `orientation_channels` with 8 bins, but a gradient is split into its parts along the two nearest directions.

    That needs no angle and no scatter. `mixing` is `octant_mixing` on the images' device. Empty bins may round
    to just below zero.
    """
    _cells(images, cell)
    images = images.permute(1, 2, 0)  # As `warp` lays them out.
    dx, dy = images[1:-1, 2:] - images[1:-1, :-2], images[2:, 1:-1] - images[:-2, 1:-1]
    planes = _octant_planes(dx, dy)
    # Stacking first takes fewer calls, and summing first moves less memory.
    if dx.numel() < FEW_PIXELS:
        rows = _sum_runs(torch.stack(planes), cell, 1)
    else:
        rows = torch.stack([_sum_runs(plane, cell, 0) for plane in planes])
    sums = _sum_runs(rows, cell, 2)
    return (mixing @ sums.flatten(1)).view(sums.shape).permute(3, 0, 1, 2)
