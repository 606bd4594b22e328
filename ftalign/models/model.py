"""Everything that a model file holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ftalign.backend.chunks import map_columns, take_rows
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.chunking import map_faces
from ftalign.models.detector.boosted import CascadeDetector
from ftalign.models.detector.network import NetworkDetector
from ftalign.models.detector.whole_picture import WholePicture
from ftalign.models.hierarchy.network import Hierarchy
from ftalign.models.hybrid import Hybrid
from ftalign.models.module import BufferModule
from ftalign.models.parts import Parts
from ftalign.models.provenance import Provenance
from ftalign.models.quality.estimate import ErrorEstimate, QualityModel
from ftalign.models.quality.second_look import SecondLook
from ftalign.shapes import similarity
from ftalign.shapes.layout import Layout

Landmarks = Hybrid | Parts | Hierarchy
# Those that search a picture, and those that a model may carry.
Detector = CascadeDetector | NetworkDetector
AnyDetector = Detector | WholePicture


class FitResults(NamedTuple):
    """As the fields of `Faces`, and the (N, 2, 3) `transforms` of the fits."""

    points: Tensor
    quality: Tensor
    confidence: Tensor
    transforms: Tensor
    angles: Tensor
    visibility: Tensor | None = None
    head_pose: Tensor | None = None


class FitStarts(NamedTuple):
    """Where fits begin: (N,) pictures, (N, 4) boxes, and (N,) rolls, which may be NaN for unknown."""

    image_index: Tensor
    boxes: Tensor
    angles: Tensor

    @classmethod
    def at(cls, image_index: Tensor, transforms: Tensor) -> Self:
        return cls(image_index, similarity.to_boxes(transforms), similarity.roll_of(transforms))


class Look(NamedTuple):
    results: FitResults
    estimate: ErrorEstimate


class Retry(NamedTuple):
    starts: FitStarts
    first: ErrorEstimate


@dataclass(eq=False, repr=False)
class Model(BufferModule):
    method: str
    layout: Layout
    landmarks: Landmarks
    second_look: SecondLook | None
    quality: QualityModel
    detector: AnyDetector | None
    provenance: Provenance
    max_objects: int | None = None
    """The most that a picture can show."""

    @property
    def has_visibility(self) -> bool:
        return False

    @property
    def has_head_pose(self) -> bool:
        return False

    def forward(self, pyramid: Pyramid, starts: FitStarts, near: bool = False) -> Look:
        """Fit a shape to each box. Only a hybrid model saves work on boxes that are already `near` the truth."""
        look = map_faces(self.first_look, pyramid, starts, near and isinstance(self.landmarks, Hybrid))
        if self.second_look is None or not len(
            rows := (look.estimate.first_log_error > self.second_look.threshold).nonzero()[:, 0]
        ):
            return look
        revised = map_faces(self.look_again, pyramid, take_rows(Retry(starts, look.estimate), rows))
        return map_columns(lambda old, new: old.index_copy(0, rows, new), look, revised)

    @cached_property
    def resolutions(self) -> tuple[float, float]:
        """The width in pixels of a box in the coarsest view, and in the sharpest."""
        found = self.landmarks.resolutions() + (self.second_look.model.resolutions() if self.second_look else [])
        return min(found), max(found)

    def first_look(self, pyramid: Pyramid, near: bool, starts: FitStarts) -> Look:
        options = (True,) if near else ()
        fit = self.landmarks(pyramid, starts.image_index, similarity.from_boxes(starts.boxes, starts.angles), *options)
        return self._conclude(self.quality.errors(fit, self.landmarks.mean, self.layout), starts.angles)

    def look_again(self, pyramid: Pyramid, retry: Retry) -> Look:
        assert self.second_look is not None
        image_index, boxes, angles = retry.starts
        estimate = self.second_look(
            pyramid, image_index, similarity.from_boxes(boxes, angles), retry.first, self.layout
        )
        return self._conclude(estimate, angles)

    def _conclude(self, estimate: ErrorEstimate, angles: Tensor) -> Look:
        points = similarity.apply(estimate.transforms, estimate.shapes)
        quality, confidence = self.quality(*self.quality.errors.calibration_features(estimate))
        transforms = self.landmarks.transforms_of(points)
        angles = torch.where(angles.isnan(), similarity.roll_of(transforms), angles)
        return Look(FitResults(points, quality, confidence, transforms, angles), estimate)
