"""The boosted detector: a cascade proposes windows, and a last stage aligns each coarsely and scores it again."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.backend.chunks import cat_rows
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.detector.cascade import Cascade
from ftalign.models.detector.detections import Detections
from ftalign.models.detector.scanner import Scanner
from ftalign.models.detector.verifier import Verifier
from ftalign.models.module import BufferModule
from ftalign.models.provenance import Provenance
from ftalign.shapes import similarity

# Windows on one face are thinned lightly, since the best aligned need not be the cascade's favourite.
WINDOW_OVERLAP = 0.65
# But a window that scores far better than its neighbours needs no help from them.
EASING = 0.015


def propose(scanner: Scanner, cascade: Cascade, pyramid: Pyramid, min_size: float, turns: int = 0) -> Detections:
    """The windows that pass the cascade, for faces rolled anticlockwise by `turns` quarters."""
    nothing = torch.zeros(0, 4, dtype=torch.float32, device=pyramid.device)
    found = [(nothing[:, 0].long(), nothing, nothing[:, 0])]
    for atlases in scanner(pyramid, min_size, turns):
        chosen, scores = cascade(atlases)
        found.append((*atlases.locate(chosen, scanner.box_cells), scores))
    image_index, boxes, scores = (torch.cat(column) for column in zip(*found, strict=True))
    transforms = similarity.from_boxes(boxes, torch.zeros_like(scores))
    if turns:
        middle = (pyramid.sizes[image_index].float() - 1) / 2
        transforms[..., 2] -= middle.flip(1) if turns % 2 else middle
        ones = torch.ones_like(scores)
        transforms = similarity.compose(similarity.from_pose(middle, ones, ones * 90 * turns), transforms)
    return Detections(image_index, transforms, scores).thinned(WINDOW_OVERLAP, easing=EASING)


@dataclass(eq=False, repr=False)
class CascadeDetector(BufferModule):
    """`calibration` (3,) weighs the verifier's logit, the cascade's score and 1 into the logit of a face.

    `box_transform` (2, 3) moves a face's square onto the box that the landmark model was trained to start from.
    `min_size` and `rotations` serve calls that give none.
    """

    scanner: Scanner
    cascade: Cascade
    verifier: Verifier
    calibration: Tensor
    box_transform: Tensor
    min_size: float
    rotations: tuple[int, ...]
    provenance: Provenance

    def forward(
        self, pyramid: Pyramid, min_size: float | None, min_score: float, rotations: Sequence[int] | None
    ) -> Detections:
        """Faces sorted by picture, then by falling score."""
        min_size, rotations = min_size or self.min_size, rotations or self.rotations
        proposals = [propose(self.scanner, self.cascade, pyramid, min_size, turn // 90) for turn in rotations]
        windows = cat_rows(proposals)
        if not len(windows.scores):
            return windows
        return windows.concluded(
            self.verifier(pyramid, windows), self.calibration, min_size, min_score, self.box_transform
        )
