"""Descriptors read from cell maps around moving points."""

import torch
import torch.nn.functional as F
from torch import Tensor


def grid_offsets(side: int, spacing: float, device: torch.device | None = None) -> Tensor:
    """(side * side, 2) x and y of a square grid centred on zero, row by row."""
    ticks = torch.arange((1 - side) / 2, side / 2, dtype=torch.float32, device=device) * spacing
    return torch.stack(torch.meshgrid(ticks, ticks, indexing="xy"), 2).flatten(0, 1)


def readable(maps: Tensor, level: int, border: int) -> Tensor:
    """(N, C, h, w) maps, halved `level` times, as (N, H, W, C) with empty cells for descriptors to hang over."""
    for _ in range(level):
        maps = maps[:, :, 0::2] + maps[:, :, 1::2]
        maps = (maps[..., 0::2] + maps[..., 1::2]).div_(4)
    maps = maps.permute(0, 2, 3, 1)
    return (F.pad(maps, (0, 0, border, border, border, border)) if border else maps).contiguous()


def point_descriptors(maps: Tensor, points: Tensor, grid: int, floor: float) -> Tensor:
    """`grid` x `grid` cells of `readable` maps around (N, P, 2) points, interpolated, as (N, P, grid * grid * C).

    Positions count cells from a map's centre, and stop at its border. Each descriptor is divided by its length
    plus `floor`, which keeps the noise of flat regions small.
    """
    count, size, _, channels = maps.shape
    corners = (points + (size - grid) / 2).clamp_(0, size - grid - 1e-3)
    column, row = corners.int().unbind(2)
    across, down = corners.frac_().view(-1, 2, 1, 1).unbind(1)
    steps = torch.arange(0, max(count, grid + 1) * size, size, dtype=torch.int32, device=maps.device)
    starts = column.add(row + steps[:count, None], alpha=size).view(-1, 1) + steps[: grid + 1]
    # A descriptor's cells share their fractions, so whole runs of cells are copied and then blended.
    runs = maps.view(-1).unfold(0, (grid + 1) * channels, channels).index_select(0, starts.view(-1))
    runs = runs.view(-1, grid + 1, (grid + 1) * channels)
    runs = torch.lerp(runs[:, :-1], runs[:, 1:], down)
    values = torch.lerp(runs[..., :-channels], runs[..., channels:], across).view(*points.shape[:2], -1)
    return values.div_(torch.linalg.vector_norm(values, dim=2, keepdim=True).add_(floor))
