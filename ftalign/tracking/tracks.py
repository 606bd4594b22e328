"""The tracker's few numbers, which stay on the host: NumPy is several times quicker than torch on so few."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch

from ftalign.kernels.suppression import box_overlap
from ftalign.models.model import FitResults, Model
from ftalign.shapes import similarity

# Boxes that overlap by more show one face.
SAME_FACE = 0.5


class Fits(NamedTuple):
    """N fits: (N, K, 2) `points`, and their (N, 2, 3) `transforms`. What a model has not learned is (N, 0)."""

    points: np.ndarray
    quality: np.ndarray
    confidence: np.ndarray
    transforms: np.ndarray
    visibility: np.ndarray
    head_pose: np.ndarray

    @classmethod
    def of(cls, results: FitResults) -> Self:
        columns, nothing = (getattr(results, name) for name in cls._fields), np.zeros((len(results.points), 0), "f")
        return cls(*(nothing if column is None else column.cpu().numpy() for column in columns))

    @classmethod
    def none(cls, model: Model) -> Self:
        count = len(model.layout)
        shapes = (count, 2), (), (count,), (2, 3), (count * model.has_visibility,), (3 * model.has_head_pose,)
        return cls(*(np.zeros((0, *shape), np.float32) for shape in shapes))


class Tracks(NamedTuple):
    """T tracks: their last `fits`, the steadied `points` and `head_pose`, and the frames of their last finds."""

    fits: Fits
    points: np.ndarray
    head_pose: np.ndarray
    ids: np.ndarray
    scores: np.ndarray
    detected_at: np.ndarray
    seen_at: np.ndarray

    @classmethod
    def start(cls, fits: Fits, ids: np.ndarray, scores: np.ndarray, frame: int) -> Self:
        return cls(fits, fits.points, fits.head_pose, ids, scores, np.full_like(ids, frame), np.full_like(ids, frame))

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
