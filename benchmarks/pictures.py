"""Pictures that need no data folder: a public-domain portrait, moved about."""

import cv2
import numpy as np
import torch
from matplotlib.cbook import get_sample_data

from ftalign import Dataset, Faces, load
from ftalign.io.images import read_grey
from ftalign.shapes import similarity


def _moved(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The portrait, (count, 2, 3) moves, and the (count, 480, 640) pictures that they make of it."""
    portrait, random = read_grey(get_sample_data("grace_hopper.jpg", asfileobj=False)).numpy(), np.random.default_rng(0)
    turns = (cv2.getRotationMatrix2D((260, 240), *random.uniform((-10, 0.7), (10, 1.2))) for _ in range(count))
    moves = np.array([turn + random.uniform(0, 80) * np.eye(2, 3, 2) for turn in turns])
    moved = [cv2.warpAffine(portrait, move, (640, 480), borderMode=cv2.BORDER_REPLICATE) for move in moves]
    return portrait, moves, np.stack(moved)


def photos(count: int) -> np.ndarray:
    """(count, 480, 640) uint8, each with one face at its own place, size and roll."""
    return _moved(count)[2]


def labelled_portraits(count: int) -> Dataset:
    """Rippled photos, so that shapes differ. Their 68 points are model-labelled, on the portrait itself."""
    portrait, moves, pictures = _moved(count)
    face, random = load(device="cpu")(portrait), np.random.default_rng(1)
    shapes = similarity.apply(torch.tensor(moves).float(), face.points[0]).numpy()
    x, y = np.meshgrid(np.arange(640, dtype=np.float32), np.arange(480, dtype=np.float32))
    for picture, shape in zip(pictures, shapes, strict=True):
        shifts = 6 * np.sin(y[:, 0] / random.uniform(12, 40) + random.uniform(0, 7))
        picture[:] = cv2.remap(picture, x - shifts[:, None], y, cv2.INTER_LINEAR)
        shape[:, 0] += np.interp(shape[:, 1], y[:, 0], shifts)
    return Dataset(list(pictures), shapes, layout=face.layout)


def spread(first: Faces, second: Faces) -> float:
    """In pixels: 99% of the first call's faces have a twin in the second whose points are all this close."""
    first, second = first.to("cpu"), second.to("cpu")
    apart = torch.cdist(first.points.flatten(1), second.points.flatten(1), torch.inf)
    apart[first.image_index[:, None] != second.image_index] = 1e6
    return float(apart.amin(1).quantile(0.99, interpolation="nearest"))
