"""Pictures with labelled points."""

from collections.abc import Hashable, Sequence
from copy import copy
from functools import cached_property
from math import prod
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ftalign.display.markup import facts, thumbnail
from ftalign.io.images import Picture, listed, picture_size, read_grey
from ftalign.io.picture_files import Fetched
from ftalign.shapes import rotation, similarity
from ftalign.shapes.boxes import OVERHANG, as_boxes, check_boxes, check_in_pixels
from ftalign.shapes.distribution import complete_shapes, in_usual_places, mean_shape
from ftalign.shapes.layout import Layout, known_layouts

PICTURES_SHOWN = 3
THINNEST_BOX = 0.25
SHAPES_TO_RECOGNISE = 200
PIXELS_KEPT = 1_000_000_000


class Dataset:
    """N labelled objects, each with a picture; a picture with several objects is listed once for each.

    `points` is (N, K, 2), with NaN for missing ones, and `boxes` (N, 4) or None. Objects with equal `groups` values,
    such as a subject's name, are never split between training and validation; by default those of one picture form
    a group. `ids` name the objects, and `scales` are real units a pixel, NaN where unknown. `visibility` (N, K)
    flags a point as in view (2), covered (1) or out of sight (0), and `head_poses` is (N, 3) as `Faces.head_pose`.
    Both may hold NaN for unknown.
    """

    def __init__(
        self,
        images: Sequence[Picture],
        points: Any,
        boxes: Any = None,
        layout: Layout | None = None,
        groups: Sequence[Hashable] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        scales: Any = None,
        visibility: Any = None,
        head_poses: Any = None,
    ) -> None:
        self.images = listed(images)
        self.points = _floats(points)
        if self.points.ndim != 3 or self.points.shape[2] != 2:
            raise ValueError(f"points must be (N, K, 2), got shape {tuple(self.points.shape)}")
        self.points = self.points.masked_fill(self.points.isnan().any(2, keepdim=True), torch.nan)
        self.boxes = None if boxes is None else check_boxes(torch.as_tensor(as_boxes(boxes, "boxes"), device="cpu"))
        self.layout = layout if layout is not None else recognise_layout(self.points)
        if groups is None:
            groups = self.picture_index().tolist()
        self.groups = groups.tolist() if isinstance(groups, Tensor | np.ndarray) else list(groups)
        self.ids = [None] * len(self) if ids is None else list(ids)
        self.scales = torch.full((len(self),), torch.nan) if scales is None else _floats(scales).reshape(-1)
        # How training sees the pictures, and the (N, 2, 3) transforms from which calls will start, if those are known.
        self.flipped, self._one_way = torch.zeros(len(self), dtype=torch.bool), False
        self.grey_weights: tuple[float, float, float] | None = None
        self.usual_starts: Tensor | None = None
        self._decoded: list[Tensor] | None = None
        self.visibility = _column("visibility", visibility, *self.points.shape[:2])
        self.head_poses = _column("head_poses", head_poses, len(self), 3)
        if self.visibility is not None and not set(self.visibility.nan_to_num(0).unique().tolist()) <= {0, 1, 2}:
            raise ValueError("visibility must hold flags: 2 for in view, 1 for covered, 0 for out of sight, or NaN")
        if np.asarray(visibility.cpu() if isinstance(visibility, Tensor) else visibility).dtype == bool:
            raise ValueError("visibility must hold flags, of which only 2 is in view; multiply booleans by 2")
        for name in ("images", "boxes", "groups", "ids", "scales"):
            if (column := getattr(self, name)) is not None and len(column) != len(self):
                raise ValueError(f"{name} must have one entry for each of {len(self)} shapes, got {len(column)}")
        if len(self.layout) != self.points.shape[1]:
            raise ValueError(f"layout has {len(self.layout)} points, but the shapes have {self.points.shape[1]}")

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        return f"Dataset({len(self)} shapes of {len(self.layout)} points)"

    def _repr_html_(self) -> str:
        lines = {
            "pictures": str(len(self.picture_index().unique())),
            "groups": str(len(set(self.groups))),
            "missing points": str(int((~self.known).sum())),
            "mirrored in training": "yes" if self.layout.mirror_pairs else "no, since the layout has no mirror pairs",
        }
        rows = self.known.any(1).nonzero()[:, 0].tolist()
        shown = rows[:: max(1, len(rows) // PICTURES_SHOWN)][:PICTURES_SHOWN]
        pictures = (thumbnail(self.images[row], Path(self.name(row)).name, self.points[row].numpy()) for row in shown)
        return facts(repr(self), lines) + "".join(pictures)

    def __getitem__(self, indices: Any) -> Self:
        """The objects chosen by an index, slice, mask or list of indices."""
        chosen = np.arange(len(self))[indices.cpu().numpy() if isinstance(indices, Tensor) else indices]
        rows = np.atleast_1d(chosen).tolist()
        subset = copy(self)
        for name, column in vars(self).items():
            if isinstance(column, list | Tensor):
                setattr(subset, name, column[rows] if isinstance(column, Tensor) else [column[row] for row in rows])
        return subset

    @classmethod
    def cat(cls, parts: Sequence[Dataset]) -> Self:
        """The objects of data sets with one layout. They keep their `groups`, so equal values join."""

        def lists(name: str) -> list[Any]:
            return [value for part in parts for value in getattr(part, name)]

        def tensors(name: str, width: int) -> Tensor | None:
            if all(getattr(part, name) is None for part in parts):
                return None
            unknown = (torch.full((len(part), width), torch.nan) for part in parts)
            return torch.cat(
                [nan if getattr(p, name) is None else getattr(p, name) for p, nan in zip(parts, unknown, strict=True)]
            )

        layout, boxes = parts[0].layout, None if any(part.boxes is None for part in parts) else tensors("boxes", 4)
        if any(part.layout.names != layout.names for part in parts):
            raise ValueError("data sets can only be joined if their points have the same names")
        points, scales = torch.cat([part.points for part in parts]), torch.cat([part.scales for part in parts])
        optional = {"visibility": tensors("visibility", len(layout)), "head_poses": tensors("head_poses", 3)}
        return cls(lists("images"), points, boxes, layout, lists("groups"), ids=lists("ids"), scales=scales, **optional)

    def select_points(self, indices: Sequence[int]) -> Self:
        """The same objects with only these points, in this order."""
        chosen = list(self.layout.indices("points", indices))
        changed = self.with_points(self.points[:, chosen], self.layout.select(indices))
        changed.visibility = None if self.visibility is None else self.visibility[:, chosen]
        return changed

    def with_points(self, points: Tensor, layout: Layout) -> Self:
        """The same objects with other (N, K, 2) points."""
        changed = copy(self)
        changed.points, changed.layout = points, layout
        vars(changed).pop("_estimates", None)
        return changed

    def mirrored(self, chosen: Tensor) -> Self:
        """With the (N,) `chosen` objects, and what `read_picture` gives for them, seen in a mirror."""
        order, last = self.layout.mirror_order(), torch.tensor(self.sizes)[:, :1] - 1.0
        points = self.layout.mirrored(self.points)
        points[..., 0] += last
        changed = self.with_points(torch.where(chosen[:, None, None], points, self.points), self.layout)
        changed.flipped, changed._one_way, rows = self.flipped ^ chosen, bool(chosen.any()), chosen[:, None]
        if self.boxes is not None:
            boxes = self.boxes.clone()
            boxes[:, ::2] = last - self.boxes[:, [2, 0]]
            changed.boxes = torch.where(rows, boxes, self.boxes)
        if self.visibility is not None:
            changed.visibility = torch.where(rows, self.visibility[:, order], self.visibility)
        if self.head_poses is not None:
            changed.head_poses = torch.where(rows, rotation.mirrored(self.head_poses), self.head_poses)
        return changed

    def in_memory(self, grey_weights: tuple[float, float, float] | None = None) -> Self:
        """Whose pictures are read with these `Model.grey_weights`, and only once if they are few."""
        changed = copy(self)
        changed.grey_weights, changed._decoded, index = grey_weights, None, self.picture_index().tolist()
        rows = dict(zip(index, range(len(self)), strict=True))
        if sum(prod(self.sizes[row]) for row in rows.values()) <= PIXELS_KEPT:
            pictures = {n: read_grey(self.images[row], self.name(row), weights=grey_weights) for n, row in rows.items()}
            changed._decoded = [pictures[number] for number in index]
        return changed

    def without_boxes(self) -> Self:
        changed = copy(self)
        changed.boxes = None
        return changed

    @property
    def known(self) -> Tensor:
        """(N, K): which points are not missing."""
        return ~self.points[..., 0].isnan()

    @property
    def can_be_mirrored(self) -> bool:
        """Whether a mirror image is another example. It is not once all objects have been made to face one way."""
        return bool(self.layout.mirror_pairs) and not self._one_way

    @property
    def in_view(self) -> Tensor:
        """(N, K): 1 for points in view, 0 for hidden or absent ones, and NaN where the labels do not say."""
        optional = torch.tensor([point in self.layout.optional for point in range(len(self.layout))])
        plain = torch.where(self.known, 1.0, torch.where(optional, 0.0, torch.nan))
        if self.visibility is None:
            return plain
        return torch.where(self.visibility.isnan(), plain, (self.visibility == 2).float())

    @property
    def completed(self) -> Tensor:
        """(N, K, 2) with missing points estimated. They place an object's frame, and are never scored."""
        return self._estimates if self.points.isnan().any() else self.points

    @cached_property
    def _estimates(self) -> Tensor:
        completed = complete_shapes(self.points)
        if not self.layout.optional:
            return completed
        cameras = torch.tensor(self.sizes).unique(dim=0, return_inverse=True)[1]
        return in_usual_places(completed, self.known, self.layout.optional, cameras)

    @cached_property
    def sizes(self) -> list[tuple[int, int]]:
        """The width and height of each object's picture."""
        return [picture_size(image, self.name(row)) for row, image in enumerate(self.images)]

    def picture_index(self) -> Tensor:
        """(N,) a number for each object's picture, counting from 0 in the order in which they first come."""
        numbers: dict[object, int] = {}
        keys = (fspath(image) if isinstance(image, str | PathLike) else id(image) for image in self.images)
        return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys], dtype=torch.long)

    def errors(self, points: Tensor) -> Tensor:
        """(N, K) distances from the labels to (N, K, 2) points, in percent of the normalising distance, or NaN."""
        return 100 * (points - self.points).norm(dim=2) / self.layout.normalising_distance(self.completed)[:, None]

    def name(self, index: int) -> str:
        image = self.images[index]
        if isinstance(image, Fetched):
            return image.name
        return fspath(image) if isinstance(image, str | PathLike) else f"images[{index}]"

    def read_picture(self, index: int) -> Tensor:
        """An object's picture as (H, W) uint8."""
        if self._decoded is None:
            picture = read_grey(self.images[index], self.name(index), weights=self.grey_weights)
        else:
            picture = self._decoded[index]
        return picture.flip(-1) if self.flipped[index] else picture

    def check_usable(self, every_point: bool = True) -> None:
        """Raise unless there are shapes, each with two points and some size, and `every_point` occurs."""
        if not len(self):
            raise ValueError("the data holds no shapes")
        if every_point and (absent := (~self.known.any(0)).nonzero()[:, 0].tolist()):
            raise ValueError(f"points {absent} are missing from every shape; select the others")
        if not (self.points - 0.5).abs().gt(0.5 + OVERHANG).any():
            raise ValueError("every point looks like fractions from 0 to 1; multiply by the pictures' width and height")
        if self.boxes is not None:
            check_in_pixels(self.boxes.numpy(), np.array(self.sizes), "boxes")
        self._refuse(self.points.isinf().any(2).any(1), "infinite points")
        self._refuse(self.known.sum(1) < 2, "fewer than two points")
        self._refuse(self.layout.normalising_distance(self.completed) <= 0, "a normalising distance of zero")

    def _refuse(self, bad: Tensor, cause: str) -> None:
        if rows := bad.nonzero()[:, 0].tolist():
            names = ", ".join(self.name(row) for row in rows[:5])
            raise ValueError(f"{len(rows)} shapes have {cause}, starting with {names}; leave them out")

    def folds(self, count: int, seed: int) -> Tensor:
        """(N,) fold of each object, from 0 to `count` - 1, with whole groups dealt out at random."""
        numbers = {group: number for number, group in enumerate(dict.fromkeys(self.groups))}
        order = torch.randperm(len(numbers), generator=torch.Generator().manual_seed(seed))
        return order[[numbers[group] for group in self.groups]] % count

    def start_boxes(self) -> Tensor:
        """(N, 4): the given boxes, or else the bounding boxes of the points."""
        if self.boxes is not None:
            return self.boxes
        boxes = similarity.bounding_boxes(self.completed)
        sides = boxes[:, 2:] - boxes[:, :2]
        # Points on a line would have a box of no area.
        growth = (THINNEST_BOX * sides.amax(1, keepdim=True) - sides).clamp_min(0) / 2
        return boxes + torch.cat([-growth, growth], 1)


def _floats(values: Any) -> Tensor:
    return (
        torch.as_tensor(values if isinstance(values, Tensor) else np.array(values, np.float32)).detach().float().cpu()
    )


def _column(name: str, values: Any, *shape: int) -> Tensor | None:
    if values is None:
        return None
    if (column := _floats(values)).shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, got {tuple(column.shape)}")
    if column.isinf().any():
        raise ValueError(f"{name} must not be infinite; use NaN for unknown")
    return column


def recognise_layout(points: Tensor) -> Layout:
    """A known layout if it has as many points and its mirror pairs fit the (N, K, 2) shapes, else plain numbers."""
    labelled = points[points.isfinite().all(2).sum(1) > points.shape[1] / 2][:SHAPES_TO_RECOGNISE]
    for layout in known_layouts():
        if len(layout) == points.shape[1] and len(labelled):
            mean = mean_shape(complete_shapes(labelled.masked_fill(labelled.isinf(), torch.nan)))
            mirrored = layout.mirrored(mean)
            misfit = similarity.apply(similarity.fit(mirrored, mean), mirrored) - mean
            if misfit.norm() < 0.4 * (mean - mean.mean(0)).norm():
                return layout
    return Layout.numbered(points.shape[1])
