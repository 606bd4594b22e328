"""Telling a cut from movement, by how thumbnails of the frame and of each face change."""

from typing import NamedTuple, Self

import numpy as np

from ftalign.backend.transfer import upload
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.warp import warp

FACE_SIDE = 16
# A frame that correlates with the one before by less than the first has changed much, and by the second, wholly.
CHANGED, CUT = 0.95, 0.3
# Movement changes the frame and leaves the aligned face alike; a passing hand does the reverse. A cut changes both,
# so it is judged by the product. The first limit is for a change that is `SUDDEN` times the one before.
SUDDEN_CUT, ANY_CUT, SUDDEN = 0.02, 0.06, 3


def _standardised(rows: np.ndarray) -> np.ndarray:
    rows = rows - rows.mean(-1, keepdims=True, dtype=np.float32)
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-3)


class FrameSignature(NamedTuple):
    """A frame, and its smallest level with unit length and no mean."""

    pyramid: Pyramid
    thumbnail: np.ndarray

    @classmethod
    def of(cls, pyramid: Pyramid) -> Self:
        offset, stride, width, height, _ = pyramid.host_table[0, -1].tolist()
        rows = pyramid.pixels[offset : offset + stride * height].cpu().numpy().reshape(height, stride)
        return cls(pyramid, _standardised(rows[:, :width].ravel()))

    def faces(self, transforms: np.ndarray) -> np.ndarray:
        """(N, FACE_SIDE ** 2) thumbnails of (N, 2, 3) boxes."""
        index, there = (
            upload(column, self.pyramid.device) for column in (np.zeros(len(transforms), np.int64), transforms)
        )
        pixels = warp(self.pyramid, index, there, FACE_SIDE, FACE_SIDE, 1 / FACE_SIDE)
        return _standardised(pixels.flatten(1).cpu().numpy())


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
