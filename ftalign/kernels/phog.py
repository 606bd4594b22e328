"""The part-based paper's PHOG descriptor (its section 2.1), pooled from orientation channels."""

from functools import cache, reduce
from operator import add

import torch
from torch import Tensor

from ftalign.kernels.orientation import root as square_root
from ftalign.kernels.primitives import integers, materialise, take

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


def _box_means(cells: Tensor, levels: int, steps: int) -> dict[tuple[int, int], Tensor]:
    """From (H, W, ...) channel pixels, the means of each region's height and width, at every place where it fits."""

    def joined(means: Tensor, dim: int, apart: int, count: int = 2) -> Tensor:
        length = means.shape[dim] - apart * (count - 1)
        return materialise(reduce(add, (means.narrow(dim, n * apart, length) for n in range(count))) / count)

    found = {(1, 1): joined(joined(cells, 0, 1, steps), 1, 1, steps) if steps > 1 else cells}
    for side in (2**level for level in range(levels)):
        found[side, 2 * side] = joined(found[side, side], 1, side * steps)
        found[2 * side, side] = joined(found[side, side], 0, side * steps)
        found[2 * side, 2 * side] = joined(found[side, 2 * side], 0, side * steps)
    return found


@cache
def _region_places(levels: int, steps: int, height: int, width: int) -> tuple[tuple[int, int], ...]:
    """For each region of the first window, its place among the flat, joined `_box_means`, and its row stride."""
    sides, firsts, first = [2**level for level in range(levels)], {}, 0
    for down, across in [(1, 1), *((a * side, b * side) for side in sides for a, b in ((1, 2), (2, 1), (2, 2)))]:
        firsts[down, across] = first, (stride := width - across * steps + 1)
        first += (height - down * steps + 1) * stride
    places = ((*firsts[bottom - top, right - left], top, left) for top, left, bottom, right in phog_regions(levels))
    return tuple((first + (top * stride + left) * steps, stride) for first, stride, top, left in places)


def dense_phog(channels: Tensor, levels: int, steps: int = 1, root: bool = False) -> Tensor:
    """Descriptors of every window: (N, bins, H, W) channels to (N, rows, columns, regions * bins).

    A window is 2 ** `levels` cells a side, each of `steps` channel pixels, and moves one channel pixel at a time.
    A region's histogram is its mean over the window's mean of all bins, or the square root of that.
    """
    _, bins, height, width = channels.shape
    # Faces lie innermost, so that each read below moves a run of values and not a single one.
    *_, whole = boxes = _box_means(materialise(channels.permute(2, 3, 1, 0)), levels, steps).values()
    means, gain = torch.cat([box.flatten(0, 1) for box in boxes]), 1 / (whole.mean(2, keepdim=True) + FLOOR / bins)
    if root:
        means, gain = square_root(means), square_root(gain)
    first, stride = integers(_region_places(levels, steps, height, width), channels.device).unbind(1)
    y, x = (torch.arange(side, dtype=torch.int32, device=channels.device)[:, None] for side in whole.shape[:2])
    values = take(materialise(means), materialise((first + y * stride)[:, None] + x))
    return materialise(values.mul_(materialise(gain)[:, :, None])).flatten(2, 3).permute(3, 0, 1, 2)


def phog(channels: Tensor, levels: int, root: bool = False) -> Tensor:
    """Descriptors of whole patches: (N, bins, S, S) channels, S a multiple of 2 ** `levels`, to (N, D)."""
    return dense_phog(channels, levels, channels.shape[2] // 2**levels, root)[:, 0, 0]
