"""What every detector returns."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from ftalign.backend.chunks import take_rows
from ftalign.kernels.suppression import batched_nms
from ftalign.shapes import similarity

# Of the smaller box, so that a part of a face does not count as another face.
FACE_OVERLAP = 0.6


# Measured sizes are rough, so a face is dropped only when it is clearly below `min_size`.
SIZE_TOLERANCE = 0.8


class Detections(NamedTuple):
    """`image_index` (N,), `transforms` (N, 2, 3) that map the unit square to each box, and `scores` (N,)."""

    image_index: Tensor
    transforms: Tensor
    scores: Tensor

    @classmethod
    def none(cls, device: torch.device) -> Self:
        transforms = torch.zeros(0, 2, 3, dtype=torch.float32, device=device)
        return cls(transforms[:, 0, 0].long(), transforms, transforms[:, 0, 0])

    def is_empty(self) -> bool:
        """False in an export, where the count is a symbol."""
        return isinstance(count := self.scores.shape[0], int) and not count

    def take(self, rows: Tensor) -> Self:
        return take_rows(self, rows)

    def thinned(
        self, overlap: float, of_smaller: bool = False, easing: float = 0.0, wanted: Tensor | None = None
    ) -> Self:
        boxes = similarity.to_boxes(self.transforms)
        return self.take(batched_nms(boxes, self.scores, self.image_index, overlap, of_smaller, easing, wanted))

    def concluded(
        self, refined: Detections, calibration: Tensor, min_size: float, min_score: float, box_transform: Tensor
    ) -> Detections:
        """The faces among these proposals, given each one's `refined` square and logit."""
        logits = refined.scores * calibration[0] + self.scores * calibration[1] + calibration[2]
        wanted = (logits.sigmoid() >= min_score) & (
            similarity.scale_of(refined.transforms) >= SIZE_TOLERANCE * min_size
        )
        # Ranked by logit, since the probabilities of clear faces all round to 1.
        faces = refined._replace(scores=logits).thinned(FACE_OVERLAP, of_smaller=True, wanted=wanted)
        return Detections(
            faces.image_index, similarity.compose(faces.transforms, box_transform), faces.scores.sigmoid()
        )
