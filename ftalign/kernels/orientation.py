"""Histograms of signed gradient orientation."""

import math
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.compiling import is_tracing
from ftalign.backend.spellings import primitive
from ftalign.kernels.primitives import materialise, product

OCTANTS = 8
FEW_PIXELS = 1 << 15
ROUNDING = 2e-6
# About the gradient energy of a cell of sensor noise.
ENERGY_FLOOR = 2.0


def root(values: Tensor) -> Tensor:
    """Square roots. A CPU takes five times as long over exact zeros, so those are nudged."""
    return values.clamp_min(1e-20).sqrt_()


def _gradients(images: Tensor, cell: int) -> tuple[Tensor, Tensor]:
    """(N, H + 2, W + 2) images to (H, W, N) central differences."""
    if (images.shape[1] - 2) % cell or (images.shape[2] - 2) % cell:
        raise ValueError(f"images must be whole cells of {cell} plus a border of 1, got {tuple(images.shape)}")
    images = materialise(images.permute(1, 2, 0))  # As `warp` lays them out.
    return images[1:-1, 2:] - images[1:-1, :-2], images[2:, 1:-1] - images[:-2, 1:-1]


def _sum_runs(values: Tensor, length: int, dim: int) -> Tensor:
    first, *others = torch.unflatten(values, dim, (-1, length)).unbind(dim + 1)
    return reduce(Tensor.add_, others[1:], first + others[0]) if others else first


def _cell_sums(planes: list[Tensor], cell: int) -> Tensor:
    """C planes, each (H, W, N), to (C, H / cell, W / cell, N)."""
    # Stacking first takes fewer calls, and summing first moves less memory.
    if not is_tracing() and planes[0].numel() < FEW_PIXELS:
        rows = _sum_runs(torch.stack(planes), cell, 1)
    else:
        rows = torch.stack([_sum_runs(plane, cell, 0) for plane in planes])
    return materialise(_sum_runs(rows, cell, 2))


def orientation_channels(images: Tensor, bins: int = 8, cell: int = 1) -> Tensor:
    """Gradient magnitude by direction, summed in cells: (N, H + 2, W + 2) to (N, bins, H / cell, W / cell).

    The outer pixels only feed the central differences. Bin k is centred on the direction 2 pi k / bins from
    +x towards +y, and a gradient g is shared linearly between the two nearest bins:
    channel k = sum over the cell of |g| * max(0, 1 - |angle(g) * bins / (2 pi) - k|), with angles that wrap round.
    """
    dx, dy = _gradients(images, cell)
    magnitude = materialise(root(torch.addcmul(dx * dx, dy, dy)))
    # Negated, so that atan2's range of -pi to pi starts at +x.
    position = materialise(torch.atan2(dy.neg_(), dx.neg_()).add_(math.pi).mul_(bins / (2 * math.pi)))
    # A bin's share is a second difference of ramps, which can be summed first and so need no scatter.
    ramps = [(position - k).clamp_min_(0).mul_(magnitude) for k in range(1, bins)]
    sums = _cell_sums([magnitude, position * magnitude, *ramps], cell)
    beyond = sums[1:] - F.pad(sums[2:], (0, 0, 0, 0, 0, 0, 0, 1))
    channels = torch.cat([sums[:1] - beyond[:1] + beyond[-1:], beyond[:-1] - beyond[1:]])
    # Rounding leaves a little in empty bins, which a square root would magnify.
    return materialise(channels.sub_(sums[:1], alpha=ROUNDING).clamp_min_(0)).permute(3, 0, 1, 2)


def _octant_planes(dx: Tensor, dy: Tensor) -> list[Tensor]:
    """Eight cheap functions that span all those which are linear within each octant."""
    across, down = dx.abs(), dy.abs()
    return [dx, dy, across, down, dx.maximum(dy), (dx + dy).abs_(), dx.maximum(down), dy.maximum(across)]


def octant_mixing(device: torch.device) -> Tensor:
    """The (OCTANTS, OCTANTS) matrix from sums of those functions to bins."""
    angles = torch.arange(OCTANTS, dtype=torch.float64) * (2 * math.pi / OCTANTS)
    return torch.stack(_octant_planes(angles.cos(), angles.sin())).inverse().float().to(device)


@primitive
def octant_channels(images: Tensor, cell: int, mixing: Tensor) -> Tensor:
    """As `orientation_channels` with 8 bins, but a gradient is split into its parts along the two nearest directions.

    That needs no angle and no scatter. `mixing` is `octant_mixing` on the images' device. Empty bins may round
    to just below zero.
    """
    sums = _cell_sums(_octant_planes(*_gradients(images, cell)), cell)
    return product(mixing, sums.flatten(1)).view(sums.shape).permute(3, 0, 1, 2)


def normalise_cells(cells: Tensor, cell: int) -> Tensor:
    """(OCTANTS, h, w, ...) histograms to (OCTANTS + 2, h, w, ...) channels from 0 to 255.

    With e the sum of a cell's histogram h, and m the mean of e over 3 x 3 cells plus a floor, they are
    160 * sqrt of h / m, of e / (2 m) and of e / (4 cell^2).
    """
    energy = materialise(cells.sum(0, keepdim=True))
    near = materialise(F.pad(energy, (0, 0) * (cells.ndim - 3) + (1, 1, 1, 1)))
    near = (near[:, :-2] + near[:, 1:-1]).add_(near[:, 2:])
    gain = (near[:, :, :-2] + near[:, :, 1:-1]).add_(near[:, :, 2:]).div_(9).add_(ENERGY_FLOOR).reciprocal_()
    channels = cells * materialise(gain), energy * gain / 2, energy / cell**2 / 4
    return torch.cat([root(part).mul_(160).clamp_max_(255) for part in channels])
