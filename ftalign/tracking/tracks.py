"""The tracker's few numbers, which stay on the host: NumPy is several times quicker than torch on so few."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch

from ftalign.kernels.suppression import box_overlap
from ftalign.shapes import similarity

# Boxes that overlap by more show one face.
SAME_FACE = 0.5


class Fits(NamedTuple):
    """N fits: (N, K, 2) `points`, and their (N, 2, 3) `transforms`."""

    points: np.ndarray
    quality: np.ndarray
    confidence: np.ndarray
    transforms: np.ndarray


class Tracks(NamedTuple):
    """T tracks: their last `fits`, the (T, K, 2) `shown` points, and the frames in which each was last found."""

    fits: Fits
    shown: np.ndarray
    ids: np.ndarray
    scores: np.ndarray
    detected_at: np.ndarray
    seen_at: np.ndarray

    @classmethod
    def start(cls, fits: Fits, ids: np.ndarray, scores: np.ndarray, frame: int) -> Self:
        return cls(fits, fits.points, ids, scores, np.full_like(ids, frame), np.full_like(ids, frame))

    def take(self, rows: Any) -> Self:
        return type(self)(Fits(*(column[rows] for column in self.fits)), *(column[rows] for column in self[1:]))

    def join(self, other: Self) -> Self:
        fits = Fits(*map(np.concatenate, zip(self.fits, other.fits, strict=True)))
        return type(self)(fits, *map(np.concatenate, zip(self[1:], other[1:], strict=True)))


def as_complex(points: np.ndarray) -> np.ndarray:
    """(..., 2) to (...,), on which a similarity is a product and a sum."""
    return points[..., 0] + 1j * points[..., 1]


def overlaps(first: np.ndarray, second: np.ndarray, of_smaller: bool) -> np.ndarray:
    """(A, B) for (A, 2, 3) and (B, 2, 3) transforms."""
    rows, columns = (similarity.to_boxes(torch.from_numpy(transforms)) for transforms in (first, second))
    return box_overlap(rows[:, None], columns, of_smaller).numpy()


def owners(detected: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(D,): for each detected transform, the known one that it and no other overlaps most, or -1."""
    if not len(detected) or not len(known):
        return np.full(len(detected), -1)
    shared = overlaps(detected, known, False)
    best = shared.argmax(1)
    mutual = shared.argmax(0)[best] == np.arange(len(best))
    return np.where(mutual & (overlaps(detected, known, True)[np.arange(len(best)), best] > SAME_FACE), best, -1)
