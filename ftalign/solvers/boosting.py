"""Real AdaBoost with look-up-table weak learners (Schapire and Singer), for a batch of classifiers."""

from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.backend import ranks
from ftalign.backend.chunks import rows_per_chunk

GOLDEN_RATIO = 0.6180339887


class Boosted(NamedTuple):
    """The (B, R) chosen features, their (B, R, bins) tables, and the samples' (B, N) scores afterwards."""

    features: Tensor
    tables: Tensor
    scores: Tensor


def class_histograms(binned: Tensor, labels: Tensor, weights: Tensor, bins: int) -> Tensor:
    """(B, F, 2, bins) summed weights of negatives and positives, from every process's (B, n, F) bins."""
    batch, _, width = binned.shape
    totals = weights.new_zeros(batch, width, 2 * bins)
    rows = rows_per_chunk(binned.device, batch * width // 16)
    for chunk, label, weight in zip(*(t.split(rows, 1) for t in (binned, labels, weights)), strict=True):
        index = (chunk + label[..., None].byte() * bins).mT.contiguous().long()
        totals.scatter_add_(2, index, weight[:, None].expand_as(index))
    return ranks.summed(totals).view(batch, width, 2, bins)


def normaliser(histograms: Tensor) -> Tensor:
    """(B, F): Z, the share of the exponential loss that is left after each feature's best table."""
    return 2 * histograms.prod(2).sqrt().sum(2)


def boost(
    binned: Tensor,
    labels: Tensor,
    scores: Tensor,
    rounds: int,
    bins: int,
    shrinkage: float = 1.0,
    smoothing: float = 1e-4,
    sample: int = 4096,
    shortlist: int = 32,
) -> Boosted:
    """Add `rounds` weak learners to each of B classifiers.

    `binned` (B, n, F) uint8 holds each feature's bin, below `bins` (at most 128), for this process's samples.
    `labels` (B, N) is boolean, and `scores` (B, N) come from earlier learners. The classes start with equal weight.
    Each round ranks all features on `sample` samples drawn by weight, and the best `shortlist` on all samples.
    """
    batch, local, width = binned.shape
    mine, count = ranks.place(local, binned.device)
    which = torch.arange(batch, device=binned.device)
    sign = labels.float() * 2 - 1
    log_weights = -sign * scores
    totals = [log_weights.masked_fill(labels != side, -torch.inf).logsumexp(1, True) for side in (False, True)]
    log_weights = log_weights - torch.where(labels, totals[1], totals[0])
    by_feature = binned.mT.contiguous()
    features, tables = [], []
    for step in range(rounds):
        weights = log_weights.softmax(1)
        ticks = (torch.arange(sample, device=binned.device) + step * GOLDEN_RATIO % 1) / sample
        drawn = torch.searchsorted(weights.cumsum(1), ticks.repeat(batch, 1)).clamp_max(count - 1)
        here = (drawn >= mine.start) & (drawn < mine.stop)
        if local < count:  # Draws are in order, so most columns are wholly another process's.
            drawn, here = drawn[:, here.any(0)], here[:, here.any(0)]
        rows = (drawn - mine.start).clamp(0, local - 1)
        rough = class_histograms(binned[which[:, None], rows], labels.gather(1, drawn), here.float(), bins)
        candidates = normaliser(rough).topk(min(shortlist, width), largest=False).indices
        exact = class_histograms(by_feature[which[:, None], candidates].mT, labels[:, mine], weights[:, mine], bins)
        best = normaliser(exact).argmin(1)
        negative, positive = (exact[which, best] + smoothing).unbind(1)
        features.append(candidates[which, best])
        tables.append(shrinkage / 2 * (positive / negative).log())
        votes = ranks.gathered(tables[-1].gather(1, by_feature[which, features[-1]].long()), 1)
        scores, log_weights = scores + votes, log_weights - sign * votes
    return Boosted(torch.stack(features, 1), torch.stack(tables, 1), scores)
