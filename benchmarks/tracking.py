"""Videos with known points, made by moving still photos."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

NOISE = 4
# The reach of the sine waves in x and y (pixels), roll (degrees) and zoom, and their periods in frames.
AMPLITUDES, PERIODS = np.array([30, 30, 15, 0.1]), (30, 75)


def still_frames(picture: np.ndarray, count: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    for _ in range(count):
        yield (
            (picture + NOISE * random.standard_normal(picture.shape, np.float32)).round().clip(0, 255).astype(np.uint8)
        )


def moving_frames(
    picture: np.ndarray, points: np.ndarray, count: int, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """640 x 480 frames, and where the picture's (K, 2) points lie in each."""
    periods, phases, centre = random.uniform(*PERIODS, 4), random.uniform(0, 2 * np.pi, 4), points.mean(0)
    for frame in range(count):
        x, y, roll, zoom = AMPLITUDES * np.sin(2 * np.pi * frame / periods + phases)
        move = cv2.getRotationMatrix2D(centre.tolist(), roll, 1 + zoom)
        move[:, 2] += (320 + x, 240 + y) - centre
        moved = cv2.warpAffine(picture, move, (640, 480), borderMode=cv2.BORDER_REPLICATE)
        yield next(still_frames(moved, 1, random)), points @ move[:, :2].T + move[:, 2]


def jitter(points: Sequence[np.ndarray]) -> float:
    """The mean movement in pixels from one frame's (K, 2) points to the next's."""
    return float(np.linalg.norm(np.diff(points, axis=0), axis=2).mean())
