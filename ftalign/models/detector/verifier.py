"""The detector's last stage: it aligns each candidate coarsely and scores it again."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.kernels.primitives import product
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.chunking import map_faces
from ftalign.models.detector.detections import Detections
from ftalign.models.hybrid import DescriptorSampler, Hybrid
from ftalign.models.module import BufferModule
from ftalign.shapes import similarity

# The mean shape touches its square, so open mouths and turned heads need a little more room.
BOX_MARGIN = 1.07


def examine(
    aligner: Hybrid, sampler: DescriptorSampler, pyramid: Pyramid, image_index: Tensor, windows: Tensor
) -> tuple[Tensor, Tensor]:
    """The (N, 2, 3) aligned transforms of (N, 2, 3) windows, and (N, D) features for the head.

    Fits to background drift, so their moves are evidence too.
    """
    fit = aligner(pyramid, image_index, windows)
    transforms = similarity.compose(fit.transforms, aligner.transforms_of(fit.shapes))
    drift = similarity.compose(similarity.invert(transforms), windows)
    features = [sampler(fit.maps, fit.shapes), (fit.shapes - aligner.mean).abs(), fit.step.abs(), drift]
    return transforms, torch.cat([clue.flatten(1) for clue in features], 1)


@dataclass(eq=False, repr=False)
class Verifier(BufferModule):
    """A small hybrid model, and a linear head on its features.

    `head` (D + 1, 4) ends in its bias. It gives the logit of a face, and a correction to the box's x, y and log
    size, since fits to profiles, which the aligner has not seen, come out small and to one side.
    """

    aligner: Hybrid
    sampler: DescriptorSampler
    head: Tensor
    matrices = ("head",)

    def forward(self, pyramid: Pyramid, windows: Detections) -> Detections:
        """The faces' boxes, with logits as their scores."""
        return map_faces(self.verify, pyramid, windows, padded=True)

    def verify(self, pyramid: Pyramid, windows: Detections) -> Detections:
        transforms, evidence = examine(self.aligner, self.sampler, pyramid, windows.image_index, windows.transforms)
        logits, shift, growth = product(evidence, self.head[:-1], self.head[-1]).split([1, 2, 1], 1)
        linear = transforms[..., :2] * (growth.clamp(-1, 1).exp() * BOX_MARGIN)[..., None]
        transforms = torch.cat([linear, similarity.apply(transforms, shift[:, None]).mT], 2)
        return Detections(windows.image_index, transforms, logits[:, 0])
