"""Descriptors read from cell maps around moving points."""

import torch
import torch.nn.functional as F
from torch import Tensor


def grid_offsets(side: int, spacing: float, device: torch.device | None = None) -> Tensor:
    """(side * side, 2) x and y of a square grid centred on zero, row by row."""
    ticks = torch.arange((1 - side) / 2, side / 2, dtype=torch.float32, device=device) * spacing
    return torch.stack(torch.meshgrid(ticks, ticks, indexing="xy"), 2).flatten(0, 1)


def point_descriptors(maps: Tensor, points: Tensor, offsets: Tensor, floor: float) -> Tensor:
    """Maps (N, C, h, w) read at `offsets` (G, 2) around `points` (N, P, 2), as (N, C * G, P).

    Positions run from -1 to 1 across a map, which is zero outside. Each point's descriptor is divided by its
    length plus `floor`, which keeps the noise of flat regions small.
    """
    count, num_points = points.shape[:2]
    grid = points.flatten(1)[:, None] + offsets[:, None].expand(-1, num_points, -1).flatten(1)
    values = F.grid_sample(maps, grid.view(count, len(offsets), num_points, 2), align_corners=False)
    values = values.flatten(1, 2)
    return values.mul_(torch.reciprocal(values.square().sum(1, keepdim=True).sqrt_().add_(floor)))
