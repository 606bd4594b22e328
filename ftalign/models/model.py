"""Everything that a model file holds."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.kernels.pyramid import Pyramid
from ftalign.models.assessor import Assessor, Verdict
from ftalign.models.batches import map_faces
from ftalign.models.detector import Detector, WholePicture
from ftalign.models.hierarchy import Hierarchy
from ftalign.models.hybrid import Hybrid
from ftalign.models.module import BufferModule
from ftalign.models.parts import Parts
from ftalign.models.provenance import Provenance
from ftalign.models.second_look import SecondLook
from ftalign.shapes import similarity
from ftalign.shapes.layout import Layout

Landmarks = Hybrid | Parts | Hierarchy
Finder = Detector | WholePicture


class Outcome(NamedTuple):
    """(N, K, 2) `points`, (N,) `quality`, (N, K) `confidence`, the (N, 2, 3) frames of the fits, and (N,) rolls."""

    points: Tensor
    quality: Tensor
    confidence: Tensor
    poses: Tensor
    angles: Tensor


@dataclass(eq=False, repr=False)
class Model(BufferModule):
    method: str
    layout: Layout
    landmarks: Landmarks
    second_look: SecondLook | None
    assessor: Assessor
    detector: Finder | None
    provenance: Provenance

    def forward(
        self, pyramid: Pyramid, image_index: Tensor, boxes: Tensor, angles: Tensor, near: bool = False
    ) -> tuple[Outcome, Verdict]:
        """Fit a shape to each of (N, 4) boxes in the (N,) pictures. The (N,) rolls may be NaN, for unknown.

        Only a hybrid model saves work on boxes that are already `near` the truth.
        """
        seeds, split = (image_index, boxes, angles), len(Outcome._fields)
        *columns, doubtful = map_faces(self.first_look, pyramid, seeds, near and isinstance(self.landmarks, Hybrid))
        if self.second_look is not None and len(rows := doubtful.nonzero()[:, 0]):
            chosen = [column.index_select(0, rows) for column in (*seeds, *columns[split:])]
            revised = map_faces(self.look_again, pyramid, chosen)
            columns = [old.index_copy(0, rows, new) for old, new in zip(columns, revised, strict=True)]
        return Outcome(*columns[:split]), Verdict(*columns[split:])

    def resolutions(self) -> tuple[float, float]:
        """The width in pixels of a box in the coarsest view, and in the sharpest."""
        found = self.landmarks.resolutions() + (self.second_look.model.resolutions() if self.second_look else [])
        return min(found), max(found)

    def first_look(
        self, pyramid: Pyramid, near: bool, image_index: Tensor, boxes: Tensor, angles: Tensor
    ) -> tuple[Tensor, ...]:
        """The columns of an outcome and of a verdict, and (N,) whether a second look is due."""
        options = (True,) if near else ()
        fit = self.landmarks(pyramid, image_index, similarity.from_boxes(boxes, angles), *options)
        verdict = self.assessor.errors(fit, self.landmarks.mean, self.layout)
        threshold = torch.inf if self.second_look is None else self.second_look.threshold
        return *self._conclude(verdict, angles), *verdict, verdict.doubt > threshold

    def look_again(
        self, pyramid: Pyramid, image_index: Tensor, boxes: Tensor, angles: Tensor, *first: Tensor
    ) -> tuple[Tensor, ...]:
        """The columns of an outcome and of a verdict, from those of the `first` verdict."""
        assert self.second_look is not None
        starts = similarity.from_boxes(boxes, angles)
        verdict = self.second_look(pyramid, image_index, starts, Verdict(*first), self.layout)
        return *self._conclude(verdict, angles), *verdict

    def _conclude(self, verdict: Verdict, angles: Tensor) -> Outcome:
        points = similarity.apply(verdict.poses, verdict.shapes)
        quality, confidence = self.assessor(*self.assessor.errors.signs(verdict))
        poses = self.landmarks.frames_of(points)
        angles = torch.where(angles.isnan(), similarity.roll_of(poses), angles)
        return Outcome(points, quality, confidence, poses, angles)
