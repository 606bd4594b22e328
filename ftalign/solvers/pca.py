"""Principal component analysis."""

from typing import NamedTuple

import torch
from torch import Tensor


class PCA(NamedTuple):
    """`mean` (D,), orthonormal `components` (D, R) and their `variances` (R,), largest first."""

    mean: Tensor
    components: Tensor
    variances: Tensor

    def project(self, samples: Tensor) -> Tensor:
        """(N, D) samples to (N, R) weights."""
        return (samples - self.mean) @ self.components


def fit_pca(samples: Tensor, rank: int) -> PCA:
    """The first `rank` components of (N, D) samples, or all D if there are fewer."""
    covariance = torch.atleast_2d(torch.cov(samples.double().T, correction=int(len(samples) > 1)))
    variances, components = torch.linalg.eigh(covariance)
    variances, components = variances.flip(0)[:rank].clamp_min(0), components.flip(1)[:, :rank]
    return PCA(samples.mean(0), components.to(samples.dtype), variances.to(samples.dtype))
