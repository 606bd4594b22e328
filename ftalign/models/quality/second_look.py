"""A slower, hardier model, spent only on the faces whose first fit is in doubt."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.kernels.pyramid import Pyramid
from ftalign.models.hybrid import Hybrid
from ftalign.models.module import BufferModule
from ftalign.models.quality.estimate import ErrorEstimate, ErrorModel
from ftalign.shapes import similarity
from ftalign.shapes.layout import Layout

# A look fades in over this much log error, so that a result never jumps at the threshold.
FADE = 0.04
# In box widths: a first fit further than this from the second was lost, and is not averaged in.
LOST = 0.08
# A face that is wholly hidden counts as this much more log error.
COVERED = 2.0


@dataclass(eq=False, repr=False)
class SecondLook(BufferModule):
    """`model` fits again the faces whose `doubt` passes `threshold`, and `errors` estimates its own errors."""

    model: Hybrid
    errors: ErrorModel
    threshold: float

    @staticmethod
    def doubt(first: ErrorEstimate) -> Tensor:
        """(N,): the estimated log error, and more for a covered face, on which the second look gains most."""
        return (
            first.first_log_error if first.in_view is None else first.first_log_error - COVERED * first.in_view.mean(1)
        )

    def forward(
        self, pyramid: Pyramid, image_index: Tensor, box_transforms: Tensor, first: ErrorEstimate, layout: Layout
    ) -> ErrorEstimate:
        """Revise the estimates of fits that started from the (N, 2, 3) `box_transforms`."""
        # Either the box or the first fit may be what is wrong.
        starts = self.model.recentre(first.transforms, first.shapes)[0].lerp(box_transforms, 0.5)
        fit = self.model(pyramid, image_index, starts)
        moves = similarity.apply(similarity.invert(first.transforms), fit.points()) - first.shapes
        # Two models err differently, so their mean is better than either.
        agreement = (torch.hypot(*moves.unbind(2)).mean(1) / LOST).square_().neg_().exp_()
        refit_weight = ((self.doubt(first) - self.threshold) / FADE).clamp_(0, 1)
        share = refit_weight * (1 - agreement / 2)
        moves = moves * share[:, None, None]
        second = self.errors(fit, self.model.mean, layout)
        log_errors, in_view = first.log_errors.lerp(second.log_errors, share[:, None]), first.in_view
        if in_view is not None and second.in_view is not None:
            in_view = in_view.lerp(second.in_view, share[:, None])
        return first._replace(
            shapes=first.shapes + moves, log_errors=log_errors, moves=moves, refit_weight=refit_weight, in_view=in_view
        )
