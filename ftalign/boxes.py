"""The boxes that callers bring, in all their forms."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from ftalign.faces import Faces
from ftalign.kernels.transfer import upload
from ftalign.shapes import similarity

# float32 resolves whole pixels up to about here.
MAX_COORDINATE = 1e7

Array = TypeVar("Array", Tensor, np.ndarray)


def as_boxes(boxes: Any, name: str) -> Any:
    """(n, 4) float32, from an (n, 4), (4,) or empty array, tensor or list.

    Only tensors stay tensors, since NumPy checks a few numbers several times faster.
    """
    if isinstance(boxes, Tensor):
        boxes = boxes.detach().float()
    else:
        try:
            boxes = np.array(boxes, dtype=np.float32)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be an (n, 4) array of x1, y1, x2, y2: {error}") from error
    if boxes.shape in ((0,), (4,)):
        boxes = boxes.reshape(boxes.shape[0] // 4, 4)
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise ValueError(f"{name} must be an (n, 4) array of x1, y1, x2, y2, got shape {tuple(boxes.shape)}")
    return boxes


def check_boxes(boxes: Array, name_row: Callable[[int], str] = "boxes[{}]".format) -> Array:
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


class Seeds(NamedTuple):
    """Where faces are sought: `image_index` (N,), `boxes` (N, 4), `scores` (N,), and `angles` (N,) or NaN.

    No side of a box is longer than `largest` pixels.
    """

    image_index: Tensor
    boxes: Tensor
    scores: Tensor
    angles: Tensor
    largest: float = MAX_COORDINATE

    def frames(self) -> Tensor:
        """(N, 2, 3) starting poses, upright where the roll is unknown."""
        return similarity.from_boxes(self.boxes, self.angles)

    def within(self, first: int, count: int) -> "tuple[Tensor, Seeds]":
        """The rows that lie in `count` pictures from `first`, and their seeds as if those were the only pictures."""
        rows = ((self.image_index >= first) & (self.image_index < first + count)).nonzero()[:, 0]
        index, boxes, scores, angles = (column.index_select(0, rows) for column in self[:4])
        return rows, Seeds(index - first, boxes, scores, angles, self.largest)


def join_seeds(per_image: Sequence[Seeds]) -> Seeds:
    """The seeds of single pictures, as those of one batch."""
    numbered = [seeds._replace(image_index=seeds.image_index + image) for image, seeds in enumerate(per_image)]
    *columns, largest = zip(*numbered, strict=True)
    index, boxes, scores, angles = map(torch.cat, columns)
    return Seeds(index, boxes, scores, angles, max(largest))


def read_seeds(boxes: Any, image_index: Any, num_images: int, device: torch.device) -> Seeds:
    """Any form of a call's `boxes` argument, checked, flat, and in the caller's order."""
    if isinstance(boxes, Seeds):
        return boxes
    if isinstance(boxes, Faces):
        if image_index is not None or boxes.num_images != num_images:
            raise ValueError(
                f"Faces given as boxes must come from the same {num_images} images, with no image_index; "
                f"they come from {boxes.num_images}"
            )
        faces = boxes.to(device)
        return Seeds(faces.image_index, check_boxes(faces.boxes), faces.scores, faces.angles)
    if image_index is None:
        index, flat = _flatten(boxes, num_images)
        check_boxes(flat, lambda row: f"box {row - int((index < index[row]).sum())} of image {int(index[row])}")
    else:
        flat = check_boxes(as_boxes(boxes, "boxes"))
        index = _check_index(image_index, len(flat), num_images)
    scores, angles = (upload(np.full(len(flat), value, np.float32), device) for value in (1, np.nan))
    # Asking a tensor might mean waiting for a card.
    largest = MAX_COORDINATE if isinstance(flat, Tensor) else float((flat[:, 2:] - flat[:, :2]).max(initial=0))
    return Seeds(upload(index, device), upload(flat, device), scores, angles, largest)


def _flatten(boxes: Any, num_images: int) -> tuple[Any, Any]:
    if not isinstance(boxes, Tensor | np.ndarray | Sequence):
        raise ValueError(f"boxes must be an (n, 4) array for each image, or Faces, got {type(boxes).__name__}")
    # One box has four entries, so a single entry can only be the one picture's array.
    if num_images == 1 and len(boxes) != 1:
        boxes = [boxes]
    elif num_images > 1 and getattr(boxes, "ndim", None) == 2:
        raise ValueError(f"a flat array of boxes for {num_images} images needs image_index=, to say whose they are")
    if len(boxes) != num_images:
        raise ValueError(f"boxes must have one (n, 4) array for each of {num_images} images, got {len(boxes)}")
    arrays = [as_boxes(array, f"boxes[{image}]") for image, array in enumerate(boxes)]
    index = np.arange(num_images).repeat([array.shape[0] for array in arrays])
    filled = [array for array in arrays if array.shape[0]] or [as_boxes([], "boxes")]
    if device := next((array.device for array in filled if isinstance(array, Tensor)), None):
        return index, torch.cat([upload(array, device) for array in filled])
    return index, np.concatenate(filled)


def _check_index(image_index: Any, count: int, num_images: int) -> Tensor:
    index = image_index if isinstance(image_index, Tensor) else torch.from_numpy(np.array(image_index))
    if index.shape != (count,):
        raise ValueError(f"image_index must have one entry for each of {count} boxes, got shape {tuple(index.shape)}")
    whole = index.long()
    if ((whole != index) | (whole < 0) | (whole >= num_images)).any():
        raise ValueError(
            f"image_index must hold whole numbers from 0 to {num_images - 1}, "
            f"got values from {index.min().item()} to {index.max().item()}"
        )
    return whole
