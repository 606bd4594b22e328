"""Mahalanobis distances to several Gaussians at once."""

from torch import Tensor

from ftalign.kernels.primitives import materialise, product


def mahalanobis_maps(features: Tensor, means: Tensor, whitening: Tensor) -> Tensor:
    """Equation 8 of the part-based paper: (N, h, w, D) descriptors to (N, P, h, w) squared distances.

    Gaussian p has the mean `means[p]` (D,) and the inverse covariance W W^T, where W is `whitening[p]` (D, D),
    so a distance is |W^T (feature - mean)|^2.
    """
    parts, width = means.shape
    centres = (means[..., None] * whitening).sum(1).view(-1, 1)
    # Multiplied with the faces innermost, as they lie in memory.
    white = product(whitening.mT.flatten(0, 1), features.permute(3, 1, 2, 0).flatten(1), -centres)
    return materialise(white.square_().view(parts, width, *features.shape[1:3], -1).sum(1)).permute(3, 0, 1, 2)
