"""Pictures that need no data folder: a public-domain portrait, moved about."""

import cv2
import numpy as np
import torch
from matplotlib.cbook import get_sample_data

from ftalign import Dataset, Faces, load
from ftalign.io.images import read_grey
from ftalign.shapes import similarity


def _moved(count: int, strain: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The portrait, (count, 2, 3) moves, and the (count, 480, 640) pictures that they make of it."""
    portrait, random = read_grey(get_sample_data("grace_hopper.jpg", asfileobj=False)).numpy(), np.random.default_rng(0)
    turns = (cv2.getRotationMatrix2D((260, 240), *random.uniform((-10, 0.7), (10, 1.2))) for _ in range(count))
    moves = np.array([turn + random.uniform(0, 80) * np.eye(2, 3, 2) for turn in turns])
    moves[..., :2] += random.normal(0, strain, (count, 2, 2))
    moved = [cv2.warpAffine(portrait, move, (640, 480), borderMode=cv2.BORDER_REPLICATE) for move in moves]
    return portrait, moves, np.stack(moved)


def photos(count: int) -> np.ndarray:
    """(count, 480, 640) uint8, each with one face at its own place, size and roll."""
    return _moved(count, 0)[2]


def labelled_portraits(count: int) -> Dataset:
    """Stretched photos whose 68 points are model-labelled, on the portrait itself."""
    portrait, moves, pictures = _moved(count, 0.04)
    face = load(device="cpu")(portrait)
    return Dataset(list(pictures), similarity.apply(torch.tensor(moves).float(), face.points[0]), layout=face.layout)


def spread(first: Faces, second: Faces) -> float:
    """In pixels: 99% of the first call's faces have a twin in the second whose points are all this close."""
    first, second = first.to("cpu"), second.to("cpu")
    apart = torch.cdist(first.points.flatten(1), second.points.flatten(1), torch.inf)
    apart[first.image_index[:, None] != second.image_index] = 1e6
    return float(apart.amin(1).quantile(0.99, interpolation="nearest"))
