"""Telling a cut from movement, by how thumbnails of the frame and of each face change."""

import numpy as np
import torch
from torch import Tensor

from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.warp import warp
from ftalign.shapes import similarity

SIDE = 16
# A frame that correlates with the one before by less than the first has changed much, and by the second, wholly.
CHANGED, CUT = 0.95, 0.3
# A face is aligned before it is compared, so movement alone leaves it far more alike than this.
OTHER_FACE = 0.85


def thumbnails(pyramid: Pyramid, poses: Tensor) -> np.ndarray:
    """(1 + N, SIDE * SIDE) of unit length and no mean: the one picture, and the (N, 2, 3) boxes in it."""
    width, height = pyramid.host_table[0, 0, 2:4].tolist()
    frame = poses.new_tensor([[[width, 0, (width - 1) / 2], [0, height, (height - 1) / 2]]])
    transforms = similarity.scaled(torch.cat([frame, poses]), 1 / SIDE)
    pixels = warp(pyramid, transforms.new_zeros(len(transforms), dtype=torch.long), transforms, SIDE, SIDE)
    values = pixels.cpu().numpy().reshape(len(transforms), -1)
    values = values - values.mean(1, keepdims=True)
    return values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-3)


def survives(frame_likeness: float, face_likeness: np.ndarray) -> np.ndarray:
    """(N,): whether each track is still of the same face in the same scene."""
    return (frame_likeness >= CHANGED) | ((frame_likeness >= CUT) & (face_likeness >= OTHER_FACE))
