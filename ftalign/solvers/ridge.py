"""Ridge regression from accumulated normal equations."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

GRAM_BLOCK = 768


@dataclass
class NormalEquations:
    """Weighted sums over samples of x x^T, (D + 1, D + 1), and x y^T, (D + 1, T), where x ends in a 1.

    Sums of disjoint samples add and subtract, which makes folds cheap.
    """

    gram: Tensor
    moment: Tensor

    @classmethod
    def empty(cls, features: int, targets: int, device: torch.device) -> Self:
        return cls(
            torch.zeros(features + 1, features + 1, device=device),
            torch.zeros(features + 1, targets, device=device),
        )

    @classmethod
    def of(cls, features: Tensor, targets: Tensor) -> Self:
        return cls.empty(features.shape[1], targets.shape[1], features.device).accumulate(features, targets)

    def accumulate(self, features: Tensor, targets: Tensor, weights: Tensor | None = None) -> Self:
        """Add (N, D) features, best roughly centred, with (N, T) targets and (N,) weights."""
        rows = F.pad(features.float(), (0, 1), value=1.0)
        if weights is not None:
            root = weights.sqrt()[:, None]
            rows, targets = rows.mul_(root), targets * root
        self.moment.addmm_(rows.T, targets)
        # The product is symmetric, so only the blocks from the diagonal rightwards are multiplied.
        for start in range(0, rows.shape[1], GRAM_BLOCK):
            end = start + GRAM_BLOCK
            block = rows[:, start:end].T @ rows[:, start:]
            self.gram[start:end, start:] += block
            self.gram[end:, start:end] += block[:, GRAM_BLOCK:].T
        return self

    def __add__(self, other: Self) -> Self:
        return type(self)(self.gram + other.gram, self.moment + other.moment)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.gram - other.gram, self.moment - other.moment)

    def count(self) -> Tensor:
        """The summed weights."""
        return self.gram[-1, -1]

    def mean(self) -> Tensor:
        """(D,) weighted mean of the features."""
        return self.gram[-1, :-1] / self.count()

    def covariance(self) -> Tensor:
        """(D, D) weighted covariance of the features."""
        mean = self.mean()
        return (self.gram[:-1, :-1] / self.count()).addr_(mean, mean, alpha=-1)

    def solve(self, penalty: float | Tensor) -> tuple[Tensor, Tensor]:
        """Weights (D, T) and bias (T,) that minimise the mean squared error plus `penalty` |weights|^2.

        `penalty` is one number or one a feature. The bias is free.
        """
        system = self.covariance()
        system.diagonal().add_(penalty)
        weights = torch.cholesky_solve(self.cross_covariance(), torch.linalg.cholesky(system))
        return weights, self.bias_for(weights)

    def cross_covariance(self) -> Tensor:
        """(D, T) weighted covariance of features with targets."""
        return (self.moment[:-1] - self.mean()[:, None] * self.moment[-1]) / self.count()

    def bias_for(self, weights: Tensor) -> Tensor:
        """The (T,) bias that is best for any (D, T) weights."""
        return self.moment[-1] / self.count() - self.mean() @ weights
