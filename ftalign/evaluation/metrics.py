"""Metrics, as plain functions of errors and probabilities."""

from math import exp, nan

import numpy as np
from torch import Tensor

from ftalign.shapes import similarity


def error_curve(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (N,) errors: (N + 1,) limits that start at 0, and the percentage of the errors that is within each."""
    return np.concatenate([[0], np.sort(errors)]), np.linspace(0, 100, len(errors) + 1)


def failure_rate(errors: Tensor, tolerance: float) -> float:
    """The percentage of (N,) errors that are over the tolerance."""
    return 100 * int((errors > tolerance).sum()) / len(errors)


def calibration_error(probabilities: Tensor, outcomes: Tensor) -> float:
    """The mean gap between (N,) stated probabilities and the observed share, over ten bins of equal count."""
    bins = probabilities.argsort().tensor_split(10)
    return float(np.mean([abs(probabilities[rows].mean() - outcomes[rows].float().mean()) for rows in bins]))


def mean_interval(errors: Tensor, groups: Tensor) -> tuple[float, float]:
    """Factors on the mean of (N,) errors that bound it with 95% confidence. Those in each group vary together."""
    _, index = groups.unique(return_inverse=True)
    if (count := len(index.unique())) < 2 or not errors.any():
        return nan, nan
    sums = errors.new_zeros(count).index_add_(0, index, errors - errors.mean())
    deviation = float(sums.norm() / errors.sum()) * (count / (count - 1)) ** 0.5
    # Student's t to first order. A few groups seldom show a rare failure, so the mean is likelier to be too low.
    reach = (1.96 + 2.5 / (count - 1)) * deviation
    return exp(-reach), exp(reach + 1 / count)


def spread_ratio(fitted: Tensor, labelled: Tensor) -> float:
    """The deviation of (N, K, 2) shapes from their mean over that of the labels, without position, size and roll."""
    if len(labelled) < 3:
        return nan
    mean = labelled[0] - labelled[0].mean(0)
    for _ in range(3):
        mean = _aligned(labelled, mean).mean(0)
    ours, theirs = (float(_aligned(shapes, mean).var(0).sum()) for shapes in (fitted, labelled))
    return (ours / theirs) ** 0.5 if theirs > 1e-8 * float(mean.square().sum()) else nan


def _aligned(shapes: Tensor, mean: Tensor) -> Tensor:
    return similarity.apply(similarity.invert(similarity.fit_or_reflect(mean, shapes)), shapes)
