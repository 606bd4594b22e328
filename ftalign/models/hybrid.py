"""Coarse-to-fine layers, each refined by ridge regression on gradient histograms."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.kernels.descriptors import point_descriptors
from ftalign.kernels.orientation import root_
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.fit import Fit, histograms, recentre
from ftalign.models.module import BufferModule

BINS = 8
# In square roots of summed gradients: about the length of a descriptor of a flat, clean region.
DESCRIPTOR_FLOOR = 1.0


@dataclass(eq=False, repr=False)
class View(BufferModule):
    """A square of `cells` x `cells` histograms of `cell` pixels, reaching `radius` from a face's centre.

    Lengths are in the face's frame, where its box is the unit square about the origin.
    """

    cells: int
    cell: int
    radius: float

    def resolution(self) -> float:
        """Pixels in a box width."""
        return self.cells * self.cell / (2 * self.radius)

    def forward(self, pyramid: Pyramid, image_index: Tensor, poses: Tensor) -> Tensor:
        """(N,) pictures and (N, 2, 3) frames to (N, BINS, cells, cells) maps."""
        # Square roots even out strong and weak edges.
        return root_(histograms(pyramid, image_index, poses, 2 * self.radius, self.cells, self.cell, BINS))


@dataclass(eq=False, repr=False)
class Probe(BufferModule):
    """Where a view is read: at `offsets` (G, 2) around P points, which `merge` (2K, 2P) makes of a shape."""

    merge: Tensor
    offsets: Tensor

    def forward(self, maps: Tensor, shapes: Tensor) -> Tensor:
        """(N, BINS, h, w) maps and (N, K, 2) shapes to (N, BINS * G, P) descriptors."""
        points = (shapes.flatten(1) @ self.merge).unflatten(1, (-1, 2))
        return point_descriptors(maps, points, self.offsets, DESCRIPTOR_FLOOR)


@dataclass(eq=False, repr=False)
class Regressor(BufferModule):
    """Maps descriptors and shape linearly to a code of B values, and the code to a move of the points.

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

    def encode(self, descriptors: Tensor, shapes: Tensor) -> Tensor:
        code = torch.addmm(self.code_bias, shapes.flatten(1), self.shape_encoder)
        return code.addmm_(descriptors.flatten(1), self.encoder)

    def expand(self, code: Tensor) -> Tensor:
        if not len(self.anchor_bias):
            return code
        scores = torch.addmm(self.anchor_bias, code, self.anchors)
        # The floor keeps out denormal numbers, which are very slow on a CPU.
        return torch.cat([code, scores.sub_(scores.amax(1, keepdim=True)).clamp_min_(-30).softmax(1)], 1)

    def forward(self, descriptors: Tensor, shapes: Tensor) -> Tensor:
        return torch.addmm(self.bias, self.expand(self.encode(descriptors, shapes)), self.decoder)


@dataclass(eq=False, repr=False)
class Stage(BufferModule):
    probe: Probe
    regressor: Regressor


@dataclass(eq=False, repr=False)
class Layer(BufferModule):
    """One warp of the face, shared by stages that each move its points."""

    view: View
    stages: list[Stage]


@dataclass(eq=False, repr=False)
class Hybrid(BufferModule):
    """`mean` (K, 2) is the starting shape in a box's frame."""

    mean: Tensor
    layers: list[Layer]

    def resolution(self) -> float:
        """The width in pixels of a box in the sharpest view."""
        return max(layer.view.resolution() for layer in self.layers)

    def forward(self, pyramid: Pyramid, image_index: Tensor, poses: Tensor) -> Fit:
        """Fit a shape in each of the (N,) pictures, starting from (N, 2, 3) box frames."""
        shapes = self.mean.expand(len(poses), -1, -1)
        for depth, layer in enumerate(self.layers):
            if depth:
                poses, shapes = recentre(poses, shapes, self.mean)
            maps = layer.view(pyramid, image_index, poses)
            for stage in layer.stages:
                descriptors = stage.probe(maps, shapes)
                step = stage.regressor(descriptors, shapes).view_as(shapes)
                shapes = shapes + step
        return Fit(poses, shapes, maps, descriptors, step)
