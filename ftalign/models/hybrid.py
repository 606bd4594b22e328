"""Coarse-to-fine layers, each refined by ridge regression on gradient histograms."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.kernels.chunks import map_chunks, rows_per_chunk
from ftalign.kernels.descriptors import point_descriptors
from ftalign.kernels.orientation import orientation_channels, root_
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.warp import warp
from ftalign.models.module import BufferModule
from ftalign.shapes import similarity
from ftalign.shapes.distribution import normalise

BINS = 8
# Sizes the chunks of faces that go through a whole model together: 256 on a CPU.
FACE_ELEMENTS = 1024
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

    def forward(self, pyramid: Pyramid, image_index: Tensor, poses: Tensor) -> Tensor:
        """(N,) pictures and (N, 2, 3) frames to (N, BINS, cells, cells) maps."""
        size = self.cells * self.cell + 2
        pixel = 2 * self.radius / (size - 2)
        transforms = torch.cat([poses[..., :2] * pixel, poses[..., 2:]], 2)

        def histograms(index: Tensor, chunk: Tensor) -> Tensor:
            # Square roots even out shadow and light, then strong and weak edges.
            patches = root_(warp(pyramid, index, chunk, size, size))
            return root_(orientation_channels(patches, BINS, self.cell))

        return map_chunks(histograms, rows_per_chunk(poses.device, size * size), image_index, transforms)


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


class Fit(NamedTuple):
    """`shapes` (N, K, 2) lie in the frames `poses` (N, 2, 3), whose last view gave `maps`.

    The last stage read `descriptors` (N, C, P) and moved the points by `step` (N, K, 2).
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


@dataclass(eq=False, repr=False)
class Hybrid(BufferModule):
    """`mean` (K, 2) is the starting shape in a box's frame."""

    mean: Tensor
    layers: list[Layer]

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
