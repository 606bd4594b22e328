"""The network detector: one network proposes faces on each pyramid level, and a second scores each from a crop."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.backend.chunks import cat_rows, map_chunks, take_rows
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.pyramid_plan import LEVELS
from ftalign.kernels.suppression import batched_nms
from ftalign.kernels.warp import warp
from ftalign.models.detector.canvas import draw_canvas, plan_canvases, rounded_up
from ftalign.models.detector.convnet import CELL, ConvNet, normalise_locally, normalise_whole
from ftalign.models.detector.detections import Detections
from ftalign.models.module import BufferModule
from ftalign.models.provenance import Provenance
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


class Hits(NamedTuple):
    """Cells that may show a face: their (N,) rows and columns, quarter `turns`, and the network's (N, 5) outputs."""

    rows: Tensor
    columns: Tensor
    turns: Tensor
    outputs: Tensor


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
        if not len(proposals.scores):
            return proposals
        return proposals.concluded(refined, self.calibration, min_size, min_score, BOX_SCALE * self.box_transform)

    def search(self, pyramid: Pyramid, min_size: float, rotations: Sequence[int]) -> tuple[Detections, Detections]:
        """The proposals that are worth refining, and what the refiner makes of each."""
        proposals = self.propose(pyramid, min_size, rotations)
        if not len(proposals.scores):
            return proposals, proposals
        proposals = proposals.thinned(PART_OVERLAP, of_smaller=True, easing=PART_EASING)
        refined = self.refine(pyramid, proposals)
        if len(rows := (refined.scores.abs() < DOUBT).nonzero()[:, 0]):
            _, refined.transforms[rows], refined.scores[rows] = self.refine(pyramid, refined.take(rows))
        return proposals, refined

    def propose(self, pyramid: Pyramid, min_size: float, rotations: Sequence[int]) -> Detections:
        """Squares with their logits, thinned within each picture and quarter turn."""
        level = min(max(int(min_size // LEAST_WIDTH).bit_length() - 1, 0), LEVELS - 1)
        span = min(max(int(CELL * min_size / (LEAST_WIDTH << level)), CELL), WIDEST_SPAN)
        (rows, canvases), found = plan_canvases(pyramid, level, span), []
        for canvas in canvases:
            pixels, occupied = normalise_locally(*draw_canvas(pyramid, rows, canvas))
            found += [self._hits(pixels, occupied, degrees // 90, canvas.rows.start) for degrees in rotations]
        if not found:
            return Detections.none(pyramid.device)
        hits = cat_rows(found)
        origins, ones = take_rows(rows, hits.rows), torch.ones_like(hits.outputs[:, 0])
        cells = torch.stack([origins.left + span * hits.columns, origins.top], 1).float() + span / 2
        on_cells = similarity.from_pose(
            cells * origins.reduction[:, None] - 0.5,
            ones * (USUAL_WIDTH * span / CELL) * origins.reduction,
            ones * 90 * hits.turns,
        )
        squares, logits = similarity.compose(on_cells, to_squares(hits.outputs[:, 1:])), hits.outputs[:, 0]
        counted = (hits.columns >= origins.first) & (hits.columns < origins.last)
        counted = (counted & (similarity.scale_of(squares) >= TOO_SMALL * min_size)).nonzero()[:, 0]
        proposals, turns = Detections(origins.image.long(), squares, logits).take(counted), hits.turns[counted]
        boxes, groups = similarity.to_boxes(proposals.transforms), 4 * proposals.image_index + turns
        return proposals.take(batched_nms(boxes, proposals.scores, groups, PROPOSAL_OVERLAP))

    def refine(self, pyramid: Pyramid, proposals: Detections) -> Detections:
        """The corrected squares, with the refiner's logits."""
        count, most = len(proposals.scores), CROPS_AT_ONCE[pyramid.device.type]
        filled = count // most * most + rounded_up(count % most, 4)
        padded = proposals.take(torch.arange(filled, device=pyramid.device).clamp_max_(count - 1))
        outputs = map_chunks(partial(self._outputs, pyramid), most, padded.image_index, padded.transforms)[:count]
        squares = similarity.compose(proposals.transforms, to_squares(outputs[:, 1:]))
        return Detections(proposals.image_index, squares, outputs[:, 0])

    def _hits(self, pixels: Tensor, occupied: Tensor, turns: int, first_row: int) -> Hits:
        """For faces that are rolled anticlockwise by `turns` quarters."""
        if turns:
            pixels, occupied = (plane.rot90(-turns, (2, 3)).contiguous() for plane in (pixels, occupied))
        outputs = self.proposer(pixels, occupied)[0].permute(1, 2, 0)
        outputs = outputs.rot90(turns) if turns else outputs
        rows, columns = (outputs[..., 0] > self.threshold).nonzero().unbind(1)
        return Hits(rows + first_row, columns, torch.full_like(rows, turns), outputs[rows, columns])

    def _outputs(self, pyramid: Pyramid, image_index: Tensor, squares: Tensor) -> Tensor:
        crops = warp(pyramid, image_index, squares, CROP_SIZE, CROP_SIZE, CROP_EXTENT / CROP_SIZE)
        return self.refiner(normalise_whole(crops)).flatten(1)
