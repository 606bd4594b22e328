"""Gaussians with shrinkage."""

import torch
from torch import Tensor

# In telling classes apart, differences of covariance count this much beside differences of mean.
COVARIANCE_WEIGHT = 0.25


def shrink(covariance: Tensor, shrinkage: float) -> Tensor:
    """Move (..., D, D) covariances the share `shrinkage` of the way to spheres of the same total variance."""
    variance = covariance.diagonal(0, -2, -1).mean(-1)[..., None, None]
    sphere = torch.eye(covariance.shape[-1], dtype=covariance.dtype, device=covariance.device)
    return (1 - shrinkage) * covariance + (shrinkage * variance + 1e-6) * sphere


def whitening(covariance: Tensor) -> Tensor:
    """(..., D, D) matrices W for which W W^T inverts each covariance; finite even if that is singular."""
    variances, components = torch.linalg.eigh(covariance.double())
    return (components * variances.clamp_min(1e-6).rsqrt()[..., None, :]).to(covariance.dtype)


def discriminant_subspace(means: Tensor, covariances: Tensor, rank: int) -> Tensor:
    """(D, rank): the directions in which Gaussians, (P, D) and (P, D, D), differ most from the last of them."""
    white = whitening(covariances[-1])
    shifts = (means - means[-1]) @ white
    changes = white.T @ (covariances - covariances[-1]) @ white
    difference = shifts.T @ shifts + COVARIANCE_WEIGHT * (changes @ changes).sum(0)
    return white @ torch.linalg.eigh(difference.double()).eigenvectors.flip(1)[:, :rank].to(white.dtype)
