"""What every landmark model returns, and the frames that it works in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ftalign.kernels.chunks import map_chunks, rows_per_chunk
from ftalign.kernels.orientation import octant_channels, octant_mixing, root
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.warp import warp
from ftalign.models.module import BufferModule
from ftalign.shapes import similarity


class Fit(NamedTuple):
    """`shapes` (N, K, 2) lie in the frames `poses` (N, 2, 3), where a face's box is the unit square.

    The last step read `maps` and moved the points by `step` (N, K, 2). `descriptors`, each (N, P, D), are the
    evidence on which the fit can be judged.
    """

    poses: Tensor
    shapes: Tensor
    maps: Tensor
    descriptors: tuple[Tensor, ...]
    step: Tensor

    def points(self) -> Tensor:
        """(N, K, 2) in the pictures."""
        return similarity.apply(self.poses, self.shapes)


@dataclass(eq=False, repr=False)
class ShapeModel(BufferModule):
    """`mean` (K, 2) is the mean shape in a box's frame."""

    mean: Tensor

    def __post_init__(self) -> None:
        self.fitter = similarity.fitter(self.mean)

    def resolutions(self) -> list[float]:
        """The width in pixels of a box in each view."""
        raise NotImplementedError

    def frames_of(self, shapes: Tensor) -> Tensor:
        """The (N, 2, 3) frames in which (N, K, 2) shapes are most like the mean."""
        return similarity.fit_with(self.fitter, shapes)

    def recentre(self, poses: Tensor, shapes: Tensor) -> tuple[Tensor, Tensor]:
        """Move the frames onto the shapes, leaving the points where they are in the pictures."""
        correction = self.frames_of(shapes)
        return similarity.compose(poses, correction), similarity.apply(similarity.invert(correction), shapes)


def histograms(
    pyramid: Pyramid,
    image_index: Tensor,
    poses: Tensor,
    width: float,
    pixels: int,
    pool: Callable[[Tensor], Tensor],
) -> Tensor:
    """What `pool` makes of squares `width` wide about the origins of (N, 2, 3) frames.

    It is given (n, `pixels` + 2, `pixels` + 2) patches from 0 to 255, a cacheful at a time.
    """
    size = pixels + 2

    def channels(index: Tensor, frames: Tensor) -> Tensor:
        return pool(warp(pyramid, index, frames, size, size, width / pixels))

    # A multiple of a CPU's vector length, since the patches lie innermost.
    return map_chunks(channels, 16 * rows_per_chunk(poses.device, 16 * size * size), image_index, poses)


@dataclass(eq=False, repr=False)
class Octants(BufferModule):
    """Eight orientation channels in cells of `cell` pixels."""

    cell: int
    mixing: Tensor

    @classmethod
    def of(cls, cell: int, device: torch.device) -> Self:
        return cls(cell, octant_mixing(device))

    def forward(self, patches: Tensor) -> Tensor:
        """(N, H + 2, W + 2) grey values to (N, OCTANTS, H / cell, W / cell)."""
        # Square roots even out shadow and light.
        return octant_channels(root(patches), self.cell, self.mixing)
