"""Telling a cut from movement, by how thumbnails of the frame and of each face change."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from torch import Tensor

from ftalign.backend.transfer import upload
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.pyramid_plan import most_halvings
from ftalign.kernels.warp import warp

FACE_SIDE = 16
# A pixel of a frame's thumbnail is the mean of 8 x 8 samples, so that a large frame need not be read.
SAMPLED_LEVELS = 3
# A frame that correlates with the one before by less than the first has changed much, and by the second, wholly.
CHANGED, CUT = 0.95, 0.3
# Movement changes the frame and leaves the aligned face alike; a passing hand does the reverse. A cut changes both,
# so it is judged by the product. The first limit is for a change that is `SUDDEN` times the one before.
SUDDEN_CUT, ANY_CUT, SUDDEN = 0.02, 0.06, 3


def _standardised(rows: np.ndarray) -> np.ndarray:
    rows = rows - rows.mean(-1, keepdims=True, dtype=np.float32)
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-3)


class FrameSignature(NamedTuple):
    """The part of a frame round its faces, which starts at the (2,) `corner`, and a thumbnail of all of it."""

    pyramid: Pyramid
    corner: np.ndarray
    thumbnail: np.ndarray

    def faces(self, transforms: np.ndarray) -> np.ndarray:
        """(N, FACE_SIDE ** 2) thumbnails of (N, 2, 3) boxes."""
        moved = transforms.copy()
        moved[..., 2] -= self.corner
        index, there = (upload(column, self.pyramid.device) for column in (np.zeros(len(moved), np.int64), moved))
        pixels = warp(self.pyramid, index, there, FACE_SIDE, FACE_SIDE, 1 / FACE_SIDE)
        return _standardised(pixels.flatten(1).cpu().numpy())


def thumbnail_of(frame: Any) -> np.ndarray:
    """An (H, W) frame at the size of its smallest level, flat, with unit length and no mean."""
    level = int(most_halvings(np.array([frame.shape]))[0])
    step, (height, width) = 1 << max(level - SAMPLED_LEVELS, 0), (side >> level for side in frame.shape)
    samples = frame[step // 2 : height << level : step, step // 2 : width << level : step]
    samples = samples.cpu().numpy() if isinstance(samples, Tensor) else samples
    return _standardised(cv2.resize(samples, (width, height), interpolation=cv2.INTER_AREA).ravel())


def compare(
    before: FrameSignature,
    old_transforms: np.ndarray,
    now: FrameSignature,
    transforms: np.ndarray,
    last_likeness: float,
) -> tuple[float, np.ndarray]:
    """How alike two frames are, and (N,) whether each pair of transforms shows the same face in the same scene."""
    likeness = float(before.thumbnail @ now.thumbnail)
    if not CUT <= likeness < CHANGED or not len(transforms):
        return likeness, np.full(len(transforms), likeness >= CHANGED)
    changes = (1 - likeness) * (1 - (before.faces(old_transforms) * now.faces(transforms)).sum(1))
    return likeness, changes < (SUDDEN_CUT if 1 - likeness > SUDDEN * (1 - last_likeness) else ANY_CUT)
