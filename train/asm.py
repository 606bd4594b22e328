"""The hierarchy paper's baselines: active shape models on a three-level pyramid.

The classical one matches gradient profiles across each point's contour (Cootes et al.), and the other matches
Gabor jets in a square neighbourhood (after Jiao et al.). Both judge a texture by its Mahalanobis distance.
"""

from dataclasses import dataclass
from itertools import pairwise, product
from math import pi
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign import Dataset, Layout
from ftalign.kernels.descriptors import grid_offsets
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.warp import warp
from ftalign.shapes import similarity
from ftalign.shapes.distribution import PointDistribution, fit_point_distribution, normalise
from ftalign.solvers.gaussian import shrink, whitening
from ftalign.training.samples import picture_shards, seen_in_mirror, starting_shape

# The width in pixels of a box on each level, and of the picture round it in boxes.
LEVELS, SURROUND = (32, 64, 128), 2
MODES = 50


class Texture(Protocol):
    def prepare(self, pixels: Tensor) -> Tensor:
        """(N, 1, S, S) pixels to the (N, C, S, S) planes that `describe` reads."""

    def candidates(self, normals: Tensor, reach: int) -> Tensor:
        """(N, K, M, 2) offsets in pixels to try, given (N, K, 2) contour normals."""

    def describe(self, planes: Tensor, places: Tensor, normals: Tensor) -> Tensor:
        """(N, K, M, D) descriptors at (N, K, M, 2) offsets in pixels from the planes' centre."""


def _read(planes: Tensor, places: Tensor) -> Tensor:
    """(N, ..., C) bilinear values at (N, ..., 2) offsets from the centre."""
    grid = places.reshape(len(places), -1, 1, 2) * (2 / planes.shape[-1])
    values = F.grid_sample(planes, grid, padding_mode="border", align_corners=False)
    return values[..., 0].mT.reshape(*places.shape[:-1], -1)


@dataclass(frozen=True)
class Profiles:
    """`half` pixels to each side of a point."""

    half: int = 5

    def prepare(self, pixels: Tensor) -> Tensor:
        return pixels

    def candidates(self, normals: Tensor, reach: int) -> Tensor:
        return normals[:, :, None] * torch.arange(-reach, reach + 1, device=normals.device)[:, None]

    def describe(self, planes: Tensor, places: Tensor, normals: Tensor) -> Tensor:
        gradient = _read(planes, places[:, :, :, None] + self.candidates(normals, self.half)[:, :, None])[..., 0].diff()
        return gradient / (gradient.abs().sum(-1, keepdim=True) + 1)


@dataclass(frozen=True)
class GaborJets:
    """Real parts, imaginary parts and magnitudes at these wavelengths in pixels."""

    wavelengths: tuple[float, ...] = (4.0, 8.0)
    orientations: int = 4

    def prepare(self, pixels: Tensor) -> Tensor:
        # A Gabor filter is a Gaussian round its frequency. The planes' edges wrap, far from any point.
        frequencies = torch.fft.fftfreq(pixels.shape[-1], device=pixels.device)
        angles = torch.arange(self.orientations, device=pixels.device)[:, None, None] * (pi / self.orientations)
        filters = []
        for wavelength in self.wavelengths:
            x, y = frequencies * wavelength - angles.cos(), frequencies[:, None] * wavelength - angles.sin()
            filters.append((-(pi**2) / 2 * (x * x + y * y)).clamp_min(-20).exp())
        spectrum = torch.fft.fft2(pixels - pixels.mean((2, 3), keepdim=True))
        return torch.view_as_real(torch.fft.ifft2(spectrum * torch.cat(filters))).movedim(4, 2).flatten(1, 2)

    def candidates(self, normals: Tensor, reach: int) -> Tensor:
        return grid_offsets(5, reach / 2, normals.device).expand(*normals.shape[:2], -1, -1)

    def describe(self, planes: Tensor, places: Tensor, normals: Tensor) -> Tensor:
        responses = _read(planes, places)
        jets = torch.cat([responses, torch.hypot(responses[..., ::2], responses[..., 1::2])], -1)
        return jets / (responses.square().sum(-1, keepdim=True).sqrt() + 1)


def _tangents(layout: Layout) -> Tensor:
    """(K, K): the difference between each point's neighbours on its contour."""
    differences = torch.zeros(len(layout), len(layout))
    for contour in layout.contours:
        for start, end in pairwise(contour):
            differences[[start, end], end] += 1
            differences[[start, end], start] -= 1
    return differences


