"""The detector's last stage: it aligns each candidate coarsely and judges it again."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.kernels.primitives import product
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.batches import map_faces
from ftalign.models.hybrid import Hybrid, Probe
from ftalign.models.module import BufferModule
from ftalign.shapes import similarity

# The mean shape touches its square, so open mouths and turned heads need a little more room.
BOX_MARGIN = 1.07


def examine(
    aligner: Hybrid, probe: Probe, pyramid: Pyramid, image_index: Tensor, windows: Tensor
) -> tuple[Tensor, Tensor]:
    """The (N, 2, 3) aligned poses of (N, 2, 3) windows, and (N, D) evidence for the judge.

    Fits to background drift, so their moves are evidence too.
    """
    fit = aligner(pyramid, image_index, windows)
    poses = similarity.compose(fit.poses, aligner.frames_of(fit.shapes))
    drift = similarity.compose(similarity.invert(poses), windows)
    clues = [probe(fit.maps, fit.shapes), (fit.shapes - aligner.mean).abs(), fit.step.abs(), drift]
    return poses, torch.cat([clue.flatten(1) for clue in clues], 1)


@dataclass(eq=False, repr=False)
class Verifier(BufferModule):
    """A small hybrid model, and a linear judge of its evidence.

    `judge` (D + 1, 4) ends in its bias. It gives the logit of a face, and a correction to the box's x, y and log
    size, since fits to profiles, which the aligner has not seen, come out small and to one side.
    """

    aligner: Hybrid
    probe: Probe
    judge: Tensor
    matrices = ("judge",)

    def forward(self, pyramid: Pyramid, image_index: Tensor, poses: Tensor) -> tuple[Tensor, Tensor]:
        """The (N, 2, 3) poses of the faces' boxes, and the judge's (N,) logits."""
        poses, logits = map_faces(self.verify, pyramid, (image_index, poses), padded=True)
        return poses, logits

    def verify(self, pyramid: Pyramid, image_index: Tensor, windows: Tensor) -> tuple[Tensor, Tensor]:
        poses, evidence = examine(self.aligner, self.probe, pyramid, image_index, windows)
        logits, shift, growth = product(evidence, self.judge[:-1], self.judge[-1]).split([1, 2, 1], 1)
        linear = poses[..., :2] * (growth.clamp(-1, 1).exp() * BOX_MARGIN)[..., None]
        return torch.cat([linear, similarity.apply(poses, shift[:, None]).mT], 2), logits[:, 0]
