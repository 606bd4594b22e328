"""The boxes that callers bring, in all their forms."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ftalign.backend.transfer import upload
from ftalign.faces import Faces
from ftalign.shapes.boxes import MAX_COORDINATE, as_boxes, check_boxes, check_in_pixels


class InitialBoxes(NamedTuple):
    """Where faces are sought: `image_index` (N,), `boxes` (N, 4), `scores` (N,), and `angles` (N,) or NaN.

    `on_host` holds the first two again, if the caller gave plain numbers.
    """

    image_index: Tensor
    boxes: Tensor
    scores: Tensor
    angles: Tensor
    on_host: tuple[np.ndarray, np.ndarray] | None = None
    largest: float = MAX_COORDINATE
    """No side of a box is longer."""

    @classmethod
    def join(cls, per_image: Sequence[InitialBoxes]) -> Self:
        """The boxes of single pictures, as those of one batch."""
        columns = ((one.image_index + image, one.boxes, one.scores, one.angles) for image, one in enumerate(per_image))
        index, boxes, scores, angles = map(torch.cat, zip(*columns, strict=True))
        on_host = per_image[0].on_host if len(per_image) == 1 else None
        return cls(index, boxes, scores, angles, on_host, max(one.largest for one in per_image))

    def within(self, first: int, count: int) -> tuple[Tensor, InitialBoxes]:
        """The rows that lie in `count` pictures from `first`, and their boxes as if those were the only pictures."""
        rows = rows_within(self.image_index, first, count)
        index, boxes, scores, angles = (column.index_select(0, rows) for column in self[:4])
        return rows, InitialBoxes(index - first, boxes, scores, angles, None, self.largest)

    def check_against(self, sizes: Sequence[tuple[int, int]], name: str = "boxes") -> None:
        """Raise if no box can be meant as pixels of its picture, given each picture's width and height."""
        if self.on_host is not None and len(self.on_host[0]):
            index, boxes = self.on_host
            check_in_pixels(boxes, np.array(sizes)[index], name)


def rows_within(image_index: Tensor, first: int, count: int) -> Tensor:
    return ((image_index >= first) & (image_index < first + count)).nonzero()[:, 0]


def read_boxes(boxes: Any, image_index: Any, num_images: int, device: torch.device) -> InitialBoxes:
    """Any form of a call's `boxes` argument, checked, flat, and in the caller's order."""
    if isinstance(boxes, Faces):
        if image_index is not None or boxes.num_images != num_images:
            raise ValueError(
                f"Faces given as boxes must come from the same {num_images} images, with no image_index; "
                f"they come from {boxes.num_images}"
            )
        faces = boxes.to(device)
        return InitialBoxes(faces.image_index, check_boxes(faces.boxes), faces.scores, faces.angles)
    if image_index is None:
        index, flat = _flatten(boxes, num_images)
        check_boxes(flat, lambda row: f"box {row - int((index < index[row]).sum())} of image {int(index[row])}")
    else:
        flat = check_boxes(_on_host(as_boxes(boxes, "boxes")))
        index = _check_index(image_index, len(flat), num_images)
    columns = index, flat, np.ones(len(flat), np.float32), np.full(len(flat), np.nan, np.float32)
    image_index, boxes, scores, angles = (upload(column, device) for column in columns)
    return InitialBoxes(
        image_index, boxes, scores, angles, (index, flat), float((flat[:, 2:] - flat[:, :2]).max(initial=0))
    )


def _on_host(values: Any) -> np.ndarray:
    """A copy. Checking values on a GPU would mean waiting for it just the same."""
    return values.cpu().numpy().copy() if isinstance(values, Tensor) else np.array(values)


def _flatten(boxes: Any, num_images: int) -> tuple[np.ndarray, np.ndarray]:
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
        return index, _on_host(torch.cat([upload(array, device) for array in filled]))
    return index, np.concatenate(filled)


def _check_index(image_index: Any, count: int, num_images: int) -> np.ndarray:
    index = _on_host(image_index)
    if index.shape != (count,):
        raise ValueError(f"image_index must have one entry for each of {count} boxes, got shape {tuple(index.shape)}")
    with np.errstate(invalid="ignore"):
        whole = index.astype(np.int64)
    if ((whole != index) | (whole < 0) | (whole >= num_images)).any():
        raise ValueError(
            f"image_index must hold whole numbers from 0 to {num_images - 1}, "
            f"got values from {index.min().item()} to {index.max().item()}"
        )
    return whole
