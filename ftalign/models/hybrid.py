"""Coarse-to-fine layers, each refined by ridge regression on gradient histograms."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.kernels.descriptors import point_descriptors, pool_and_pad
from ftalign.kernels.primitives import materialise, product
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.features import OrientationCells, histograms
from ftalign.models.fit import Fit, ShapeModel
from ftalign.models.module import BufferModule
from ftalign.shapes import similarity

# In square roots of summed gradients: about the length of a descriptor of a flat, clean region.
DESCRIPTOR_FLOOR = 1.0
# Above the rounding left in an empty bin, which a square root would magnify.
EMPTY_BIN = 1e-4


@dataclass(eq=False, repr=False)
class FeatureMap(BufferModule):
    """A square of `cells` x `cells` histograms, `width` wide, about a face's centre.

    With `patches` (2K, 2P), there is instead one about each of the P points which that makes of a shape.
    Descriptors may hang `border` cells over the edge.
    Lengths are in the face's frame, where its box is the unit square about the origin.
    """

    cells: int
    orientations: OrientationCells
    width: float
    patches: Tensor | None
    border: int
    matrices = ("patches",)

    def resolution(self) -> float:
        """Pixels in a box width."""
        return self.cells * self.orientations.cell / self.width

    def forward(self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor, shapes: Tensor) -> Tensor:
        """(N,) pictures, (N, 2, 3) transforms and (N, K, 2) shapes to (N or N * P, cells, cells, OCTANTS) maps."""
        if self.patches is not None:
            centres = product(shapes.flatten(1), self.patches).unflatten(1, (-1, 2))
            image_index = image_index[:, None].expand(centres.shape[:2]).flatten()
            transforms = similarity.moved_to(transforms, centres).flatten(0, 1)
        return histograms(
            pyramid, image_index, transforms, self.width, self.cells * self.orientations.cell, self._channels
        )

    def _channels(self, patches: Tensor) -> Tensor:
        # Square roots even out strong and weak edges.
        return materialise(
            materialise(self.orientations(patches).permute(1, 2, 3, 0).clamp_min_(EMPTY_BIN).sqrt_()).permute(
                3, 1, 2, 0
            )
        )

    def place(self, shapes: Tensor, first: Tensor) -> Tensor:
        """(N, K, 2) shapes about the centres of the maps that were made for the shapes `first`."""
        return shapes if self.patches is None else shapes - first


@dataclass(eq=False, repr=False)
class DescriptorSampler(BufferModule):
    """Reads `grid` x `grid` cells of a feature map, halved `level` times, round P points.

    `merge` (2K, 2P) makes those points of a shape, in cells.
    """

    merge: Tensor
    grid: int
    level: int
    matrices = ("merge",)

    def forward(self, maps: Tensor, shapes: Tensor) -> Tensor:
        """The `pool_and_pad` maps of this level and (N, K, 2) shapes to (N, P, D) descriptors."""
        points = product(shapes.flatten(1), self.merge).view(maps.shape[0], -1, 2)
        descriptors = point_descriptors(maps, points, self.grid, DESCRIPTOR_FLOOR)
        return descriptors.view(shapes.shape[0], -1, descriptors.shape[2])


@dataclass(eq=False, repr=False)
class Experts(BufferModule):
    """Each of P points votes for its own move, from its own descriptor alone.

    With so few inputs, an expert can afford H rectified features beside the linear ones without learning its
    training faces by heart. `weights` (P, T + H, D) and `bias` (P, T + H, 1) give the linear vote of T values
    and the features, and `votes` (P, T, H) weighs those.
    """

    weights: Tensor
    bias: Tensor
    votes: Tensor
    matrices = ("weights",)

    def forward(self, descriptors: Tensor) -> Tensor:
        """(N, P, D) descriptors to (N, P * T) votes, such as moves in cells."""
        units, linear = product(self.weights, descriptors.permute(1, 2, 0), self.bias), self.votes.shape[1]
        return product(self.votes, units[:, linear:].relu(), units[:, :linear]).flatten(0, 1).T


@dataclass(eq=False, repr=False)
class Regressor(BufferModule):
    """Maps features and shape linearly to a code of B values, and the code to a move of the points.

    Far from the truth, a linear map averages over every place where the face might be. So the code also
    scores H anchors, which are typical displacements, and their probabilities take part in the move.

    `encoder` (D, B), `shape_encoder` (2K, B), `code_bias` (B,), `anchors` (B, H), `anchor_bias` (H,),
    `decoder` (B + H, 2K), `bias` (2K,). H may be 0.
    """

    encoder: Tensor
    shape_encoder: Tensor
    code_bias: Tensor
    anchors: Tensor
    anchor_bias: Tensor
    decoder: Tensor
    bias: Tensor
    matrices = ("encoder", "shape_encoder", "anchors", "decoder")

    def encode(self, features: Tensor, shapes: Tensor) -> Tensor:
        return product(
            features.flatten(1), self.encoder, product(shapes.flatten(1), self.shape_encoder, self.code_bias)
        )

    def expand(self, code: Tensor) -> Tensor:
        if not self.anchor_bias.numel():
            return code
        scores = product(code, self.anchors, self.anchor_bias)
        # The floor keeps out denormal numbers, which are very slow on a CPU.
        return materialise(torch.cat([code, scores.sub_(scores.amax(1, keepdim=True)).clamp_min_(-30).softmax(1)], 1))

    def forward(self, features: Tensor, shapes: Tensor) -> Tensor:
        return product(self.expand(self.encode(features, shapes)), self.decoder, self.bias)


@dataclass(eq=False, repr=False)
class Stage(BufferModule):
    """The regressor reads the experts' votes or, without experts, all descriptors at once."""

    sampler: DescriptorSampler
    experts: Experts | None
    regressor: Regressor


