"""Parameter inference in the hierarchy: section 3.3 of its paper.

A 2 x 2 precision matrix is kept as its three entries xx, xy and yy.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.kernels.primitives import argmin, materialise

# In cells squared: the uncertainty that is left when a map has one sharp peak.
CELL_VARIANCE = 0.1
# The pose has no prior. This keeps its equations solvable where the points say nothing of it.
POSE_RIDGE = 1e-2


class Evidence(NamedTuple):
    """(N, P, 2) positions, and the (N, P, 3) precisions with which they are known."""

    points: Tensor
    precision: Tensor


def _invert(xx: Tensor, xy: Tensor, yy: Tensor) -> Tensor:
    return torch.stack([yy, -xy, xx], -1) / (xx * yy - xy * xy)[..., None]


def map_spread(places: Tensor) -> Tensor:
    """(3,) the precision of a flat map over (M, 2) places."""
    variance = places.square().mean()
    return _invert(variance, torch.zeros_like(variance), variance)


def local_search(
    maps: Tensor, centres: Tensor, places: Tensor, near: Tensor, radius: float, stride: float, temperature: float
) -> Evidence:
    """x' of equation 8 and its weight, from (N, P, h, w) maps of (h * w, 2) `places` about (N, P, 2) `centres`.

    The search is held within about `radius` cells of `near` (N, P, 2). It gives the mean and the inverse covariance
    of a softmax over the map or, at a `temperature` of 0, the peak with one weight for all points.
    """
    cells, near = places / stride, (near - centres) / stride
    closeness = (near @ cells.T - cells.square().sum(1) / 2) / radius**2
    if not temperature:
        outside = closeness < closeness.amax(2, keepdim=True) - 1
        peak = argmin(-maps.flatten(2).masked_fill(outside, -torch.inf))
        belief, floor = torch.zeros_like(closeness).scatter_(2, peak, 1), 1.0
    else:
        belief, floor = closeness.add_(maps.flatten(2), alpha=1 / temperature).softmax(2), CELL_VARIANCE
    x, y = cells.unbind(1)
    x, y, xx, xy, yy = (belief @ torch.stack([x, y, x * x, x * y, y * y], 1)).unbind(2)
    precision = _invert(xx - x * x + floor, xy - x * y, yy - y * y + floor)
    return Evidence(centres + torch.stack([x, y], 2) * stride, precision / stride**2)


def infer_parameters(mean: Tensor, basis: Tensor, evidence: Sequence[Evidence], alpha: float) -> Tensor:
    """Equations 7 and 8 as batched weighted least squares: the (N, B) parameters that best explain the evidence.

    `mean` is (P, 2) and `basis` (B, P, 2), four directions of pose and then modes of unit variance.
    """
    size = len(basis)
    pull = torch.zeros_like(evidence[0].points)
    for points, precision in evidence:
        (x, y), (xx, xy, yy) = (points - mean).unbind(2), precision.unbind(2)
        pull = pull + torch.stack([xx * x + xy * y, xy * x + yy * y], 2)
    # Each entry of each point's precision has its own fixed share of the normal matrix.
    across, down = materialise(basis.permute(2, 1, 0))
    mixed = across[:, :, None] * down[:, None]
    shares = torch.cat([across[:, :, None] * across[:, None], mixed + mixed.mT, down[:, :, None] * down[:, None]])
    total = torch.stack([item.precision for item in evidence]).sum(0).mT.flatten(1)
    ranks = torch.arange(size, device=mean.device)
    prior = (ranks[:, None] == ranks) * torch.where(ranks < 4, POSE_RIDGE, alpha).to(mean)
    system = torch.addmm(prior.flatten(), total, shares.flatten(1)).view(-1, size, size)
    factor = torch.linalg.cholesky_ex(system).L  # Unchecked, since the check would wait for a GPU.
    half = torch.linalg.solve_triangular(factor, (pull.flatten(1) @ basis.flatten(1).T)[..., None], upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]
