"""A filter that steadies still points and lets moving ones go."""

import numpy as np

from ftalign.tracking.tracks import as_complex

# The share of a new measurement that a still point takes.
GAIN_AT_REST = 0.12
# In box widths a frame: the speeds of a whole face and of one point at which half of the smoothing is gone.
FACE_SPEED, POINT_SPEED = 0.006, 0.025


def smoothed(before: np.ndarray, measured: np.ndarray, sizes: np.ndarray, strength: float) -> np.ndarray:
    """The next (N, K, 2) points of faces that are (N,) pixels wide.

    Noise moves points independently and cancels in their mean, so a face that moves as a whole is let go early.
    """
    if not strength:
        return measured
    moves, centred = measured - before, as_complex(before - before.mean(1, keepdims=True))
    relative = as_complex(moves) / (strength * sizes[:, None] + 1e-9)
    # Turning and zooming leave the mean where it is.
    spin = (centred.conj() * relative).mean(1) / (centred.std(1) + 1e-9)
    face = (np.abs(relative.mean(1)) ** 2 + np.abs(spin) ** 2) / FACE_SPEED**2
    speed = face[:, None] + np.abs(relative / POINT_SPEED) ** 2
    return before + moves * (1 - (1 - GAIN_AT_REST) / (1 + speed**2))[..., None].astype(np.float32)
