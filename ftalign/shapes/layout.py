"""What the points of a shape are called, and how they relate."""

import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from ftalign.kernels.primitives import integers

KNOWN_LAYOUTS = Path(__file__).parent / "layouts"
# Of its share of the mean shape's size: a face's eye distance falls below this once it has turned by about 35 degrees.
FORESHORTENED = 0.85


@dataclass(frozen=True, repr=False)
class Layout:
    """The points of a shape. Everything but `names` refers to points by index.

    `mirror_pairs` swap places in a mirrored picture; without them nothing is mirrored in training.
    `normaliser` is the two points whose distance normalises errors, or None for the centroid size.
    `contours` are the lines to draw; a closed one repeats its first point. `parts` names groups of points.
    `five_points` are the groups whose means face crops align: eyes, nose tip and mouth corners, left first on screen.
    `curves` are runs of semilandmarks, which a TPS file keeps apart from the landmarks.
    `optional` points may be absent, like a tongue: label files mark them missing where a model does not see them.
    """

    names: Sequence[str]
    mirror_pairs: Sequence[Sequence[int]] = ()
    normaliser: Sequence[int] | None = None
    contours: Sequence[Sequence[int]] = ()
    parts: Mapping[str, Sequence[int]] | None = None
    five_points: Sequence[Sequence[int]] = ()
    curves: Sequence[Sequence[int]] = ()
    optional: Sequence[int] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(map(str, self.names)))
        for field in ("mirror_pairs", "contours", "five_points", "curves"):
            object.__setattr__(self, field, tuple(self.indices(field, row) for row in getattr(self, field)))
        object.__setattr__(self, "optional", self.indices("optional", self.optional))
        if self.normaliser is not None:
            object.__setattr__(self, "normaliser", self.indices("normaliser", self.normaliser))
            if len(self.normaliser) != 2 or len(set(self.normaliser)) != 2:
                raise ValueError(f"normaliser must be two different points, got {self.normaliser}")
        if self.parts is not None:
            object.__setattr__(self, "parts", {k: self.indices("parts", v) for k, v in self.parts.items()})
        if len(self.five_points) not in (0, 5) or not all(self.five_points):
            raise ValueError(f"five_points must be five groups of points, got {self.five_points}")
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise ValueError(f"names must differ, got {repeated[0]!r} more than once")
        if len({point for pair in self.mirror_pairs for point in pair}) != 2 * len(self.mirror_pairs) or any(
            len(pair) != 2 for pair in self.mirror_pairs
        ):
            raise ValueError(f"mirror_pairs must be pairs that share no point, got {self.mirror_pairs}")

    def indices(self, field: str, values: Sequence[int]) -> tuple[int, ...]:
        """`values`, checked to be points of this layout."""
        if any(value not in range(len(self)) for value in values):
            raise ValueError(f"{field} must hold point indices from 0 to {len(self) - 1}, got {list(values)}")
        return tuple(map(int, values))

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Layout({len(self)} points)"

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """Read a TOML file whose keys are the constructor's arguments."""
        try:
            return cls(**tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
        except (TypeError, ValueError, AttributeError, RecursionError) as error:
            raise ValueError(f"{path}: not a layout: {error}") from error

    @classmethod
    def numbered(cls, count: int) -> Self:
        return cls([str(index) for index in range(count)])

    def mirror_order(self) -> list[int]:
        """For each point of a mirrored shape, the original point that it comes from."""
        order = list(range(len(self)))
        for left, right in self.mirror_pairs:
            order[left], order[right] = right, left
        return order

    def mirrored(self, shapes: Tensor) -> Tensor:
        """(..., K, 2) shapes reflected about x = 0, with the points of each pair swapped."""
        x, y = shapes.index_select(-2, integers(tuple(self.mirror_order()), shapes.device)).unbind(-1)
        return torch.stack([-x, y], -1)

    def five_point_means(self, shapes: Tensor) -> Tensor:
        """(..., K, 2) shapes to (..., 5, 2)."""
        return torch.stack([shapes[..., list(group), :].mean(-2) for group in self.five_points], -2)

    def normalising_distance(self, points: Tensor) -> Tensor:
        """(N, K, 2) shapes to the (N,) lengths that their errors are divided by."""
        if self.normaliser is None:
            return centroid_size(points)
        first, second = self.normaliser
        return torch.linalg.vector_norm(points[:, first] - points[:, second], dim=1)

    def tolerance_length(self, points: Tensor, mean: Tensor) -> Tensor:
        """As `normalising_distance`, but it stays large where that is foreshortened beside the (K, 2) `mean`'s."""
        usual = self.normalising_distance(mean[None]) / centroid_size(mean[None])
        return self.normalising_distance(points).maximum(FORESHORTENED * usual * centroid_size(points))

    def normaliser_name(self) -> str:
        if self.normaliser is None:
            return "the centroid size"
        return "the distance from {} to {}".format(*(self.names[point] for point in self.normaliser))

    def select(self, indices: Sequence[int]) -> Self:
        """The layout of some points. A relation is kept only if all of its points are."""
        new = {old: position for position, old in enumerate(self.indices("indices", indices))}

        def kept(groups: Sequence[Sequence[int]]) -> list[list[int]]:
            return [[new[point] for point in group] for group in groups if set(group) <= new.keys()]

        # A point that lost its partner would be labelled on the wrong side of a mirrored picture.
        symmetric = all((left in new) == (right in new) for left, right in self.mirror_pairs)
        normaliser = kept([self.normaliser] if self.normaliser else [])
        parts = {name: found[0] for name, part in (self.parts or {}).items() if (found := kept([part]))}
        return type(self)(
            [self.names[index] for index in indices],
            kept(self.mirror_pairs) if symmetric else (),
            normaliser[0] if normaliser else None,
            kept(self.contours),
            parts or None,
            five if len(five := kept(self.five_points)) == 5 else (),
            [run for curve in self.curves if (run := [new[point] for point in curve if point in new])],
            [new[point] for point in self.optional if point in new],
        )


def centroid_size(points: Tensor) -> Tensor:
    """(N,) of (N, K, 2) shapes."""
    return torch.linalg.vector_norm(points - points.mean(1, keepdim=True), dim=(1, 2))


def known_layouts() -> list[Layout]:
    return [Layout.read(path) for path in sorted(KNOWN_LAYOUTS.glob("*.toml"))]
