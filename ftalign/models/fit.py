"""What every landmark model returns, and the frames that it works in."""

from typing import NamedTuple

from torch import Tensor

from ftalign.kernels.chunks import map_chunks, rows_per_chunk
from ftalign.kernels.orientation import orientation_channels, root_
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.warp import warp
from ftalign.shapes import similarity
from ftalign.shapes.distribution import normalise

# Sizes the chunks of faces that go through a whole model together: 256 on a CPU.
FACE_ELEMENTS = 1024


class Fit(NamedTuple):
    """`shapes` (N, K, 2) lie in the frames `poses` (N, 2, 3), where a face's box is the unit square.

    The last step read `descriptors` (N, C, P) from `maps`, and moved the points by `step` (N, K, 2).
    """

    poses: Tensor
    shapes: Tensor
    maps: Tensor
    descriptors: Tensor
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
    cells: int,
    cell: int,
    bins: int,
    root: bool = True,
) -> Tensor:
    """(N, bins, cells, cells) orientation channels of squares `width` wide about the origins of (N, 2, 3) frames.

    A cell is `cell` pixels wide. With `root`, square roots of the grey values even out shadow and light.
    """
    size = cells * cell + 2

    def channels(index: Tensor, transforms: Tensor) -> Tensor:
        patches = warp(pyramid, index, transforms, size, size)
        return orientation_channels(root_(patches) if root else patches.div_(16), bins, cell)

    transforms = similarity.scaled(poses, width / (cells * cell))
    return map_chunks(channels, rows_per_chunk(poses.device, size * size), image_index, transforms)