@dataclass(eq=False, repr=False)
class Layer(BufferModule):
    """One warp of the face, shared by stages that each move its points."""

    feature_map: FeatureMap
    stages: list[Stage]

    def forward(self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor, shapes: Tensor) -> Fit:
        first, maps = shapes, self.feature_map(pyramid, image_index, transforms, shapes)
        levels = {
            level: pool_and_pad(maps, level, self.feature_map.border)
            for level in sorted({stage.sampler.level for stage in self.stages})
        }
        for stage in self.stages:
            descriptors = stage.sampler(levels[stage.sampler.level], self.feature_map.place(shapes, first))
            features = descriptors if stage.experts is None else stage.experts(descriptors)
            step = stage.regressor(features, shapes).view_as(shapes)
            shapes = shapes + step
        return Fit(transforms, shapes, levels[stage.sampler.level], (descriptors,), step)


@dataclass(eq=False, repr=False)
class Hybrid(ShapeModel):
    """Its `layers` start from the mean shape."""

    layers: list[Layer]

    def resolutions(self) -> list[float]:
        return [layer.feature_map.resolution() for layer in self.layers]

    def quality_layers(self) -> list[int]:
        """The last layer and the last that sees the whole object, since patches of any picture can look right."""
        whole = max(number for number, layer in enumerate(self.layers) if layer.feature_map.patches is None)
        return sorted({whole, len(self.layers) - 1})

    def described_points(self) -> list[Tensor]:
        """For each of a fit's descriptors, (P, K): the points that they stand for, as shares of one."""
        merges = (self.layers[number].stages[-1].sampler.merge[::2, ::2].T for number in self.quality_layers())
        return [members / members.sum(1, keepdim=True) for members in merges]

    def search(self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor) -> tuple[Tensor, Tensor]:
        """The first layer alone: (N, 2, 3) transforms that suit its (N, K, 2) shapes, and those."""
        fit = self.layers[0](pyramid, image_index, transforms, self.mean.expand(transforms.shape[0], -1, -1))
        return self.recentre(transforms, fit.shapes)

    def forward(
        self,
        pyramid: Pyramid,
        image_index: Tensor,
        transforms: Tensor,
        near: bool = False,
        shapes: Tensor | None = None,
    ) -> Fit:
        """Fit a shape in each of the (N,) pictures, starting from (N, 2, 3) box transforms.

        Frames that are `near` the truth need no first layer, which only searches. `shapes` are its result, if any.
        """
        for_quality, fits = self.quality_layers(), {}
        first = int(near and for_quality[0] > 0)
        shapes = self.mean.expand(transforms.shape[0], -1, -1) if shapes is None else shapes
        for number, layer in list(enumerate(self.layers))[first:]:
            if number > first:
                transforms, shapes = self.recentre(transforms, shapes)
            fits[number] = fit = layer(pyramid, image_index, transforms, shapes)
            shapes = fit.shapes
        return fit._replace(descriptors=tuple(fits[number].descriptors[0] for number in for_quality))
