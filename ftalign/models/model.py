"""Everything that a model file holds."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.kernels.chunks import rows_per_chunk
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.assessor import Assessor
from ftalign.models.detector import Detector
from ftalign.models.fit import FACE_ELEMENTS
from ftalign.models.hierarchy import Hierarchy
from ftalign.models.hybrid import Hybrid
from ftalign.models.module import BufferModule
from ftalign.models.parts import Parts
from ftalign.models.provenance import Provenance
from ftalign.shapes.layout import Layout

Landmarks = Hybrid | Parts | Hierarchy


@dataclass(eq=False, repr=False)
class Model(BufferModule):
    method: str
    layout: Layout
    landmarks: Landmarks
    assessor: Assessor
    detector: Detector | None
    provenance: Provenance

    def forward(self, pyramid: Pyramid, image_index: Tensor, poses: Tensor) -> list[Tensor]:
        """(N, K, 2) points, (N,) quality and (N, K) confidence, from (N,) pictures and (N, 2, 3) box frames."""
        rows, results = rows_per_chunk(poses.device, FACE_ELEMENTS), []
        for index, starts in zip(image_index.split(rows), poses.split(rows), strict=True):
            fit = self.landmarks(pyramid, index, starts)
            results.append((fit.points(), *self.assessor(fit)))
        return [torch.cat(column) for column in zip(*results, strict=True)]
