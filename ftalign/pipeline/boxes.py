"""The boxes that callers bring, in all their forms."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.chunks import take_rows
from ftalign.backend.transfer import upload
from ftalign.faces import Faces
from ftalign.shapes.boxes import as_boxes, check_boxes, check_in_pixels, is_in_pixels

# dlib's scores pass 1. A fifth column beyond this holds something else, such as the y2 of torchvision's regions.
LARGEST_SCORE = 10


class InitialBoxes(NamedTuple):
    """Where fits begin, on a device: `image_index` (N,), `boxes` (N, 4), `scores` (N,), and `angles` (N,) or NaN."""

    image_index: Tensor
    boxes: Tensor
    scores: Tensor
    angles: Tensor


class GivenBoxes(NamedTuple):
    """A caller's, on the host and sorted by their (N,) pictures. `rows` (N, 6) hold a box, a score and an angle.

    `order` (N,) puts them back in the caller's order, if that differs. `detected` ones came as `Faces`.
    """

    image_index: np.ndarray
    rows: np.ndarray
    order: np.ndarray | None = None
    detected: bool = False

    @classmethod
    def join(cls, per_image: Sequence[GivenBoxes]) -> Self:
        """The boxes of single pictures, as those of one batch."""
        rows = [one.rows for one in per_image]
        return cls(np.arange(len(rows)).repeat(list(map(len, rows))), np.concatenate(rows))

    def within(self, first: int, count: int) -> GivenBoxes:
        """Those of `count` pictures from `first`, as if those were the only pictures."""
        start, end = self.image_index.searchsorted((first, first + count))
        return GivenBoxes(self.image_index[start:end] - first, self.rows[start:end])

    def to(self, device: torch.device) -> InitialBoxes:
        columns = self.image_index, self.rows[:, :4], self.rows[:, 4], self.rows[:, 5]
        return InitialBoxes(*(upload(column.copy(), device) for column in columns))

    def check_against(self, sizes: Sequence[tuple[int, int]], name: str = "boxes") -> None:
        """Raise if no box can be meant as pixels of its picture, given each picture's width and height."""
        # The first box nearly always settles it.
        if len(self.rows) and not self.detected and not is_in_pixels(self.rows[0, :4], sizes[self.image_index[0]]):
            check_in_pixels(self.rows[:, :4], np.array(sizes)[self.image_index], name)


def read_boxes(boxes: Any, image_index: Any, num_images: int, device: torch.device) -> InitialBoxes:
    """The `given_boxes` on a device, in the caller's order."""
    given = given_boxes(boxes, image_index, num_images)
    return given.to(device) if given.order is None else take_rows(given.to(device), upload(given.order, device))


def given_boxes(boxes: Any, image_index: Any, num_images: int) -> GivenBoxes:
    """Any form of a call's `boxes` argument, checked and copied."""
    if detected := isinstance(boxes, Faces):
        if image_index is not None or boxes.num_images != num_images:
            raise ValueError(
                f"Faces given as boxes must come from the same {num_images} images, with no image_index; "
                f"they come from {boxes.num_images}"
            )
        columns = boxes.boxes, boxes.scores, boxes.angles, boxes.image_index
        table = _on_host(torch.column_stack([torch.as_tensor(column).double() for column in columns]))
        index, rows = table[:, 6].astype(np.int64), table[:, :6].astype(np.float32)
        check_boxes(rows[:, :4])
    elif image_index is None:
        index, flat = _flatten(boxes, num_images)
        rows = _checked(flat, lambda row: f"box {row - (index < index[row]).sum()} of image {index[row]}")
        return GivenBoxes(index, rows)
    else:
        rows = _checked(_on_host(_as_rows(boxes, "boxes")), "boxes[{}]".format)
        index = check_index(image_index, len(rows), num_images, "boxes")
    if (index[1:] >= index[:-1]).all():
        return GivenBoxes(index, rows, None, detected)
    by_picture = index.argsort(stable=True)
    return GivenBoxes(index[by_picture], rows[by_picture], by_picture.argsort(), detected)


def _on_host(values: Any) -> np.ndarray:
    """Checking values on a GPU would mean waiting for it just the same."""
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else np.array(values)


def _checked(given: np.ndarray, name_row: Callable[[int], str]) -> np.ndarray:
    """(N, 4) boxes, or (N, 5) with scores, as the rows of `GivenBoxes`."""
    if given.shape[1] == 5 and not (plausible := abs(given[:, 4]) <= LARGEST_SCORE).all():
        row = int(plausible.argmin())
        raise ValueError(
            f"{name_row(row)} must end in a score, such as 0.9, got {given[row].tolist()}; "
            "divide percentages by 100, and pass a column of pictures as image_index="
        )
    check_boxes(given[:, :4], name_row)
    rows = np.empty((len(given), 6), np.float32)
    rows[:, 4:], rows[:, : given.shape[1]] = (1, np.nan), given
    return rows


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


def check_index(image_index: Any, count: int, num_images: int, things: str) -> np.ndarray:
    index = _on_host(image_index)
    if index.shape != (count,):
        raise ValueError(
            f"image_index must have one entry for each of {count} {things}, got shape {tuple(index.shape)}"
        )
    with np.errstate(invalid="ignore"):
        whole = index.astype(np.int64)
    if ((whole != index) | (whole < 0) | (whole >= num_images)).any():
        raise ValueError(
            f"image_index must hold whole numbers from 0 to {num_images - 1}, "
            f"got values from {index.min().item()} to {index.max().item()}"
        )
    return whole
