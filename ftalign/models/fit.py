"""What every landmark model returns, and the frames that it works in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ftalign.kernels.chunks import map_chunks, rows_per_chunk
from ftalign.kernels.orientation import octant_channels, octant_mixing, root_
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.warp import warp
from ftalign.models.module import BufferModule
from ftalign.shapes import similarity
from ftalign.shapes.distribution import normalise

# Sizes the chunks of faces that go through a whole model together: 256 on a CPU.
FACE_ELEMENTS = 1024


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


def recentre(poses: Tensor, shapes: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    """Move the frames onto the shapes, leaving the points where they are in the pictures."""
    correction, shapes = normalise(shapes, mean)
    return similarity.compose(poses, correction), shapes


def histograms(
    pyramid: Pyramid,
    image_index: Tensor,
    poses: Tensor,
    width: float,
    pixels: int,
    pool: Callable[[Tensor], Tensor],
) -> Tensor:
    """What `pool` makes of squares `width` wide about the origins of (N, 2, 3) frames.

    It is given (n, `pixels` + 2, `pixels` + 2) patches from 0 to 255, a cacheful at a time, and may overwrite them.
    """
    size = pixels + 2

    def channels(index: Tensor, transforms: Tensor) -> Tensor:
        return pool(warp(pyramid, index, transforms, size, size))

    transforms = similarity.scaled(poses, width / pixels)
    # A multiple of a CPU's vector length, since the patches lie innermost.
    return map_chunks(channels, 16 * rows_per_chunk(poses.device, 16 * size * size), image_index, transforms)


@dataclass(eq=False, repr=False)
class Octants(BufferModule):
    """Eight orientation channels in cells of `cell` pixels."""

    cell: int
    mixing: Tensor

    @classmethod
    def of(cls, cell: int, device: torch.device) -> Self:
        return cls(cell, octant_mixing(device))

    def forward(self, patches: Tensor) -> Tensor:
        """(N, H + 2, W + 2) grey values, which are overwritten, to (N, OCTANTS, H / cell, W / cell)."""
        # Square roots even out shadow and light.
        return octant_channels(root_(patches), self.cell, self.mixing)
