"""Mahalanobis distances to several Gaussians at once."""

import torch
from torch import Tensor


def mahalanobis_maps(features: Tensor, means: Tensor, whitening: Tensor) -> Tensor:
    """Equation 8 of the part-based paper: (N, h, w, D) descriptors to (N, P, h, w) squared distances.

    Gaussian p has the mean `means[p]` (D,) and the inverse covariance W W^T, where W is `whitening[p]` (D, D).
    """
    parts, width = means.shape
    centres = (means[:, None] @ whitening).flatten()
    white = torch.addmm(-centres, features.reshape(-1, width), whitening.transpose(0, 1).flatten(1))
    return white.square_().view(*features.shape[:3], parts, width).sum(4).movedim(3, 1)
