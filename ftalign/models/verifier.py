"""The detector's last stage: it aligns each candidate coarsely and judges it again."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.kernels.chunks import map_chunks, rows_per_chunk
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.fit import FACE_ELEMENTS, Fit, recentre
from ftalign.models.hybrid import Hybrid, Probe
from ftalign.models.module import BufferModule
from ftalign.shapes import similarity

# The mean shape touches its square, so open mouths and turned heads need a little more room.
BOX_MARGIN = 1.07


def evidence(probe: Probe, fit: Fit, mean: Tensor) -> Tensor:
    """(N, D): what the judge sees of a fit. Fits to background drift, so their moves are evidence too."""
    moves = [(fit.shapes - mean).flatten(1).abs(), fit.step.flatten(1).abs()]
    return torch.cat([probe(fit.maps, fit.shapes).flatten(1), *moves], 1)


def refine(fit: Fit, mean: Tensor) -> Tensor:
    """The (N, 2, 3) poses of the faces' boxes."""
    poses, _ = recentre(fit.poses, fit.shapes, mean)
    return similarity.scaled(poses, BOX_MARGIN)


@dataclass(eq=False, repr=False)
class Verifier(BufferModule):
    """A small hybrid model, and a logistic judge of its evidence: `judge` (D + 1,) ends in its bias."""

    aligner: Hybrid
    probe: Probe
    judge: Tensor

    def forward(self, pyramid: Pyramid, image_index: Tensor, poses: Tensor) -> tuple[Tensor, Tensor]:
        """The (N, 2, 3) refined poses and the judge's (N,) logits."""

        def verify(index: Tensor, starts: Tensor) -> Tensor:
            fit = self.aligner(pyramid, index, starts)
            logits = evidence(self.probe, fit, self.aligner.mean) @ self.judge[:-1] + self.judge[-1]
            return torch.cat([refine(fit, self.aligner.mean).flatten(1), logits[:, None]], 1)

        results = map_chunks(verify, rows_per_chunk(poses.device, FACE_ELEMENTS), image_index, poses)
        return results[:, :6].unflatten(1, (2, 3)), results[:, 6]
