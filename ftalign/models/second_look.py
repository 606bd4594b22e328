"""A slower, hardier model, spent only on the faces whose first fit is in doubt."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.kernels.pyramid import Pyramid
from ftalign.models.assessor import ErrorModel, Verdict
from ftalign.models.hybrid import Hybrid
from ftalign.models.module import BufferModule
from ftalign.shapes import similarity
from ftalign.shapes.layout import Layout

# A look fades in over this much doubt, so that a result never jumps as doubt crosses its threshold.
FADE = 0.04
# In box widths: a first fit further than this from the second was lost, and is not averaged in.
LOST = 0.08


@dataclass(eq=False, repr=False)
class SecondLook(BufferModule):
    """`model` fits again the faces whose doubt passes `threshold`, and `errors` guesses its errors."""

    model: Hybrid
    errors: ErrorModel
    threshold: float

    def forward(self, pyramid: Pyramid, image_index: Tensor, boxes: Tensor, first: Verdict, layout: Layout) -> Verdict:
        """Revise the verdicts on fits that started from the (N, 2, 3) frames `boxes`."""
        # Either the box or the first fit may be what is wrong.
        starts = self.model.recentre(first.poses, first.shapes)[0].lerp(boxes, 0.5)
        fit = self.model(pyramid, image_index, starts)
        moves = similarity.apply(similarity.invert(first.poses), fit.points()) - first.shapes
        # Two models err differently, so their mean is better than either.
        agreement = (torch.hypot(*moves.unbind(2)).mean(1) / LOST).square_().neg_().exp_()
        again = ((first.doubt - self.threshold) / FADE).clamp_(0, 1)
        share = again * (1 - agreement / 2)
        moves = moves * share[:, None, None]
        guesses = first.guesses.lerp(self.errors(fit, self.model.mean, layout).guesses, share[:, None])
        return first._replace(shapes=first.shapes + moves, guesses=guesses, moves=moves, again=again)
