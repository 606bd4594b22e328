"""Everything that a model file holds."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ftalign.backend.chunks import map_columns
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.chunking import map_faces
from ftalign.models.detector.boosted import CascadeDetector
from ftalign.models.detector.network import NetworkDetector
from ftalign.models.detector.whole_picture import WholePicture
from ftalign.models.fit import Found
from ftalign.models.hierarchy.network import Hierarchy
from ftalign.models.hybrid import Hybrid
from ftalign.models.module import BufferModule
from ftalign.models.parts import Parts
from ftalign.models.provenance import Provenance
from ftalign.models.quality.estimate import Assessment, ErrorEstimate, QualityModel, unmirrored, where_rows
from ftalign.models.quality.second_look import SecondLook
from ftalign.models.revising import revise
from ftalign.models.turned import OUTLINED, HeadPoseModel, TurnedCascade, Turns, ramp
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
    assessment: Assessment
    estimate: ErrorEstimate


class Retry(NamedTuple):
    found: Found
    first: ErrorEstimate


class Routes(NamedTuple):
    found: Found
    yaws: Tensor
    turned_share: Tensor


class Fitted(NamedTuple):
    """Fits, and an (N,) angle of each."""

    assessment: Assessment
    angles: Tensor


@dataclass(eq=False, repr=False)
class Model(BufferModule):
    """`max_objects` is the most that a picture can show. With `two_sided`, objects may be mirror images.

    `grey_weights` make grey of red, green and blue, where the usual ones would lose what marks the points.
    """

    method: str
    layout: Layout
    landmarks: Landmarks
    second_look: SecondLook | None
    quality: QualityModel
    detector: AnyDetector | None
    provenance: Provenance
    max_objects: int | None = None
    turned: TurnedCascade | None = None
    head_pose: HeadPoseModel | None = None
    two_sided: bool = False
    grey_weights: tuple[float, float, float] | None = None

    @property
    def has_visibility(self) -> bool:
        return self.quality.view_weights is not None

    @property
    def has_head_pose(self) -> bool:
        return self.head_pose is not None

    @cached_property
    def resolutions(self) -> tuple[float, float]:
        """The width in pixels of a box in the coarsest view, and in the sharpest."""
        others = [part.model for part in (self.second_look, self.turned) if part is not None]
        found = [width for model in (self.landmarks, *others) for width in model.resolutions()]
        return min(found), max(found)

    def fit(self, pyramid: Pyramid, starts: FitStarts, near: bool = False) -> FitResults:
        """Fit a shape to each box. Only a hybrid model saves work on boxes that are already `near` the truth."""
        near = near and isinstance(self.landmarks, Hybrid)
        if self.turned is not None:
            assessment = self._by_pose(self.turned, pyramid, starts, near)
        else:
            boxes = similarity.from_boxes(starts.boxes, starts.angles)
            assessment = self.look(pyramid, Found(starts.image_index, boxes, boxes, None), near).assessment
            if self.two_sided:
                boxes = similarity.reflected(boxes, everywhere := torch.ones_like(starts.angles, dtype=torch.bool))
                other = self.look(pyramid, Found(starts.image_index, boxes, boxes, None), near).assessment
                assessment = _better(assessment, unmirrored(other, everywhere, self.layout))
        return map_faces(self.conclude, pyramid, Fitted(assessment, starts.angles), light=True)

    def look(self, pyramid: Pyramid, found: Found, near: bool = False) -> Look:
        """The frontal cascade, and the second look where that is in doubt."""
        look = map_faces(self.first_look, pyramid, found, near)
        if self.second_look is None:
            return look
        doubtful = self.second_look.doubt(look.estimate) > self.second_look.threshold
        return revise(
            look, doubtful, partial(map_faces, self.look_again, pyramid, rare=True), Retry(found, look.estimate)
        )

    def _by_pose(self, turned: TurnedCascade, pyramid: Pyramid, starts: FitStarts, near: bool) -> Assessment:
        found, yaws, share = map_faces(self.route, pyramid, starts, near)

        def frontal(chosen: Found) -> Fitted:
            assessment, estimate = self.look(pyramid, chosen, near=True)
            return Fitted(assessment, turned.yaws(estimate.shapes))

        assessment, refined = revise(Fitted(self._unfitted(yaws), yaws), share < 1, frontal, found)
        share = share.maximum(turned.share_in_doubt(refined, assessment.log_error))
        turns = Turns(found, yaws + refined < 0, share, assessment)
        return revise(assessment, share > 0, partial(self._turned_or_lost, turned, pyramid), turns)

    def _turned_or_lost(self, turned: TurnedCascade, pyramid: Pyramid, turns: Turns) -> Assessment:
        look = partial(map_faces, self.look_turned, pyramid, rare=True)

        def either_way(lost: Turns) -> Assessment:
            both, count = look(turned.both_ways(lost, self.layout)), lost.share.shape[0]
            return _better(map_columns(lambda rows: rows[:count], both), map_columns(lambda rows: rows[count:], both))

        assessment = look(turns)
        share = turned.share_if_lost(assessment.log_error)
        return revise(assessment, share > 0, either_way, turns._replace(share=share, earlier=assessment))

    def _unfitted(self, like: Tensor) -> Assessment:
        zeros = like.new_zeros(like.shape[0], len(self.layout), 2)
        return Assessment(zeros, zeros[:, 0, 0], zeros[..., 0], zeros[..., 0], zeros[:, 0, 0])

    def route(self, pyramid: Pyramid, near: bool, starts: FitStarts) -> Routes:
        assert self.turned is not None and isinstance(self.landmarks, Hybrid)
        transforms = boxes = similarity.from_boxes(starts.boxes, starts.angles)
        shapes = self.landmarks.mean.expand(boxes.shape[0], -1, -1)
        if not near:
            transforms, shapes = self.landmarks.search(pyramid, starts.image_index, boxes)
        yaws = self.turned.yaws(shapes)
        return Routes(Found(starts.image_index, boxes, transforms, shapes), yaws, self.turned.share(yaws))

    def first_look(self, pyramid: Pyramid, near: bool, found: Found) -> Look:
        options = (True, found.shapes) if near else ()
        fit = self.landmarks(pyramid, found.image_index, found.transforms, *options)
        return self._assessed(self.quality.errors(fit, self.landmarks.mean, self.layout))

    def look_again(self, pyramid: Pyramid, retry: Retry) -> Look:
        assert self.second_look is not None
        found, first = retry
        return self._assessed(self.second_look(pyramid, found.image_index, found.boxes, first, self.layout))

    def look_turned(self, pyramid: Pyramid, turns: Turns) -> Assessment:
        assert self.turned is not None
        return self.turned(pyramid, turns, self.layout)

    def _assessed(self, estimate: ErrorEstimate) -> Look:
        return Look(self.quality(estimate), estimate)

    def conclude(self, pyramid: Pyramid, fitted: Fitted) -> FitResults:
        (points, quality, confidence, visibility, _), angles = fitted
        transforms, head_pose = self.transforms_of(points), None
        angles = torch.where(angles.isnan(), similarity.roll_of(transforms), angles)
        if self.head_pose is not None:
            head_pose = self.head_pose(transforms, similarity.apply(similarity.invert(transforms), points))
        return FitResults(points, quality, confidence, self.boxed(transforms, points), angles, visibility, head_pose)

    def transforms_of(self, points: Tensor) -> Tensor:
        """The (N, 2, 3) transforms that put the mean shape nearest to (N, K, 2) points."""
        if self.two_sided:
            return similarity.unreflected(similarity.fit_or_reflect(self.landmarks.mean, points))
        return self.landmarks.transforms_of(points)

    def boxed(self, transforms: Tensor, points: Tensor) -> Tensor:
        """The points' `transforms_of`, as those of their boxes, which for turned heads follow the outline."""
        if self.turned is None:
            return transforms
        shapes = similarity.apply(similarity.invert(transforms), points)
        outlined = similarity.compose(transforms, similarity.to_outline(self.landmarks.mean, shapes))
        return transforms.lerp(outlined, ramp(self.turned.yaws(shapes).abs(), OUTLINED)[:, None, None])


def _better(first: Assessment, second: Assessment) -> Assessment:
    """For each face, the fit with the lower estimated error."""
    return map_columns(partial(where_rows, second.log_error < first.log_error), second, first)
