"""The boosted classifiers of a layer's points, evaluated around all of them at once."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.kernels.chunks import cacheful, map_chunks
from ftalign.kernels.descriptors import grid_offsets
from ftalign.kernels.haar import corner_offsets, haar_features, look_between
from ftalign.kernels.integral import integral_image
from ftalign.kernels.orientation import normalise_cells
from ftalign.kernels.primitives import stored, take
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.cascade import HaarClassifier
from ftalign.models.fit import Octants, histograms
from ftalign.models.module import BufferModule

# Faces whose maps are computed side by side. Each takes over a megabyte.
FACES_AT_ONCE = {"cpu": 64, "cuda": 1024}


@dataclass(eq=False, repr=False)
class ChannelView(BufferModule):
    """The detector's channels on `cells` x `cells` cells about a frame's origin.

    A cell is `stride` box widths wide. A point's patch is `window` cells wide.
    """

    cells: int
    octants: Octants
    stride: float
    window: int

    def forward(self, pyramid: Pyramid, image_index: Tensor, poses: Tensor) -> Tensor:
        """(N, C, cells, cells), from 0 to 255."""
        cell = self.octants.cell

        def channels(pixels: Tensor) -> Tensor:
            # The half matches the detector's whole numbers, and hides the rounding left in empty bins.
            cells = normalise_cells(self.octants(pixels).movedim(0, 3), cell).sub_(0.5).clamp_min_(0)
            return stored(stored(cells).movedim(3, 0))

        return histograms(pyramid, image_index, poses, self.cells * self.stride, self.cells * cell, channels)

    def corner_at(self, points: Tensor) -> Tensor:
        """The top left cell, unrounded, of a patch centred on each of the (..., 2) points."""
        return points / self.stride + (self.cells - self.window) / 2

    def point_at(self, corners: Tensor) -> Tensor:
        return (corners - (self.cells - self.window) / 2) * self.stride

    def cut(self, planes: Tensor, corners: Tensor, size: int) -> Tensor:
        """Squares of (N, C, H, W) planes from (N, P, 2) top left cells, as (P, C, size, size, N)."""
        count, channels, height, width = planes.shape
        steps = torch.arange(max(count, channels, size), dtype=torch.int32, device=planes.device)
        starts = (corners[..., 1] * width + corners[..., 0]).int() + steps[:count, None] * (channels * height * width)
        rows = stored(starts.T)[..., None] + stored((steps[:channels, None] * height + steps[:size]).flatten() * width)
        runs = stored(planes).as_strided((planes.numel() - size + 1, size), (1, 1))

        def squares(of_points: Tensor) -> Tensor:
            return stored(stored(take(runs, of_points)).movedim(1, 3))

        return map_chunks(squares, cacheful(planes.device, count * channels * size**2), rows).unflatten(
            1, (channels, size)
        )


@dataclass(eq=False, repr=False)
class PointClassifiers(BufferModule):
    """P strong classifiers, whose weak learners lie one after the other in `learners`.

    Each is evaluated on `search` x `search` patches, one cell apart.
    """

    view: ChannelView
    learners: HaarClassifier
    search: int

    def forward(self, pyramid: Pyramid, image_index: Tensor, poses: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """(N, P, search, search) confidence maps near (N, P, 2) points, and the (N, P, 2) centres of the maps."""
        view, middle = self.view, (self.search - 1) / 2
        corners = (view.corner_at(points) - middle).round().clamp(0, view.cells - view.window - self.search + 1)

        def maps(index: Tensor, frames: Tensor, starts: Tensor) -> Tensor:
            integral = integral_image(view(pyramid, index, frames), torch.float32)
            return self._confidence(view.cut(integral, starts, view.window + self.search))

        found = map_chunks(maps, FACES_AT_ONCE[poses.device.type], image_index, poses, corners)
        return found, view.point_at(corners + middle)

    def places(self) -> Tensor:
        """(search * search, 2) positions of a map's entries about its centre."""
        return grid_offsets(self.search, self.view.stride, self.learners.low.device)

    def _confidence(self, regions: Tensor) -> Tensor:
        """Equation 1 at every position in (P, C, S, S, N) pieces of integral images."""
        learners, search = self.learners, self.search
        points, _, size, _, count = regions.shape
        steps = torch.arange(max(points, search), dtype=torch.int32, device=regions.device)
        origins = (steps[:search, None] * size + steps[:search]).flatten()
        # Point first, so that a CPU can take a cacheful of points at a time.
        offsets = corner_offsets(learners.corners, regions[..., 0]).unflatten(1, (points, -1)).transpose(0, 1)
        offsets = offsets + steps[:points, None, None] * regions[0, ..., 0].numel()
        weights = learners.weights.float().unflatten(1, (points, -1)).transpose(0, 1)
        per_learner = (part.unflatten(0, (points, -1)) for part in (learners.low, learners.scale, learners.tables))
        flat = regions.view(-1, count)

        def votes(reads: Tensor, signs: Tensor, low: Tensor, scale: Tensor, tables: Tensor) -> Tensor:
            values = haar_features(flat, origins, *(stored(part.mT).flatten(0, 1).T for part in (reads, signs)))
            return stored(look_between(tables, values.unflatten(0, low.shape), low, scale))

        rows = cacheful(regions.device, offsets.shape[2] * search**2 * count)
        return map_chunks(votes, rows, offsets, weights, *per_learner).view(points, search, search, count).movedim(3, 0)
