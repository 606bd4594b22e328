"""Kazemi and Sullivan's part-based model. docs/parts.md maps its equations to these functions."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.chunks import map_chunks, rows_per_chunk
from ftalign.kernels.distance_transform import fit_tree
from ftalign.kernels.mahalanobis import mahalanobis_maps
from ftalign.kernels.orientation import orientation_channels, root
from ftalign.kernels.phog import dense_phog, phog
from ftalign.kernels.primitives import materialise, product
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.features import histograms
from ftalign.models.fit import Fit, ShapeModel
from ftalign.models.module import BufferModule
from ftalign.shapes import similarity


@dataclass(eq=False, repr=False)
class Patch(BufferModule):
    """A square `width` box widths wide, described by a PHOG of `levels` levels and `bins` bins.

    Its smallest regions are `steps` cells of `cell` pixels a side. `root` takes square roots of grey values and
    of histograms.
    """

    width: float
    levels: int
    bins: int
    steps: int
    cell: int
    root: bool

    @property
    def cells(self) -> int:
        return self.steps * 2**self.levels

    def channels(self, pixels: Tensor) -> Tensor:
        return orientation_channels(root(pixels) if self.root else pixels / 16, self.bins, self.cell)

    def forward(self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor, centres: Tensor) -> Tensor:
        """(N, P, D) descriptors of patches at (N, P, 2) centres in (N, 2, 3) transforms."""
        count, parts = centres.shape[:2]
        on_parts = similarity.moved_to(transforms, centres).flatten(0, 1)
        index = image_index[:, None].expand(-1, parts).flatten()

        def describe(pixels: Tensor) -> Tensor:
            return materialise(phog(self.channels(pixels), self.levels, self.root))

        return histograms(pyramid, index, on_parts, self.width, self.cells * self.cell, describe).view(count, parts, -1)


@dataclass(eq=False, repr=False)
class PartSearch(BufferModule):
    """Finds all parts among `windows` x `windows` positions, one cell of `patch` apart, about a box's centre.

    Descriptors are projected on `basis` (D, R). There `means` and `whitening` give the Gaussians of the P parts
    and, last, of the background, whose distance is subtracted with the weight `background`.
    The rest is as in `fit_tree`.
    """

    patch: Patch
    windows: int
    basis: Tensor
    means: Tensor
    whitening: Tensor
    background: float
    parents: tuple[int, ...]
    offsets: Tensor
    penalties: Tensor

    @property
    def stride(self) -> float:
        return self.patch.width / self.patch.cells

    def maps(self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor) -> Tensor:
        """(N, P, windows, windows) match costs."""
        patch = self.patch
        cells = self.windows + patch.cells - 1

        def distances(channels: Tensor) -> Tensor:
            features = dense_phog(channels, patch.levels, patch.steps, patch.root)
            # Multiplied with the faces innermost, as they lie in memory.
            projected = product(
                self.basis.T.contiguous().expand(self.windows**2, -1, -1), features.permute(1, 2, 3, 0).flatten(0, 1)
            )
            return mahalanobis_maps(
                projected.unflatten(0, features.shape[1:3]).permute(3, 0, 1, 2), self.means, self.whitening
            )

        channels = histograms(pyramid, image_index, transforms, cells * self.stride, cells * patch.cell, patch.channels)
        maps = map_chunks(distances, rows_per_chunk(transforms.device, self.windows**2 * 16), channels)
        return maps[:, :-1] - self.background * maps[:, -1:]

    def centres(self, maps: Tensor) -> Tensor:
        """The (N, P, 2) best positions of the parts, in the box's frame."""
        rows = rows_per_chunk(maps.device, self.windows**2 * 8)
        cells = map_chunks(lambda chunk: fit_tree(chunk, self.parents, self.offsets, self.penalties), rows, maps)
        return (cells.to(maps.dtype) - (self.windows - 1) / 2) * self.stride


