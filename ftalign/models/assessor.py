"""How far a fit can be trusted."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.models.fit import Fit
from ftalign.models.module import BufferModule

# In box widths: smaller moves all mean that the fit has settled.
SETTLED = 1e-3


@dataclass(eq=False, repr=False)
class ErrorModel(BufferModule):
    """Guesses each point's log error from the last descriptors.

    `encoder` is (D, R), `decoder` (R, K) and `bias` (K,). `usual` (K,) is each point's median log error.
    """

    encoder: Tensor
    decoder: Tensor
    bias: Tensor
    usual: Tensor

    def forward(self, fit: Fit) -> tuple[Tensor, Tensor]:
        """(N, 3) clues to a fit's error and (N, K, 6) clues to its points' errors."""
        guess = torch.addmm(self.bias, fit.descriptors.flatten(1) @ self.encoder, self.decoder)
        moved = torch.hypot(*fit.step.unbind(2)).add_(SETTLED).log_()
        # Descriptors are short where the picture is flat.
        texture = fit.descriptors.mean((1, 2))
        whole = torch.stack([guess.mean(1), moved.mean(1), texture], 1)
        own = torch.stack([guess, moved, self.usual.expand_as(guess)], 2)
        return whole, torch.cat([own, whole[:, None].expand_as(own)], 2)


@dataclass(eq=False, repr=False)
class Assessor(BufferModule):
    """Logistic models on the clues: `fit_weights` (4,) and `point_weights` (7,) end in their biases.

    The tolerances are shares of the layout's normalising distance.
    """

    errors: ErrorModel
    fit_weights: Tensor
    point_weights: Tensor
    fit_tolerance: float
    point_tolerance: float

    def forward(self, fit: Fit) -> tuple[Tensor, Tensor]:
        """(N,) quality and (N, K) confidence."""
        whole, points = self.errors(fit)
        quality = whole @ self.fit_weights[:-1] + self.fit_weights[-1]
        return quality.sigmoid(), (points @ self.point_weights[:-1] + self.point_weights[-1]).sigmoid()
