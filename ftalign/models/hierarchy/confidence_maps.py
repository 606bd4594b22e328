"""The boosted classifiers of a layer's points, evaluated around all of them at once."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.backend.chunks import map_chunks, rows_per_cache
from ftalign.kernels.descriptors import grid_offsets
from ftalign.kernels.haar import corner_offsets, haar_features, strong_classifier
from ftalign.kernels.integral import integral_image
from ftalign.kernels.orientation import normalise_cells
from ftalign.kernels.primitives import materialise, take
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.features import OrientationCells, histograms
from ftalign.models.haar import HaarClassifier
from ftalign.models.module import BufferModule

# Faces whose maps are computed side by side. Each takes over a megabyte.
FACES_AT_ONCE = {"cpu": 64, "cuda": 1024}


@dataclass(eq=False, repr=False)
class ChannelMap(BufferModule):
    """The detector's channels on `cells` x `cells` cells about a frame's origin.

    A cell is `stride` box widths wide. A point's patch is `window` cells wide.
    """

    cells: int
    orientations: OrientationCells
    stride: float
    window: int

    def forward(self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor) -> Tensor:
        """(N, C, cells, cells), from 0 to 255."""
        cell = self.orientations.cell

        def channels(pixels: Tensor) -> Tensor:
            # The half matches the detector's whole numbers, and hides the rounding left in empty bins.
            cells = normalise_cells(self.orientations(pixels).movedim(0, 3), cell).sub_(0.5).clamp_min_(0)
            return materialise(materialise(cells).movedim(3, 0))

        return histograms(pyramid, image_index, transforms, self.cells * self.stride, self.cells * cell, channels)

    def corner_at(self, points: Tensor) -> Tensor:
        """The top left cell, unrounded, of a patch centred on each of the (..., 2) points."""
        return points / self.stride + (self.cells - self.window) / 2

    def point_at(self, corners: Tensor) -> Tensor:
        return (corners - (self.cells - self.window) / 2) * self.stride

    def cut(self, planes: Tensor, corners: Tensor, size: int) -> Tensor:
        """Squares of (N, C, H, W) planes from (N, P, 2) top left cells, as (P, C, size, size, N)."""
        count, channels, height, width = planes.shape
        kind = torch.int32 if planes.numel() < 2**31 else torch.int64
        steps = torch.arange(max(count, channels, size), dtype=kind, device=planes.device)
        starts = (corners[..., 1] * width + corners[..., 0]).int() + steps[:count, None] * (channels * height * width)
        rows = materialise(starts.T)[..., None] + materialise(
            (steps[:channels, None] * height + steps[:size]).flatten() * width
        )
        runs = take(materialise(planes).as_strided((planes.numel() - size + 1, size), (1, 1)), rows)
        return materialise(materialise(runs).movedim(1, 3)).unflatten(1, (channels, size))


@dataclass(eq=False, repr=False)
class PointClassifiers(BufferModule):
    """P strong classifiers, whose weak learners lie one after the other in `learners`.

    Each is evaluated on `search` x `search` patches, one cell apart.
    """

    view: ChannelMap
    learners: HaarClassifier
    search: int

    def forward(
        self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor, points: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(N, P, search, search) confidence maps near (N, P, 2) points, and the (N, P, 2) centres of the maps."""
        view, middle = self.view, (self.search - 1) / 2
        corners = (view.corner_at(points) - middle).round().clamp(0, view.cells - view.window - self.search + 1)

        def maps(index: Tensor, chunk: Tensor, starts: Tensor) -> Tensor:
            return self._confidence(integral_image(view(pyramid, index, chunk), torch.float32), starts)

        found = map_chunks(maps, FACES_AT_ONCE[transforms.device.type], image_index, transforms, corners)
        return found, view.point_at(corners + middle)

    def places(self) -> Tensor:
        """(search * search, 2) positions of a map's entries about its centre."""
        return grid_offsets(self.search, self.view.stride, self.learners.low.device)

    def _confidence(self, integral: Tensor, corners: Tensor) -> Tensor:
        """Equation 1 at every position searched from (N, P, 2) top left cells of (N, C, H, W) integral images."""
        learners, search, size = self.learners, self.search, self.view.window + self.search
        count, points, _ = corners.shape
        steps = torch.arange(max(points, search), dtype=torch.int32, device=integral.device)
        origins, squares = (steps[:search, None] * size + steps[:search]).flatten(), integral[0, :, :size, :size]
        offsets, weights = corner_offsets(learners.corners, squares).T, learners.weights.float().T
        per_learner = (offsets, weights, learners.low, learners.scale, learners.tables)

        def votes(starts: Tensor, reads: Tensor, signs: Tensor, low: Tensor, scale: Tensor, tables: Tensor) -> Tensor:
            regions = self.view.cut(integral, starts.transpose(0, 1), size).view(-1, count)
            reads = reads.add(steps[: starts.shape[0], None, None], alpha=squares.numel())
            values = haar_features(regions, origins, *(materialise(part).flatten(0, 1).T for part in (reads, signs)))
            return materialise(strong_classifier(tables, values.unflatten(0, low.shape), low, scale, interpolate=True))

        # A CPU takes a cacheful of points at a time.
        per_point = corners.transpose(0, 1), *(part.unflatten(0, (points, -1)) for part in per_learner)
        rows = rows_per_cache(integral.device, len(learners.low) // points * search**2 * count)
        return map_chunks(votes, rows, *per_point).view(points, search, search, count).movedim(3, 0)
