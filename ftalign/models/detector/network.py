"""The network detector: one network proposes faces on each pyramid level, and a second scores each from a crop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ftalign.backend.chunks import map_chunks
from ftalign.backend.spellings import primitive
from ftalign.kernels.primitives import integers, take
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.pyramid_plan import LEVELS
from ftalign.kernels.suppression import batched_nms
from ftalign.kernels.warp import warp
from ftalign.models.detector.canvas import find_cells, rounded_up
from ftalign.models.detector.convnet import CELL, ConvNet, normalise_whole
from ftalign.models.detector.detections import Detections
from ftalign.models.module import BufferModule
from ftalign.models.provenance import Provenance
from ftalign.models.revising import revise
from ftalign.shapes import similarity

# In pixels of a canvas: the width that the proposer's sizes are relative to, and the least that it is sure to find.
USUAL_WIDTH, LEAST_WIDTH = 22.0, 16
# Levels are reduced until `min_size` is that least width, but to at most this many pixels a cell, or they would alias.
WIDEST_SPAN = 12
# A crop's width, in pixels and in widths of its square.
CROP_SIZE, CROP_EXTENT = 48, 1.8
PROPOSAL_OVERLAP = 0.3
# A proposal is not refined if it lies within a far stronger one: the share of its area, and its fall for each logit.
PART_OVERLAP, PART_EASING = 1.1, 0.2
# The refiner looks again, from its corrected square, if its logit is nearer to 0 than this.
DOUBT = 2.5
# Proposals below this share of `min_size` would not grow to it.
TOO_SMALL = 0.6
# Brings the networks' squares to the size of the cascade's, from which fits are best.
BOX_SCALE = 0.95
CROPS_AT_ONCE = {"cpu": 64, "cuda": 8192}


@primitive
def map_crops(network: Callable[[Detections], Tensor], proposals: Detections) -> Tensor:
    """What `network` makes of the proposals, which it is given in batches of few different sizes."""
    count, device = len(proposals.scores), proposals.scores.device
    most = CROPS_AT_ONCE[device.type]
    filled = count // most * most + rounded_up(count % most, 4)
    if filled > count:
        proposals = proposals.take(torch.arange(filled, device=device).clamp_max_(count - 1))
    return map_chunks(network, most, proposals)[:count]


def to_squares(outputs: Tensor) -> Tensor:
    """A network's (N, 4) x, y, log size and roll in radians, as (N, 2, 3) transforms."""
    return similarity.from_pose(outputs[:, :2], outputs[:, 2].clamp(-1, 1).exp(), outputs[:, 3].rad2deg())


@dataclass(eq=False, repr=False)
class NetworkDetector(BufferModule):
    """Both networks give a logit and a square. The proposer's cells go on from the logit `threshold`.

    `calibration` (3,) weighs the refiner's logit, the proposer's and 1 into the logit of a face. The other fields are
    as in `CascadeDetector`, whose squares these agree with.
    """

    proposer: ConvNet
    threshold: float
    refiner: ConvNet
    calibration: Tensor
    box_transform: Tensor
    min_size: float
    rotations: tuple[int, ...]
    provenance: Provenance

    def forward(
        self, pyramid: Pyramid, min_size: float | None, min_score: float, rotations: Sequence[int] | None
    ) -> Detections:
        """Faces sorted by picture, then by falling score."""
        min_size = min_size or self.min_size
        proposals, refined = self.search(pyramid, min_size, rotations or self.rotations)
        if proposals.is_empty():
            return proposals
        return proposals.concluded(refined, self.calibration, min_size, min_score, BOX_SCALE * self.box_transform)

    def search(self, pyramid: Pyramid, min_size: float, rotations: Sequence[int]) -> tuple[Detections, Detections]:
        """The proposals that are worth refining, and what the refiner makes of each."""
        proposals = self.propose(pyramid, min_size, rotations)
        if proposals.is_empty():
            return proposals, proposals
        proposals = proposals.thinned(PART_OVERLAP, of_smaller=True, easing=PART_EASING)
        refined = self.refine(pyramid, proposals)
        return proposals, revise(refined, refined.scores.abs() < DOUBT, partial(self.refine, pyramid), refined)

    def propose(self, pyramid: Pyramid, min_size: float, rotations: Sequence[int]) -> Detections:
        """Squares with their logits, thinned within each picture and quarter turn."""
        level = min(max(int(min_size // LEAST_WIDTH).bit_length() - 1, 0), LEVELS - 1)
        span = min(max(int(CELL * min_size / (LEAST_WIDTH << level)), CELL), WIDEST_SPAN)
        cells = find_cells(partial(self._look, rotations), self.threshold, pyramid, level, span)
        on_cells = similarity.from_pose(
            (cells.corners + span / 2) * cells.reduction[:, None] - 0.5,
            (USUAL_WIDTH * span / CELL) * cells.reduction,
            take(integers(tuple(rotations), pyramid.device), cells.views).float(),
        )
        squares = similarity.compose(on_cells, to_squares(cells.outputs[:, 1:]))
        proposals = Detections(cells.image_index, squares, cells.outputs[:, 0])
        large = similarity.scale_of(squares) >= TOO_SMALL * min_size
        boxes, groups = similarity.to_boxes(squares), cells.views.add(cells.image_index, alpha=4)
        return proposals.take(batched_nms(boxes, proposals.scores, groups, PROPOSAL_OVERLAP, wanted=large))

    def refine(self, pyramid: Pyramid, proposals: Detections) -> Detections:
        """The corrected squares, with the refiner's logits."""
        outputs = map_crops(partial(self._outputs, pyramid), proposals)
        squares = similarity.compose(proposals.transforms, to_squares(outputs[:, 1:]))
        return Detections(proposals.image_index, squares, outputs[:, 0])

    def _look(self, rotations: Sequence[int], pixels: Tensor, occupied: Tensor | None) -> Tensor:
        """(V, rows, columns, 5) outputs, for faces that are rolled anticlockwise by each of the V `rotations`."""

        def turned(plane: Tensor, turns: int) -> Tensor:
            return plane.rot90(turns, (2, 3)).contiguous() if turns else plane

        views = []
        for turns in (degrees // 90 for degrees in rotations):
            outputs = self.proposer(turned(pixels, -turns), None if occupied is None else turned(occupied, -turns))
            views.append(turned(outputs, turns).permute(0, 2, 3, 1))
        return torch.cat(views) if len(views) > 1 else views[0]

    def _outputs(self, pyramid: Pyramid, proposals: Detections) -> Tensor:
        crops = warp(pyramid, *proposals[:2], CROP_SIZE, CROP_SIZE, CROP_EXTENT / CROP_SIZE)
        return self.refiner(normalise_whole(crops)).flatten(1)
