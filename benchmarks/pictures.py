"""Pictures that need no data folder: a public-domain portrait, moved about."""

import cv2
import numpy as np
import torch
from matplotlib.cbook import get_sample_data

from ftalign import Faces
from ftalign.io.images import read_grey


def photos(count: int) -> np.ndarray:
    """(count, 480, 640) uint8, each with one face at its own place, size and roll."""
    portrait, random = read_grey(get_sample_data("grace_hopper.jpg", asfileobj=False)).numpy(), np.random.default_rng(0)
    moves = (
        cv2.getRotationMatrix2D((260, 240), random.uniform(-10, 10), random.uniform(0.7, 1.2))
        + random.uniform(0, 80) * np.eye(2, 3, 2)
        for _ in range(count)
    )
    return np.stack([cv2.warpAffine(portrait, move, (640, 480), borderMode=cv2.BORDER_REPLICATE) for move in moves])


def spread(first: Faces, second: Faces) -> float:
    """In pixels: 99% of the first call's faces have a twin in the second whose points are all this close."""
    first, second = first.to("cpu"), second.to("cpu")
    apart = torch.cdist(first.points.flatten(1), second.points.flatten(1), torch.inf)
    apart[first.image_index[:, None] != second.image_index] = 1e6
    return float(apart.amin(1).quantile(0.99, interpolation="nearest"))
