"""The result of every call."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ftalign.display.markup import facts, first_rows
from ftalign.shapes.layout import Layout

ROWS_SHOWN = 12


class FaceColumns(NamedTuple):
    """The fields of `Faces` that a model gives for each face."""

    points: Tensor
    boxes: Tensor
    scores: Tensor
    quality: Tensor
    confidence: Tensor
    angles: Tensor
    image_index: Tensor
    visibility: Tensor | None = None
    head_pose: Tensor | None = None

    @classmethod
    def none(cls, points: int, device: torch.device, visibility: bool = False, head_pose: bool = False) -> Self:
        def empty(*shape: int) -> Tensor:
            return torch.zeros(0, *shape, dtype=torch.float32, device=device)

        always = empty(points, 2), empty(4), empty(), empty(), empty(points), empty(), empty().long()
        return cls(*always, empty(points) if visibility else None, empty(3) if head_pose else None)


@dataclass(frozen=True, eq=False, repr=False)
class Faces:
    """N faces from one or many pictures, as parallel tensors. After `detect`, K is 0 and `quality` is NaN."""

    points: Tensor
    """(N, K, 2) x and y in pixels."""
    boxes: Tensor
    """(N, 4) x1, y1, x2, y2."""
    scores: Tensor
    """(N,) the probability that this is a face."""
    quality: Tensor
    """(N,) the probability that the mean error is within the fit tolerance."""
    confidence: Tensor
    """(N, K) the probability that each point is within the point tolerance."""
    angles: Tensor
    """(N,) roll in degrees, anticlockwise on screen."""
    image_index: Tensor
    """(N,) the picture that each face is in."""
    layout: Layout
    image_sizes: tuple[tuple[int, int], ...]
    """The upright width and height of every picture, with faces or not."""
    mean_shape: Tensor | None = None
    """(K, 2) the model's, which crops of other layouts are aligned to."""
    track_id: Tensor | None = None
    """(N,) from a `Tracker`."""
    visibility: Tensor | None = None
    """(N, K) the probability that each point is in view, if the model has learned that."""
    head_pose: Tensor | None = None
    """(N, 3) pitch, yaw and roll in degrees: up, to the picture's left, and clockwise. If the model has learned it."""

    @classmethod
    def cat(cls, parts: Iterable[Self]) -> Self:
        """The results of several calls as those of one, on the first's device: each one's pictures follow the last's.

        >>> ftalign.Faces.cat([aligner(portrait), aligner(portrait)]).image_index.tolist()
        [0, 1]
        """
        parts = list(parts)
        if not parts:
            raise ValueError("Faces.cat needs at least one Faces")
        first = parts[0]
        if len({(part.layout.names, part.points.shape[1], *part._columns()) for part in parts}) > 1:
            raise ValueError("Faces.cat needs faces with the same points and fields, as from one model and one method")
        starts = accumulate((part.num_images for part in parts), initial=0)
        moved = (part.to(first.boxes.device) for part in parts)
        parts = [
            replace(part, image_index=part.image_index + start) for part, start in zip(moved, starts, strict=False)
        ]
        columns: dict[str, Any] = {
            name: torch.cat([getattr(part, name) for part in parts]) for name in first._columns()
        }
        joined = replace(parts[0], **columns, image_sizes=tuple(size for part in parts for size in part.image_sizes))
        return joined.numpy() if isinstance(first.boxes, np.ndarray) else joined

    @property
    def num_images(self) -> int:
        return len(self.image_sizes)

    def __len__(self) -> int:
        return len(self.boxes)

    def __repr__(self) -> str:
        return f"Faces({len(self)} in {self.num_images} images, {self.points.shape[1]} points each)"

    def _repr_html_(self) -> str:
        shown = self[:ROWS_SHOWN].numpy()
        columns = {
            "image": shown.image_index.tolist(),
            **({} if shown.track_id is None else {"track": shown.track_id.tolist()}),
            "box": [", ".join(f"{side:.0f}" for side in box) for box in shown.boxes],
            "score": [f"{score:.2f}" for score in shown.scores],
            "quality": [f"{quality:.2f}" for quality in shown.quality],
            "roll": [f"{angle:.0f}°" for angle in shown.angles],
            **({} if shown.head_pose is None else {"yaw": [f"{yaw:.0f}°" for yaw in shown.head_pose[:, 1]]}),
            "unsure points": (shown.confidence < 0.5).sum(1).tolist(),
        }
        return facts(repr(self), {}) + first_rows(list(columns), list(zip(*columns.values(), strict=True)), len(self))

    def __getitem__(self, index: Any) -> Self:
        """The faces chosen by an index, slice, mask or list of indices."""
        if isinstance(index, tuple):
            raise IndexError("Faces takes one index; for coordinates, index faces.points")
        rows: Any = torch.arange(len(self), device=self.boxes.device)
        if isinstance(self.boxes, np.ndarray):
            rows, index = rows.numpy(), index.cpu().numpy() if isinstance(index, Tensor) else index
        elif isinstance(index, slice):  # torch has no negative steps.
            index = list(range(len(self))[index])
        rows = rows[index].reshape(-1)
        return self.mapped(lambda column: column[rows])

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def to(self, device: torch.device | str) -> Self:
        """The same faces as tensors on `device`."""
        mean = None if self.mean_shape is None else self.mean_shape.to(device)
        return self.mapped(lambda column: torch.as_tensor(column, device=device), mean_shape=mean)

    def numpy(self) -> Self:
        """The same faces with NumPy arrays in place of tensors."""
        return self.to("cpu").mapped(Tensor.numpy)

    def per_image(self) -> list[Self]:
        """One `Faces` for each picture, empty ones included, each as if its picture had come alone."""
        index = torch.as_tensor(self.image_index, device="cpu")
        ends = index.bincount(minlength=self.num_images).cumsum(0).tolist()
        ordered = self[index.argsort(stable=True)]
        ordered = replace(ordered, image_index=ordered.image_index * 0)
        return [
            ordered.mapped(itemgetter(slice(start, end)), image_sizes=(size,))
            for start, end, size in zip([0, *ends], ends, self.image_sizes, strict=False)
        ]

    def mapped(self, function: Callable[[Any], Any], **changes: Any) -> Self:
        """With `function` applied to every field that has a row for each face, and other fields changed."""
        return replace(self, **{name: function(getattr(self, name)) for name in self._columns()}, **changes)

    def _columns(self) -> list[str]:
        return [name for name in (*FaceColumns._fields, "track_id") if getattr(self, name) is not None]
