"""Ridge regression from accumulated normal equations. Leading dimensions are a batch of separate problems."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend import ranks

GRAM_BLOCK = 768
# Samples converted to float32 at a time.
ROWS = 2048


@dataclass
class NormalEquations:
    """Weighted sums over samples of x x^T, (..., D + 1, D + 1), and x y^T, (..., D + 1, T), where x ends in a 1.

    Sums of disjoint samples add and subtract, which makes folds cheap.
    """

    gram: Tensor
    moment: Tensor

    @classmethod
    def of(cls, features: Tensor, targets: Tensor, weights: Tensor | None = None) -> Self:
        """From (..., N, D) features of any precision, best roughly centred, (..., N, T) targets, (..., N) weights."""
        width = features.shape[-1] + 1
        gram, moment = (targets.new_zeros(*features.shape[:-2], width, size) for size in (width, targets.shape[-1]))
        for first in range(0, features.shape[-2], ROWS):
            chunk = slice(first, first + ROWS)
            rows, wanted = F.pad(features[..., chunk, :].float(), (0, 1), value=1.0), targets[..., chunk, :]
            if weights is not None:
                root = weights[..., chunk, None].sqrt()
                rows, wanted = rows.mul_(root), wanted * root
            moment += rows.mT @ wanted
            # The product is symmetric, so only the blocks from the diagonal rightwards are multiplied.
            for start in range(0, width, GRAM_BLOCK):
                block = slice(start, start + GRAM_BLOCK)
                gram[..., block, start:] += rows[..., block].mT @ rows[..., start:]
        for end in range(GRAM_BLOCK, width, GRAM_BLOCK):
            gram[..., end:, end - GRAM_BLOCK : end] = gram[..., end - GRAM_BLOCK : end, end:].mT
        return cls(gram, moment)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.gram + other.gram, self.moment + other.moment)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.gram - other.gram, self.moment - other.moment)

    def of_all_ranks(self) -> Self:
        return type(self)(ranks.summed(self.gram), ranks.summed(self.moment))

    def count(self) -> Tensor:
        """(...,) the summed weights."""
        return self.gram[..., -1, -1].clamp_min(1e-9)

    def mean(self) -> Tensor:
        """(..., D) weighted mean of the features."""
        return self.gram[..., -1, :-1] / self.count()[..., None]

    def covariance(self) -> Tensor:
        """(..., D, D) weighted covariance of the features."""
        mean = self.mean()
        moments = self.gram[..., :-1, :-1] / self.count()[..., None, None]
        return moments.addcmul_(mean[..., None], mean[..., None, :], value=-1)

    def mean_variance(self) -> Tensor:
        """(..., 1) of the features, which penalties are often relative to."""
        squares = self.gram.diagonal(0, -2, -1)[..., :-1] / self.count()[..., None]
        return (squares - self.mean().square()).mean(-1, keepdim=True).clamp_min(0)

    def solve(self, penalty: float | Tensor) -> tuple[Tensor, Tensor]:
        """Weights (..., D, T) and bias (..., T) that minimise the mean squared error plus `penalty` |weights|^2.

        `penalty` is one number or one a feature. The bias is free.
        """
        system = self.covariance()
        system.diagonal(0, -2, -1).add_(penalty)
        weights = torch.cholesky_solve(self.cross_covariance(), torch.linalg.cholesky(system))
        return weights, self.bias_for(weights)

    def cross_covariance(self) -> Tensor:
        """(..., D, T) weighted covariance of features with targets."""
        centred = self.moment[..., :-1, :] - self.mean()[..., None] * self.moment[..., -1:, :]
        return centred / self.count()[..., None, None]

    def bias_for(self, weights: Tensor) -> Tensor:
        """The (..., T) bias that is best for any (..., D, T) weights."""
        return self.moment[..., -1, :] / self.count()[..., None] - (self.mean()[..., None] * weights).sum(-2)
