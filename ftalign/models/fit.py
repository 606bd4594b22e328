"""What every landmark model returns, and the frames that it works in."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from ftalign.models.module import BufferModule
from ftalign.shapes import similarity


class Fit(NamedTuple):
    """`shapes` (N, K, 2) lie under `transforms` (N, 2, 3), where a face's box is the unit square.

    The last step read `maps` and moved the points by `step` (N, K, 2). `descriptors`, each (N, P, D), are the
    evidence on which the fit can be judged.
    """

    transforms: Tensor
    shapes: Tensor
    maps: Tensor
    descriptors: tuple[Tensor, ...]
    step: Tensor

    def points(self) -> Tensor:
        """(N, K, 2) in the pictures."""
        return similarity.apply(self.transforms, self.shapes)


class Found(NamedTuple):
    """Rough fits: (N,) pictures, (N, 2, 3) `boxes`, and (N, K, 2) `shapes` under `transforms`, if there are any yet."""

    image_index: Tensor
    boxes: Tensor
    transforms: Tensor
    shapes: Tensor | None


@dataclass(eq=False, repr=False)
class ShapeModel(BufferModule):
    """`mean` (K, 2) is the mean shape in a box's frame."""

    mean: Tensor

    def __post_init__(self) -> None:
        self.fitter = similarity.fitter(self.mean)

    def resolutions(self) -> list[float]:
        """The width in pixels of a box in each view."""
        raise NotImplementedError

    def transforms_of(self, shapes: Tensor) -> Tensor:
        """The (N, 2, 3) transforms in which (N, K, 2) shapes are most like the mean."""
        return similarity.fit_with(self.fitter, shapes)

    def recentre(self, transforms: Tensor, shapes: Tensor) -> tuple[Tensor, Tensor]:
        """Move the frames onto the shapes, leaving the points where they are in the pictures."""
        correction = self.transforms_of(shapes)
        return similarity.compose(transforms, correction), similarity.apply(similarity.invert(correction), shapes)
