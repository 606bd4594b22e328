"""Checking boxes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

# float32 resolves whole pixels up to about here.
MAX_COORDINATE = 1e7
# Detectors that give fractions of a picture let a box hang this far over its edge.
OVERHANG = 0.5


def as_boxes(boxes: Any, name: str, scored: bool = False) -> Any:
    """(n, 4) float32, from an (n, 4), (4,) or empty array, tensor or list. If `scored`, it may have a fifth column.

    Only tensors stay tensors, since NumPy checks a few numbers several times faster.
    """
    if isinstance(boxes, Tensor):
        boxes = boxes.detach().float()
    else:
        try:
            boxes = np.array(boxes, dtype=np.float32)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be an (n, 4) array of x1, y1, x2, y2: {error}") from error
    rows = boxes if boxes.ndim != 1 else boxes[None] if boxes.shape[0] else boxes.reshape(0, 4)
    if rows.ndim != 2 or rows.shape[1] not in (4, 4 + scored):
        columns = "x1, y1, x2, y2" + ", or (n, 5) with scores" * scored
        raise ValueError(f"{name} must be an (n, 4) array of {columns}, got shape {tuple(boxes.shape)}")
    return rows


def check_boxes[Array: (Tensor, np.ndarray)](
    boxes: Array, name_row: Callable[[int], str] = "boxes[{}]".format
) -> Array:
    """Return (N, 4) boxes as they are, or raise for the first that is not a real box."""
    finite: Any = (abs(boxes) < MAX_COORDINATE).all(1)
    valid: Any = finite & (boxes[:, 2:] > boxes[:, :2]).all(1)
    if not valid.all():
        row = int((~valid).nonzero()[0][0])
        cause = "is inverted or empty: x2 must exceed x1, and y2 y1"
        if not finite[row]:
            cause = f"holds NaN, infinity or a number beyond {MAX_COORDINATE:,.0f}"
        raise ValueError(f"{name_row(row)} {cause}; got {boxes[row].tolist()}")
    return boxes


def is_in_pixels(box: np.ndarray, size: tuple[int, int]) -> bool:
    """Whether this one box is enough to pass `check_in_pixels`."""
    x1, y1, x2, y2 = box.tolist()
    return x1 < size[0] and y1 < size[1] and min(x2, y2) > 1 + OVERHANG


def check_in_pixels(boxes: np.ndarray, sizes: np.ndarray, name: str) -> None:
    """Raise if all (N, 4) boxes look like fractions of their pictures' (N, 2) sizes, or all lie outside them."""
    fractions = (abs(boxes - 0.5) <= 0.5 + OVERHANG).all(1) & (sizes.min(1) > 2)
    outside = ((boxes[:, :2] >= sizes) | (boxes[:, 2:] <= -1)).any(1)
    if (fractions | outside).all():
        example = "such as {} in {} x {} pixels".format(boxes[0].astype(float).round(3).tolist(), *sizes[0])
        if fractions[0]:
            raise ValueError(
                f"{name}: every box looks like fractions from 0 to 1, {example}; multiply by the width and height"
            )
        raise ValueError(
            f"{name}: every box lies outside its picture, {example}; are they of a larger copy, or are x and y swapped?"
        )