@dataclass(eq=False, repr=False)
class PartRegression(BufferModule):
    """One linear map for each part: `weights` (P, D, 2L) and `bias` (P, 2L), for parts padded to L points.

    Before it, `smoothing` (2K, 2K) and `smoothing_bias` (2K,) pull stray parts back towards a likely shape.
    """

    patch: Patch
    smoothing: Tensor
    smoothing_bias: Tensor
    weights: Tensor
    bias: Tensor

    def smooth(self, shapes: Tensor) -> Tensor:
        return product(shapes.flatten(1), self.smoothing, self.smoothing_bias).view_as(shapes)

    def regress(self, features: Tensor) -> Tensor:
        """Equations 2 and 5: (N, P, D) descriptors to (N, P, L, 2) points about each patch's centre."""
        offsets = product(features.transpose(0, 1), self.weights, self.bias[:, None])
        return offsets.transpose(0, 1).unflatten(2, (-1, 2))


def place_points(offsets: Tensor, centres: Tensor, slots: Tensor) -> Tensor:
    """Equations 4 and 6: (N, P, L, 2) offsets about (N, P, 2) centres to (N, K, 2) shapes.

    `slots` (K,) says where each point lies among the P * L. The scale s belongs to the frame.
    """
    return (offsets + centres[:, :, None]).flatten(1, 2).index_select(1, slots)


def part_centres(shapes: Tensor, members: Tensor) -> Tensor:
    """(N, P, 2): the middle of each part's points. `members` (P, L) is padded with repeats."""
    boxes = similarity.bounding_boxes(shapes.index_select(1, members.flatten()).unflatten(1, members.shape))
    return (boxes[..., :2] + boxes[..., 2:]) / 2


class PartsDetails(NamedTuple):
    """What the search saw. Row n belongs to face n of the call with the same arguments.

    `maps` (N, P, h, w) are the match costs of the parts called `names`, lower being better. `map_to_image`
    (N, 2, 3) takes a map's x and y to the picture. `boxes` (N, P, 4) are the patches that the tree chose, upright.
    """

    names: tuple[str, ...]
    maps: Tensor
    map_to_image: Tensor
    boxes: Tensor


@dataclass(eq=False, repr=False)
class Parts(ShapeModel):
    """A search for the parts, then `passes` of regression, each centred on the result of the one before.

    Without `rolls`, patches stay upright, as in the paper.
    """

    names: tuple[str, ...]
    members: Tensor
    slots: Tensor
    rolls: bool
    search: PartSearch
    passes: list[PartRegression]

    def forward(self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor) -> Fit:
        """Fit a shape in each of the (N,) pictures, starting from (N, 2, 3) box transforms."""
        transforms = transforms if self.rolls else similarity.upright(transforms)
        return self.regress(
            pyramid, image_index, transforms, self.search.centres(self.search.maps(pyramid, image_index, transforms))
        )

    def regress(self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor, centres: Tensor) -> Fit:
        """The regression alone, from parts at (N, P, 2) centres in (N, 2, 3) transforms."""
        mean_centres = part_centres(self.mean[None], self.members)
        shapes = self.mean + (centres - mean_centres).index_select(1, self.slots // self.members.shape[1])
        for regression in self.passes:
            if self.rolls:
                transforms, shapes = self.recentre(transforms, shapes)
            shapes = regression.smooth(shapes)
            centres = part_centres(shapes, self.members)
            features = regression.patch(pyramid, image_index, transforms, centres)
            step = place_points(regression.regress(features), centres, self.slots) - shapes
            shapes = shapes + step
        return Fit(transforms, shapes, features, (features,), step)

    def resolutions(self) -> list[float]:
        patches = [self.search.patch, *(step.patch for step in self.passes)]
        return [patch.cells * patch.cell / patch.width for patch in patches]

    def described_points(self) -> list[Tensor]:
        """As `Hybrid.described_points`."""
        members = F.one_hot(self.slots // self.members.shape[1]).T
        return [members / members.sum(1, keepdim=True)]

    def explain(self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor) -> PartsDetails:
        transforms, search = transforms if self.rolls else similarity.upright(transforms), self.search
        maps = search.maps(pyramid, image_index, transforms)
        centres = similarity.apply(transforms, search.centres(maps))
        half = similarity.scale_of(transforms)[:, None, None] * search.patch.width / 2
        to_image = similarity.from_grid(transforms, search.windows, search.stride)
        return PartsDetails(self.names, maps, to_image, torch.cat([centres - half, centres + half], 2))
