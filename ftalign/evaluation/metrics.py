"""Metrics, as plain functions of errors and probabilities."""

import numpy as np
from torch import Tensor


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
