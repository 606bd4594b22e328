"""The boxes that callers bring, in all their forms."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.transfer import upload
from ftalign.faces import Faces
from ftalign.shapes.boxes import MAX_COORDINATE, as_boxes, check_boxes, check_in_pixels

# dlib's scores pass 1. A fifth column beyond this holds something else, such as the y2 of torchvision's regions.
LARGEST_SCORE = 10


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

    def take(self, rows: Tensor) -> InitialBoxes:
        index, boxes, scores, angles = (column.index_select(0, rows) for column in self[:4])
        return InitialBoxes(index, boxes, scores, angles, None, self.largest)

    def within(self, first: int, count: int) -> tuple[Tensor, InitialBoxes]:
        """The rows that lie in `count` pictures from `first`, and their boxes as if those were the only pictures."""
        taken = self.take(rows := rows_within(self.image_index, first, count))
        return rows, taken._replace(image_index=taken.image_index - first)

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
        index, rows = _flatten(boxes, num_images)
        flat, given = _checked(rows, lambda row: f"box {row - (index < index[row]).sum()} of image {index[row]}")
    else:
        flat, given = _checked(_on_host(_as_rows(boxes, "boxes")), "boxes[{}]".format)
        index = _check_index(image_index, len(flat), num_images)
    columns = index, flat, given, np.full(len(flat), np.nan, np.float32)
    image_index, boxes, scores, angles = (upload(column, device) for column in columns)
    return InitialBoxes(
        image_index, boxes, scores, angles, (index, flat), float((flat[:, 2:] - flat[:, :2]).max(initial=0))
    )


def _on_host(values: Any) -> np.ndarray:
    """A copy. Checking values on a GPU would mean waiting for it just the same."""
    return values.cpu().numpy().copy() if isinstance(values, Tensor) else np.array(values)


def _checked(rows: np.ndarray, name_row: Callable[[int], str]) -> tuple[np.ndarray, np.ndarray]:
    """(N, 4) or (N, 5) rows, as their boxes and their scores."""
    if rows.shape[1] == 4:
        return check_boxes(rows, name_row), np.ones(len(rows), np.float32)
    if not (plausible := abs(rows[:, 4]) <= LARGEST_SCORE).all():
        row = int(plausible.argmin())
        raise ValueError(
            f"{name_row(row)} must end in a score, such as 0.9, got {rows[row].tolist()}; "
            "divide percentages by 100, and pass a column of pictures as image_index="
        )
    return check_boxes(rows[:, :4].copy(), name_row), rows[:, 4].copy()


def _is_rectangle(box: Any) -> bool:
    """Whether this is dlib's, from either of its detectors."""
    return callable(getattr(getattr(box, "rect", box), "left", None))


def _as_rows(boxes: Any, name: str) -> Any:
    """One picture's boxes, as (n, 4) or (n, 5)."""
    if not isinstance(boxes, np.ndarray | Tensor):
        boxes = [] if boxes is None else [boxes] if _is_rectangle(boxes) else boxes
        if isinstance(boxes, Iterable) and (rows := list(boxes)) and all(map(_is_rectangle, rows)):
            sides = (getattr(box, "rect", box) for box in rows)
            boxes = [
                (at.left(), at.top(), at.right(), at.bottom(), getattr(box, "confidence", 1))
                for at, box in zip(sides, rows, strict=True)
            ]
    return as_boxes(boxes, name, scored=True)


def _flatten(boxes: Any, num_images: int) -> tuple[np.ndarray, np.ndarray]:
    boxes = [boxes] if _is_rectangle(boxes) else boxes
    # dlib's lists are no `Sequence`.
    if isinstance(boxes, Mapping) or not (isinstance(boxes, Sized) and hasattr(boxes, "__getitem__")):
        raise ValueError(f"boxes must be an (n, 4) array for each image, or Faces, got {type(boxes).__name__}")
    entries: Any = boxes
    # One box has four or five entries, so a single entry can only be the one picture's array.
    if num_images == 1 and len(entries) != 1:
        entries = [entries]
    elif num_images > 1 and getattr(entries, "ndim", None) == 2:
        raise ValueError(f"a flat array of boxes for {num_images} images needs image_index=, to say whose they are")
    if len(entries) != num_images:
        raise ValueError(f"boxes must have one (n, 4) array for each of {num_images} images, got {len(entries)}")
    if getattr(entries, "ndim", None) == 3 and num_images:
        rows = _on_host(as_boxes(entries.reshape(num_images * entries.shape[1], entries.shape[2]), "boxes", True))
        return np.arange(num_images).repeat(entries.shape[1]), rows
    arrays = [_as_rows(array, f"boxes[{image}]") for image, array in enumerate(entries)]
    index = np.arange(num_images).repeat([array.shape[0] for array in arrays])
    filled = [array for array in arrays if array.shape[0]] or [as_boxes([], "boxes")]
    if len({array.shape[1] for array in filled}) > 1:
        filled = [F.pad(torch.as_tensor(array), (0, 5 - array.shape[1]), value=1) for array in filled]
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
