"""How far a fit can be trusted."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ftalign.kernels.primitives import product, stored
from ftalign.models.fit import Fit
from ftalign.models.hybrid import Experts
from ftalign.models.module import BufferModule
from ftalign.shapes.layout import Layout

# In box widths: smaller moves all mean that the fit has settled.
SETTLED = 1e-3
# In box widths: about how far two good fits differ.
DISAGREEMENT = 0.02


class Verdict(NamedTuple):
    """(N, K, 2) `shapes` in the frames `poses`, with (N, K + 1) `guesses` at the log error of each point and of all.

    `doubt` (N,) is the last of those for the first fit, and `clues` (N, 4) are about that too. A second look
    was taken as far as `again` (N,) says, from 0 to 1, and made the (N, K, 2) `moves`.
    """

    poses: Tensor
    shapes: Tensor
    guesses: Tensor
    doubt: Tensor
    clues: Tensor
    moves: Tensor
    again: Tensor


def error_clues(fit: Fit, guesses: list[Tensor], mean: Tensor, layout: Layout) -> Tensor:
    """(N, G + 3K + 4): the experts' (N, G) guesses, how the points last moved and where they lie, and four sums."""
    moved = torch.hypot(*fit.step.unbind(2)).add_(SETTLED).log_().div_(8)
    unusual = (fit.shapes - mean).flatten(1).abs_().mul_(4)
    # Errors are divided by the normalising distance, which shrinks as a head turns.
    size = (layout.normalising_distance(fit.shapes) + SETTLED).log()
    # Descriptors are short where the picture is flat.
    texture = fit.descriptors[0].float().mean((1, 2))
    whole = [moved.mean(1), unusual.mean(1), size, texture]
    return torch.cat([*guesses, moved, unusual, torch.stack(whole, 1)], 1)


@dataclass(eq=False, repr=False)
class ErrorModel(BufferModule):
    """Guesses the log error of each point and of the whole fit. Each of its descriptors has an expert.

    `weights` (G + 3K + 4, K + 1) and `bias` (K + 1,) read the clues. `usual` (K,) is each point's median log error.
    """

    experts: list[Experts]
    weights: Tensor
    bias: Tensor
    usual: Tensor
    matrices = ("weights",)

    def forward(self, fit: Fit, mean: Tensor, layout: Layout) -> Verdict:
        votes = [experts(own.float()) for experts, own in zip(self.experts, fit.descriptors, strict=True)]
        clues = error_clues(fit, votes, mean, layout)
        guesses = product(stored(clues), self.weights, self.bias)
        unmoved = torch.zeros_like(fit.shapes), torch.zeros_like(guesses[:, 0])
        return Verdict(fit.poses, fit.shapes, guesses, guesses[:, -1], clues[:, -4:], *unmoved)

    def signs(self, verdict: Verdict) -> tuple[Tensor, Tensor]:
        """(N, 8) signs of a fit's error, and (N, K, 3) more of its points'."""
        changed, guesses = torch.hypot(*verdict.moves.unbind(2)).div_(DISAGREEMENT).log1p_(), verdict.guesses
        whole = torch.stack([guesses[:, -1], verdict.doubt, verdict.again, changed.mean(1), *verdict.clues.T], 1)
        return whole, torch.stack([guesses[:, :-1], self.usual.expand_as(changed), changed], 2)


@dataclass(eq=False, repr=False)
class Assessor(BufferModule):
    """Logistic models on the signs: `fit_weights` (9,) and `point_weights` (12,) end in their biases.

    The tolerances are shares of the layout's normalising distance.
    """

    errors: ErrorModel
    fit_weights: Tensor
    point_weights: Tensor
    fit_tolerance: float
    point_tolerance: float

    @classmethod
    def untrained(cls, errors: ErrorModel, fit_tolerance: float, point_tolerance: float) -> Self:
        """Gives one half for everything."""
        return cls(errors, errors.bias.new_zeros(9), errors.bias.new_zeros(12), fit_tolerance, point_tolerance)

    def forward(self, whole: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        """(N,) quality and (N, K) confidence."""
        for_own, for_whole, bias = self.point_weights[:, None].split([own.shape[2], whole.shape[1], 1])
        quality = product(whole, self.fit_weights[:-1, None], self.fit_weights[-1])
        confidence = product(own.flatten(0, 1), for_own).view(own.shape[:2]) + product(whole, for_whole, bias)
        return quality[:, 0].sigmoid(), confidence.sigmoid_()
