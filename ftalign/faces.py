"""The result of every call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ftalign.shapes.layout import Layout

COLUMNS = ("points", "boxes", "scores", "quality", "confidence", "angles", "image_index")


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

    @property
    def num_images(self) -> int:
        return len(self.image_sizes)

    def __len__(self) -> int:
        return len(self.boxes)

    def __repr__(self) -> str:
        return f"Faces({len(self)} in {self.num_images} images, {self.points.shape[1]} points each)"

    def _repr_html_(self) -> str:
        from ftalign.display.notebook import faces_html

        return faces_html(self)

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
        return self._map(lambda column: column[rows])

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def to(self, device: torch.device | str) -> Self:
        """The same faces as tensors on `device`."""
        mean = None if self.mean_shape is None else self.mean_shape.to(device)
        return self._map(lambda column: torch.as_tensor(column, device=device), mean_shape=mean)

    def numpy(self) -> Self:
        """The same faces with NumPy arrays in place of tensors."""
        return self.to("cpu")._map(Tensor.numpy)

    def per_image(self) -> list[Self]:
        """One `Faces` for each picture, empty ones included, each as if its picture had come alone."""
        index = torch.as_tensor(self.image_index, device="cpu")
        ends = index.bincount(minlength=self.num_images).cumsum(0).tolist()
        ordered = self[index.argsort(stable=True)]
        ordered = replace(ordered, image_index=ordered.image_index * 0)
        return [
            ordered._map(itemgetter(slice(start, end)), image_sizes=(size,))
            for start, end, size in zip([0, *ends], ends, self.image_sizes, strict=False)
        ]

    def _map(self, function: Callable[[Any], Any], **changes: Any) -> Self:
        names = COLUMNS if self.track_id is None else (*COLUMNS, "track_id")
        return replace(self, **{name: function(getattr(self, name)) for name in names}, **changes)
