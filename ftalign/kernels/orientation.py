"""Histograms of signed gradient orientation."""

import math

import torch
from torch import Tensor


def root_(values: Tensor) -> Tensor:
    """Square roots in place. A CPU takes five times as long over exact zeros, so those are nudged."""
    return values.clamp_min_(1e-20).sqrt_()


def orientation_channels(images: Tensor, bins: int = 8, cell: int = 1) -> Tensor:
    """Gradient magnitude by direction, summed in cells: (N, H + 2, W + 2) to (N, bins, H / cell, W / cell).

    The outer pixels only feed the central differences. Bin k is centred on the direction 2 pi k / bins from
    +x towards +y, and a gradient is shared linearly between the two nearest bins.
    """
    count, height, width = images.shape[0], images.shape[1] - 2, images.shape[2] - 2
    if height % cell or width % cell:
        raise ValueError(f"images must be whole cells of {cell} plus a border of 1, got {tuple(images.shape)}")
    rows, columns = height // cell, width // cell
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
