"""The part-based paper's PHOG descriptor (its section 2.1), pooled from orientation channels."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from ftalign.kernels.integral import integral_image
from ftalign.kernels.orientation import root_

# In summed gradients a cell: keeps the noise of a flat patch from being scaled up to look like edges.
FLOOR = 0.5


@cache
def phog_regions(levels: int) -> tuple[tuple[int, int, int, int], ...]:
    """Top, left, bottom and right of each region, in a patch of 2 ** `levels` cells a side.

    A square splits into four quarters and four halves, and only the quarters split again.
    """
    side = 2**levels
    regions = [(0, 0, side, side)]
    for size in (side >> level for level in range(levels)):
        for top in range(0, side, size):
            for left in range(0, side, size):
                rows = [(top, top + size // 2), (top + size // 2, top + size), (top, top + size)]
                columns = [(left, left + size // 2), (left + size // 2, left + size), (left, left + size)]
                regions += [(y1, x1, y2, x2) for y1, y2 in rows for x1, x2 in columns][:-1]
    return tuple(regions)


@cache
def _sizes(levels: int) -> tuple[np.ndarray, np.ndarray]:
    """The (S, 2) heights and widths that occur, and which of them each region has."""
    regions = np.array(phog_regions(levels))
    sizes, which = np.unique(regions[:, 2:] - regions[:, :2], axis=0, return_inverse=True)
    return sizes, which.ravel()


def dense_phog(channels: Tensor, levels: int, steps: int = 1, root: bool = False) -> Tensor:
    """Descriptors of every window: (N, bins, H, W) channels to (N, rows, columns, regions * bins).

    A window is 2 ** `levels` cells a side, each of `steps` channel pixels, and moves one channel pixel at a time.
    A region's histogram is its mean over the window's mean of all bins, or the square root of that.
    """
    count, bins, height, width = channels.shape
    window = steps * 2**levels
    rows, columns = height - window + 1, width - window + 1
    regions = np.array(phog_regions(levels)) * steps
    sizes, size_of_region = _sizes(levels)

    # Faces lie innermost, so that each read below moves a run of values and not a single one.
    # Double precision, because a flat region's sum is a small difference of large ones.
    integral = integral_image(channels, torch.float64).permute(2, 3, 1, 0).contiguous()
    means = channels.new_zeros(len(sizes), height, width, bins, count)
    for plane, (down, across) in zip(means, (sizes * steps).tolist(), strict=True):
        strips = integral[down:] - integral[:-down]
        plane[: height - down + 1, : width - across + 1] = (strips[:, across:] - strips[:, :-across]) / (down * across)
    gain = 1 / (means[int(size_of_region[0]), :rows, :columns].mean(2, keepdim=True) + FLOOR / bins)
    if root:
        means, gain = root_(means), root_(gain)

    windows = np.arange(rows)[:, None] * width + np.arange(columns)
    index = windows[..., None] + (size_of_region * height + regions[:, 0]) * width + regions[:, 1]
    values = means.view(-1, bins * count).index_select(0, torch.tensor(index.ravel(), device="cpu").to(channels.device))
    return values.view(rows, columns, -1, count).mul_(gain).permute(3, 0, 1, 2)


def phog(channels: Tensor, levels: int, root: bool = False) -> Tensor:
    """Descriptors of whole patches: (N, bins, S, S) channels, S a multiple of 2 ** `levels`, to (N, D)."""
    return dense_phog(channels, levels, channels.shape[2] // 2**levels, root)[:, 0, 0]
