"""Filters that steady what is still and let go of what moves."""

import numpy as np
import torch

from ftalign.shapes import rotation
from ftalign.tracking.tracks import as_complex

# The share of a new measurement that a still point takes.
GAIN_AT_REST = 0.12
# Speeds at which half of the smoothing is gone. A whole face's, in box widths a frame, and a head's, in degrees.
FACE_SPEED, TURN_SPEED = 0.006, 1.5
# One point's: this share of the way to its nearest neighbour, within these box widths.
NEIGHBOUR_SHARE, POINT_SPEEDS = 0.12, (0.007, 0.025)


def point_speeds(mean_shape: np.ndarray) -> np.ndarray:
    """(K,) for a (K, 2) shape. Points lie close where small moves matter, as on lids, which a blink barely moves."""
    apart = np.abs(as_complex(mean_shape[:, None] - mean_shape))
    np.fill_diagonal(apart, np.inf)
    return (NEIGHBOUR_SHARE * apart.min(1)).clip(*POINT_SPEEDS)


def smoothed(
    before: np.ndarray, measured: np.ndarray, sizes: np.ndarray, speeds: np.ndarray, strength: float
) -> np.ndarray:
    """The next (N, K, 2) points of faces that are (N,) pixels wide, given the `point_speeds`.

    Noise moves points independently and cancels in their mean, so a face that moves as a whole is let go early.
    """
    if not strength:
        return measured
    moves, centred = measured - before, as_complex(before - before.mean(1, keepdims=True))
    relative = as_complex(moves) / (strength * sizes[:, None] + 1e-9)
    # Turning and zooming leave the mean where it is.
    spin = (centred.conj() * relative).mean(1) / (centred.std(1) + 1e-9)
    face = (np.abs(relative.mean(1)) ** 2 + np.abs(spin) ** 2) / FACE_SPEED**2
    return before + moves * _gain(face[:, None] + np.abs(relative / speeds) ** 2)[..., None]


def smoothed_poses(before: np.ndarray, measured: np.ndarray, strength: float) -> np.ndarray:
    """The next (N, 3) head poses, or (N, 0) for none. Rotations are averaged, since pitch and roll trade off."""
    if not strength or not measured.size:
        return measured
    old, new = rotation.from_angles(torch.from_numpy(np.stack([before, measured]))).numpy()
    # Rotations that are a small angle apart differ by root 2 times that angle.
    squares = np.square(np.rad2deg(new - old) / (strength * TURN_SPEED)).sum((1, 2)) / 2
    return rotation.to_angles(torch.from_numpy(old + (new - old) * _gain(squares)[:, None, None])).numpy()


def _gain(squared_speeds: np.ndarray) -> np.ndarray:
    return (1 - (1 - GAIN_AT_REST) / (1 + squared_speeds**2)).astype(np.float32)
