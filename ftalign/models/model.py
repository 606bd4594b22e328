"""Everything that a model file holds."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.kernels.chunks import rows_per_chunk
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.assessor import Assessor, Verdict
from ftalign.models.detector import Detector, WholePicture
from ftalign.models.fit import FACE_ELEMENTS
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


@dataclass(eq=False, repr=False)
class Model(BufferModule):
    method: str
    layout: Layout
    landmarks: Landmarks
    second_look: SecondLook | None
    assessor: Assessor
    detector: Finder | None
    provenance: Provenance

    def forward(self, pyramid: Pyramid, image_index: Tensor, poses: Tensor) -> list[Tensor]:
        """From (N,) pictures and (N, 2, 3) box frames: (N, K, 2) points, (N,) quality, (N, K) confidence, frames."""
        rows, results = rows_per_chunk(poses.device, FACE_ELEMENTS), []
        for index, starts in zip(image_index.split(rows), poses.split(rows), strict=True):
            results.append(self.conclude(self.examine(pyramid, index, starts)))
        return [torch.cat(column) for column in zip(*results, strict=True)]

    def examine(self, pyramid: Pyramid, image_index: Tensor, poses: Tensor, near: bool = False) -> Verdict:
        verdict = self.first_look(pyramid, image_index, poses, near)
        if self.second_look is None:
            return verdict
        return self.second_look(pyramid, image_index, poses, verdict, self.layout)

    def first_look(self, pyramid: Pyramid, image_index: Tensor, poses: Tensor, near: bool) -> Verdict:
        """Only a hybrid model saves work on frames that are already `near` the truth."""
        options = (near,) if isinstance(self.landmarks, Hybrid) else ()
        fit = self.landmarks(pyramid, image_index, poses, *options)
        return self.assessor.errors(fit, self.landmarks.mean, self.layout)

    def conclude(self, verdict: Verdict) -> tuple[Tensor, ...]:
        points = similarity.apply(verdict.poses, verdict.shapes)
        quality, confidence = self.assessor(*self.assessor.errors.signs(verdict))
        return points, quality, confidence, similarity.fit(self.landmarks.mean, points)
