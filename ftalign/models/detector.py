"""The face detector: a cascade proposes windows, and a last stage aligns each coarsely and judges it again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.suppression import suppress
from ftalign.models.cascade import Cascade
from ftalign.models.module import BufferModule
from ftalign.models.provenance import Provenance
from ftalign.models.scanner import Scanner
from ftalign.models.verifier import Verifier
from ftalign.shapes import similarity

# Windows on one face are thinned lightly, since the best aligned need not be the cascade's favourite.
WINDOW_OVERLAP = 0.65
# But a window that scores far better than its neighbours needs no help from them.
EASING = 0.015
# Of the smaller box, so that a part of a face does not count as another face.
FACE_OVERLAP = 0.6
# Measured sizes are rough, so a face is dropped only when it is clearly below `min_size`.
SIZE_TOLERANCE = 0.8


class Detections(NamedTuple):
    """`image_index` (N,), `poses` (N, 2, 3) that map the unit square to each box, and `scores` (N,)."""

    image_index: Tensor
    poses: Tensor
    scores: Tensor

    def take(self, rows: Tensor) -> Self:
        return type(self)(*(column[rows] for column in self))

    def thinned(self, overlap: float, of_smaller: bool = False, easing: float = 0.0) -> Self:
        boxes = similarity.to_boxes(self.poses)
        return self.take(suppress(boxes, self.scores, self.image_index, overlap, of_smaller, easing))


def propose(scanner: Scanner, cascade: Cascade, pyramid: Pyramid, min_size: float, turns: int = 0) -> Detections:
    """The windows that pass the cascade, for faces rolled anticlockwise by `turns` quarters."""
    nothing = torch.zeros(0, 4, dtype=torch.float32, device=pyramid.device)
    found = [(nothing[:, 0].long(), nothing, nothing[:, 0])]
    for sheet in scanner(pyramid, min_size, turns):
        chosen, scores = cascade(sheet)
        found.append((*sheet.locate(chosen, scanner.box_cells), scores))
    image_index, boxes, scores = (torch.cat(column) for column in zip(*found, strict=True))
    poses = similarity.from_boxes(boxes, torch.zeros_like(scores))
    if turns:
        middle = (pyramid.sizes[image_index].float() - 1) / 2
        poses[..., 2] -= middle.flip(1) if turns % 2 else middle
        ones = torch.ones_like(scores)
        poses = similarity.compose(similarity.from_pose(middle, ones, ones * 90 * turns), poses)
    return Detections(image_index, poses, scores).thinned(WINDOW_OVERLAP, easing=EASING)


@dataclass(eq=False, repr=False)
class Detector(BufferModule):
    """`calibration` (3,) weighs the judge's logit, the cascade's score and 1 into the logit of a face.

    `box_frame` (2, 3) moves a face's square onto the box that the landmark model was trained to start from.
    `min_size` and `rotations` serve calls that give none.
    """

    scanner: Scanner
    cascade: Cascade
    verifier: Verifier
    calibration: Tensor
    box_frame: Tensor
    min_size: float
    rotations: tuple[int, ...]
    provenance: Provenance

    def forward(
        self, pyramid: Pyramid, min_size: float | None, min_score: float, rotations: Sequence[int] | None
    ) -> Detections:
        """Faces sorted by picture, then by falling score."""
        min_size, rotations = min_size or self.min_size, rotations or self.rotations
        proposals = [propose(self.scanner, self.cascade, pyramid, min_size, turn // 90) for turn in rotations]
        windows = Detections(*(torch.cat(column) for column in zip(*proposals, strict=True)))
        if not len(windows.scores):
            return windows
        poses, judged = self.verifier(pyramid, windows.image_index, windows.poses)
        logits = judged * self.calibration[0] + windows.scores * self.calibration[1] + self.calibration[2]
        wanted = (logits.sigmoid() >= min_score) & (similarity.scale_of(poses) >= SIZE_TOLERANCE * min_size)
        # Ranked by logit, since the probabilities of clear faces all round to 1.
        faces = Detections(windows.image_index, poses, logits).take(wanted.nonzero()[:, 0])
        faces = faces.thinned(FACE_OVERLAP, of_smaller=True)
        return Detections(faces.image_index, similarity.compose(faces.poses, self.box_frame), faces.scores.sigmoid())


@dataclass(eq=False, repr=False)
class WholePicture(BufferModule):
    """Finds exactly one object in each picture. `box_frame` (2, 3) is its usual box in the picture's frame."""

    box_frame: Tensor

    @staticmethod
    def frames(sizes: Tensor) -> Tensor:
        """(B, 2, 3): the squares with the centres and areas of pictures of these (B, 2) widths and heights."""
        return similarity.from_pose((sizes - 1) / 2, sizes.prod(1).sqrt(), torch.zeros_like(sizes[:, 0]))

    def forward(self, pyramid: Pyramid, *options: object) -> Detections:
        """The detector's options do not apply."""
        poses = similarity.compose(self.frames(pyramid.sizes.float()), self.box_frame)
        return Detections(torch.arange(len(poses), device=poses.device), poses, torch.ones_like(poses[:, 0, 0]))
