"""Descriptors read from cell maps around moving points."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.spellings import primitive
from ftalign.kernels.primitives import blend, materialise, take


def grid_offsets(side: int, spacing: float, device: torch.device | None = None) -> Tensor:
    """(side * side, 2) x and y of a square grid centred on zero, row by row."""
    ticks = torch.arange((1 - side) / 2, side / 2, dtype=torch.float32, device=device) * spacing
    return torch.stack(torch.meshgrid(ticks, ticks, indexing="xy"), 2).flatten(0, 1)


@primitive
def pool_and_pad(maps: Tensor, level: int, border: int) -> Tensor:
    """(N, h, w, C) maps, halved `level` times, with `border` empty cells for descriptors to hang over."""
    for _ in range(level):
        maps = maps[:, 0::2] + maps[:, 1::2]
        maps = (maps[:, :, 0::2] + maps[:, :, 1::2]).div_(4)
    return materialise(F.pad(maps, (0, 0, border, border, border, border)) if border else maps)


@primitive
def point_descriptors(maps: Tensor, points: Tensor, grid: int, floor: float) -> Tensor:
    """`grid` x `grid` cells of `pool_and_pad` maps around (N, P, 2) points, interpolated, as (N, P, grid * grid * C).

    Positions count cells from a map's centre, and stop at its border. Each descriptor is divided by its length
    plus `floor`, which keeps the noise of flat regions small: d / (|d| + floor), where d holds
    bilinear(maps, point + offset) for each offset of the grid.
    """
    count, size, _, channels = maps.shape
    corners = (points + (size - grid) / 2).clamp_(0, size - grid - 1e-3)
    column, row = corners.int().unbind(2)
    across, down = materialise(corners.frac())[..., None, None].unbind(2)
    pages, lines = (torch.arange(n, dtype=torch.int32, device=maps.device) for n in (count, grid + 1))
    starts = materialise(column.add(row.add(pages[:, None], alpha=size), alpha=size)[..., None].add(lines, alpha=size))
    # A descriptor's cells share their fractions, so whole runs of cells are copied and then blended.
    runs = take(maps.as_strided((count * size * size - grid, (grid + 1) * channels), (channels, 1)), starts)
    runs = blend(runs[:, :, :-1], runs[:, :, 1:], down)
    values = materialise(blend(runs[..., :-channels], runs[..., channels:], across)).flatten(2)
    return materialise(
        values.mul_(materialise(torch.linalg.vector_norm(values, dim=2, keepdim=True).add_(floor).reciprocal_()))
    )