def _normals(tangents: Tensor, shapes: Tensor) -> Tensor:
    x, y = F.normalize(tangents @ shapes, dim=2).unbind(2)
    return torch.stack([-y, x], 2)


def _planes(texture: Texture, pyramid: Pyramid, index: Tensor, transforms: Tensor, level: int) -> Tensor:
    size = SURROUND * level
    return texture.prepare(warp(pyramid, index, similarity.scaled(transforms, 1 / level), size, size)[:, None])


@dataclass(frozen=True)
class ActiveShapeModel:
    """`means` (levels, K, D) and `whitening` (levels, K, D, D) describe each point's texture.

    On each level, `iterations` times, points move up to `reach` pixels, and the shape is held within `limit`
    standard deviations of its first `modes` modes. Coarser levels use fewer: a half, and a quarter.
    A move costs `inertia` for each squared pixel, which keeps points off distant look-alikes.
    """

    texture: Texture
    shapes: PointDistribution
    tangents: Tensor
    means: Tensor
    whitening: Tensor
    reach: int = 3
    modes: int = 30
    limit: float = 3.0
    iterations: int = 5
    inertia: float = 0.0

    def __call__(self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor) -> Tensor:
        """(N, K, 2) points, from (N,) pictures and (N, 2, 3) box transforms."""
        shapes = self.shapes.mean.expand(len(transforms), -1, -1)
        for level, means, white in zip(LEVELS, self.means, self.whitening, strict=True):
            correction, shapes = normalise(shapes, self.shapes.mean)
            transforms = similarity.compose(transforms, correction)
            planes = _planes(self.texture, pyramid, image_index, transforms, level)
            bounds = self.limit * self.shapes.deviations
            bounds[self.modes * level // LEVELS[-1] :] = 0
            for _ in range(self.iterations):
                normals = _normals(self.tangents, shapes)
                moves = self.texture.candidates(normals, self.reach)
                places = shapes[:, :, None] * level + moves
                costs = _distances(self.texture.describe(planes, places, normals), means, white)
                best = (costs + self.inertia * moves.square().sum(3)).argmin(2)
                pose, weights = self.shapes.project(places.take_along_dim(best[..., None, None], 2)[:, :, 0] / level)
                shapes = self.shapes.instance(pose, weights.clamp(-bounds, bounds))
        return similarity.apply(transforms, shapes)

    def costs(self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor, shapes: Tensor, reach: int) -> Tensor:
        """(N, K, S, S) distances on the finest level, in squares round (N, K, 2) points of the frames."""
        planes, side = _planes(self.texture, pyramid, image_index, transforms, LEVELS[-1]), 2 * reach + 1
        places = shapes[:, :, None] * LEVELS[-1] + grid_offsets(side, 1, shapes.device)
        seen = self.texture.describe(planes, places, _normals(self.tangents, shapes))
        return _distances(seen, self.means[-1], self.whitening[-1]).unflatten(2, (side, side))


def _distances(seen: Tensor, means: Tensor, white: Tensor) -> Tensor:
    """(N, K, M) squared Mahalanobis distances of (N, K, M, D) descriptors, each to its own point's Gaussian."""
    return torch.einsum("nkmd,kde->nkme", seen - means[:, None], white).square().sum(3)


def fit_asm(data: Dataset, texture: Texture, device: torch.device) -> ActiveShapeModel:
    mean, tangents = starting_shape(data).to(device), _tangents(data.layout).to(device)
    transforms, shapes = normalise(data.points.to(device), mean)
    views = [(transforms, shapes)]
    if data.layout.mirror_pairs:
        views.append(seen_in_mirror(data.layout, transforms, shapes, data.known.to(shapes.device))[:2])
    seen: dict[int, list[Tensor]] = {level: [] for level in LEVELS}
    for pyramid, rows in picture_shards(data, device):
        for index in torch.arange(len(pyramid), device=device).split(16):
            for (chosen, labels), level in product(views, LEVELS):
                planes, points = _planes(texture, pyramid, index, chosen[rows][index], level), labels[rows][index]
                seen[level].append(
                    texture.describe(planes, points[:, :, None] * level, _normals(tangents, points))[:, :, 0]
                )
    textures = torch.stack([torch.cat(batches).transpose(0, 1) for batches in seen.values()])
    centred = textures - textures.mean(2, keepdim=True)
    white = whitening(shrink(centred.mT @ centred / centred.shape[2], 0.05))
    distribution = fit_point_distribution(torch.cat([labels for _, labels in views]), mean, MODES)
    return ActiveShapeModel(texture, distribution, tangents, textures.mean(2), white)
