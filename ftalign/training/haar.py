"""Boosting Haar classifiers on windows of channels, for the detector and the hierarchy alike."""

import torch
from torch import Tensor

from ftalign.backend import ranks
from ftalign.backend.chunks import map_chunks, rows_per_chunk
from ftalign.kernels.haar import EDGES, corner_offsets, haar_corners, haar_features, list_haar, quantise
from ftalign.models.haar import HaarClassifier, channel_integral
from ftalign.solvers.boosting import boost
from ftalign.training.config import BoostingConfig
from ftalign.training.random import Random

BINS = 24
SMOOTHING = 1e-3
# Weak learners chosen from one random pool of features.
ROUNDS_PER_POOL = 32
# Windows whose values set a feature's bins.
TYPICAL = 512


def fit_haar_classifiers(
    windows: Tensor, labels: Tensor, scores: Tensor, rounds: int, config: BoostingConfig, random: Random
) -> list[HaarClassifier]:
    """Boost B classifiers together on (B, N, C, h, w) uint8 windows, continuing from their (B, N) scores."""
    batch, count, channels, height, width = windows.shape
    integral, origins = window_integrals(windows.flatten(0, 1))
    every_feature = list_haar(channels, height, width, EDGES).to(random.device)
    learners = []
    for done in range(0, rounds, ROUNDS_PER_POOL):
        pool = every_feature[random.permutation(len(every_feature))[: config.features]]
        each = [_binned_features(integral, chunk, pool, random) for chunk in origins.split(count)]
        binned, low, scale = (torch.stack(column) for column in zip(*each, strict=True))
        del each
        chosen, tables, scores = boost(
            binned,
            labels,
            scores,
            min(ROUNDS_PER_POOL, rounds - done),
            BINS,
            config.shrinkage,
            SMOOTHING,
            config.sample,
            config.shortlist,
        )
        learners.append((pool[chosen], low.gather(1, chosen), scale.gather(1, chosen), tables))
    features, low, scale, tables = (torch.cat(column, 1) for column in zip(*learners, strict=True))
    corners, weights = (part.unflatten(1, (batch, rounds)) for part in haar_corners(features.flatten(0, 1)))
    return [
        HaarClassifier(corners[:, n].int(), weights[:, n].short(), low[n], scale[n], tables[n], 0.0)
        for n in range(batch)
    ]


def window_integrals(windows: Tensor) -> tuple[Tensor, Tensor]:
    """The integral images of (N, C, h, w) windows, and their (N,) flat positions."""
    integral = channel_integral(windows)
    return integral, torch.arange(len(windows), dtype=torch.int32, device=windows.device) * integral[0].numel()


def _binned_features(integral: Tensor, origins: Tensor, pool: Tensor, random: Random) -> tuple[Tensor, Tensor, Tensor]:
    """(n, F) uint8 bins of this process's windows, and the bins' (F,) start and scale, which span usual values."""
    corners, weights = haar_corners(pool)
    offsets, weights, flat = corner_offsets(corners, integral), weights.short(), integral.view(-1)
    typical = haar_features(flat, origins[random.integers(len(origins), TYPICAL)], offsets, weights).sort(1).values
    low = typical[:, 2].float()
    scale = BINS / (typical[:, -3] - low).clamp_min(1)

    def binned(chunk: Tensor) -> Tensor:
        return quantise(haar_features(flat, chunk, offsets, weights), low, scale, BINS).byte().T

    return (
        map_chunks(binned, rows_per_chunk(origins.device, len(pool) // 2), origins[ranks.share(len(origins))]),
        low,
        scale,
    )
