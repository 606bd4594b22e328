"""Parts of pictures, as whole x1, y1, x2, y2 with the ends excluded, that halve as their pictures do."""

import numpy as np


def aligned_regions(least: np.ndarray, most: np.ndarray, levels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(N, 4) parts of pictures of (N, 2) `sizes`, for samples from (N, 2) `least` to `most`, down to (N,) `levels`.

    Each starts on a pixel of its level, and holds at least the nearest one.
    """
    unit = 1 << levels[:, None]
    starts = np.minimum(np.maximum(least - unit, 0), (sizes & -unit) - unit).astype(np.int64) & -unit
    ends = np.minimum(np.maximum(most + 3 * unit, unit), sizes + unit).astype(np.int64) & -unit
    return np.concatenate([starts, np.minimum(ends, sizes)], 1)


def joined_regions(
    regions: np.ndarray, levels: np.ndarray, image_index: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `count` pictures, what holds all its (N, 4) `regions` and (N, 2) finest and coarsest `levels`.

    A picture without any gets its first pixel.
    """
    if len(image_index) == count == 1:
        return regions, levels
    signs, unused = np.array([1, 1, -1, -1, 1, -1]), np.bincount(image_index, minlength=count) == 0
    bounds = np.full((count, 6), np.iinfo(np.int64).max)
    np.minimum.at(bounds, image_index, np.concatenate([regions, levels], 1) * signs)
    bounds *= signs
    bounds[unused] = 0, 0, 1, 1, 0, 0
    bounds[:, :2] &= -1 << bounds[:, 5:]
    return bounds[:, :4], bounds[:, 4:]
