"""Pictures with labelled points."""

from collections.abc import Hashable, Sequence
from os import PathLike, fspath
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ftalign.boxes import as_boxes, check_boxes
from ftalign.io.images import Picture, read_grey
from ftalign.shapes import similarity
from ftalign.shapes.distribution import mean_shape
from ftalign.shapes.layout import Layout, known_layouts


class Dataset:
    """N labelled objects, each with a picture; a picture with several objects is listed once for each.

    `points` is (N, K, 2) and `boxes` (N, 4) or None. Objects with equal `groups` values, such as a subject's
    name, are never split between training and validation; by default those of one file form a group.
    """

    def __init__(
        self,
        images: Sequence[Picture],
        points: Any,
        boxes: Any = None,
        layout: Layout | None = None,
        groups: Sequence[Hashable] | None = None,
    ) -> None:
        self.images = list(images)
        self.points = torch.as_tensor(points if isinstance(points, Tensor) else np.array(points)).float().cpu()
        if self.points.ndim != 3 or self.points.shape[2] != 2:
            raise ValueError(f"points must be (N, K, 2), got shape {tuple(self.points.shape)}")
        self.boxes = None if boxes is None else check_boxes(as_boxes(boxes, "boxes").cpu())
        self.layout = layout if layout is not None else _recognise(self.points)
        if groups is None:
            groups = [self.name(index) for index in range(len(self.images))]
        self.groups = groups.tolist() if isinstance(groups, Tensor | np.ndarray) else list(groups)
        for name, column in (("images", self.images), ("boxes", self.boxes), ("groups", self.groups)):
            if column is not None and len(column) != len(self):
                raise ValueError(f"{name} must have one entry for each of {len(self)} shapes, got {len(column)}")
        if len(self.layout) != self.points.shape[1]:
            raise ValueError(f"layout has {len(self.layout)} points, but the shapes have {self.points.shape[1]}")

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        return f"Dataset({len(self)} shapes of {len(self.layout)} points)"

    def __getitem__(self, indices: Any) -> Self:
        """The objects chosen by an index, slice, mask or list of indices."""
        chosen = np.arange(len(self))[indices.cpu().numpy() if isinstance(indices, Tensor) else indices]
        rows = np.atleast_1d(chosen).tolist()
        return type(self)(
            [self.images[row] for row in rows],
            self.points[rows],
            None if self.boxes is None else self.boxes[rows],
            self.layout,
            [self.groups[row] for row in rows],
        )

    def select_points(self, indices: Sequence[int]) -> Self:
        """The same objects with only these points, in this order."""
        layout = self.layout.select(indices)
        return type(self)(self.images, self.points[:, list(indices)], self.boxes, layout, self.groups)

    def name(self, index: int) -> str:
        image = self.images[index]
        return fspath(image) if isinstance(image, str | PathLike) else f"images[{index}]"

    def read_picture(self, index: int) -> Tensor:
        """An object's picture as (H, W) uint8."""
        return read_grey(self.images[index], self.name(index))

    def check_complete(self) -> None:
        """Raise unless there are shapes, and each has all of its points and some size."""
        if not len(self):
            raise ValueError("the data holds no shapes")
        for usable, cause in (
            (self.points.isfinite().all(2).all(1), "missing or infinite points"),
            (self.layout.normalising_distance(self.points) > 0, "a normalising distance of zero"),
        ):
            if rows := (~usable).nonzero()[:, 0].tolist():
                names = ", ".join(self.name(row) for row in rows[:5])
                raise ValueError(f"{len(rows)} shapes have {cause}, starting with {names}; leave them out")

    def folds(self, count: int, seed: int) -> Tensor:
        """(N,) fold of each object, from 0 to `count` - 1, with whole groups dealt out at random."""
        numbers = {group: number for number, group in enumerate(dict.fromkeys(self.groups))}
        order = torch.randperm(len(numbers), generator=torch.Generator().manual_seed(seed))
        return order[[numbers[group] for group in self.groups]] % count

    def start_boxes(self) -> Tensor:
        """(N, 4): the given boxes, or else the bounding boxes of the points."""
        return similarity.bounding_boxes(self.points) if self.boxes is None else self.boxes


def _recognise(points: Tensor) -> Layout:
    """A known layout if it has as many points and its mirror pairs fit the shapes, else plain numbers."""
    complete = points[points.isfinite().all(2).all(1)]
    for layout in known_layouts():
        if len(layout) == points.shape[1] and len(complete):
            mean = mean_shape(complete)
            mirrored = mean[layout.mirror_order()] * torch.tensor([-1.0, 1.0])
            misfit = similarity.apply(similarity.fit(mirrored, mean), mirrored) - mean
            if misfit.norm() < 0.4 * (mean - mean.mean(0)).norm():
                return layout
    return Layout.numbered(points.shape[1])
