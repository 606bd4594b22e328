"""How often each object is copied: rare shapes more, or a model would fall back on the mean where they occur."""

import torch
from torch import Tensor

from ftalign.data.dataset import Dataset
from ftalign.shapes.distribution import normalise

# The bounds on how unusual a whole shape counts as, in medians.
UNUSUAL = (0.7, 3.0)
# A part is a point with its nearest neighbours.
PART_POINTS = 6
# In standard deviations of a part's main modes: it is rare from the first, and wholly so from the second.
RARE = (2.3, 3.3)
MODES = 2
# Fewer objects do not show what is rare.
FEWEST = 100


def copy_weights(data: Dataset, mean: Tensor, balance: float, rare_parts: float) -> Tensor:
    """(N,) for the settings of these names."""
    shapes = normalise(data.completed, mean := mean.cpu())[1]
    unusual = (shapes - mean).norm(dim=(1, 2)) + 1e-6
    weights = (unusual / unusual.median()).clamp(*UNUSUAL) ** balance
    if len(data) < FEWEST:
        return weights
    rare = ((part_deviations(shapes, mean) - RARE[0]) / (RARE[1] - RARE[0])).clamp(0, 1)
    return weights * (1 + (rare_parts - 1) * rare)


def part_deviations(shapes: Tensor, mean: Tensor) -> Tensor:
    """(N,): how far the most unusual part of each (N, K, 2) shape, such as a shut eye, lies along a main mode."""
    members = torch.cdist(mean, mean).topk(min(PART_POINTS, len(mean)), largest=False).indices
    deviations = torch.zeros(len(shapes))
    for some in members.split(64):
        parts = shapes[:, some]
        parts = (parts - parts.mean(2, keepdim=True)).flatten(2).transpose(0, 1)
        parts = parts - parts.mean(1, keepdim=True)
        variances, modes = torch.linalg.eigh(parts.mT @ parts / len(shapes))
        along = parts @ modes[..., -MODES:] / (variances[:, None, -MODES:].clamp_min(0).sqrt() + 1e-4)
        deviations = deviations.maximum(along.abs().amax((0, 2)))
    return deviations
