"""Ridge regression on sharded features, with missing targets, and with honest predictions for its own samples."""

from functools import reduce
from operator import add
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.backend import ranks
from ftalign.solvers.ridge import ROWS, NormalEquations

# Each round leaves about the missing share of a guess's pull on the solution.
MISSING_ROUNDS = 4


class Rows(NamedTuple):
    """How N samples count: their (..., N) `weights`, which (N, T) targets are `known`, and their (N,) `folds`.

    In-sample predictions are too good, and those of a solution that lacks the sample's fold too poor.
    `held_out` is the share of the second in the blend.
    """

    weights: Tensor
    known: Tensor | None = None
    folds: Tensor | None = None
    held_out: float = 0.5


class FoldedRidge(NamedTuple):
    """A ridge solution on all samples, and (..., N, T) predictions as good as it will make on new ones."""

    weights: Tensor
    bias: Tensor
    predictions: Tensor


def folded_ridge(features: Tensor, targets: Tensor, rows: Rows, penalty: float) -> FoldedRidge:
    """From this process's (..., n, D) features and all (..., N, T) targets.

    `penalty` is relative to the features' mean variance. Targets that are not known only start the solution:
    they are replaced by its own predictions until they no longer pull on it.
    """
    mine, _ = ranks.place(features.shape[-2], features.device)
    targets, weights = targets[..., mine, :], rows.weights[..., mine]
    members: list[Tensor | slice] = [slice(None)]
    if rows.folds is not None:
        members = [(rows.folds[mine] == fold).nonzero()[:, 0] for fold in rows.folds.unique()]
    parts = [
        NormalEquations.of(features[..., m, :], targets[..., m, :], weights[..., m]).of_all_ranks() for m in members
    ]
    total = reduce(add, parts)
    strength = penalty * total.mean_variance() + 1e-6
    solution, bias = total.solve(strength)

    for known in [] if rows.known is None else [rows.known[mine]] * MISSING_ROUNDS:
        filled = torch.where(known, targets, _predict(features, solution, bias))
        for part, m in zip(parts, members, strict=True):
            part.moment = ranks.summed(_moment(features[m], filled[m] * weights[m, None]))
        total.moment = reduce(add, (part.moment for part in parts))
        solution, bias = total.solve(strength)

    predictions = torch.empty_like(targets)
    for part, m in zip(parts, members, strict=True):
        others = (total - part).solve(strength) if len(parts) > 1 else (solution, bias)
        blended = (whole.lerp(other, rows.held_out) for whole, other in zip((solution, bias), others, strict=True))
        predictions[..., m, :] = _predict(features[..., m, :], *blended)
    return FoldedRidge(solution, bias, ranks.gathered(predictions, -2))


def _predict(features: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return torch.cat([chunk.float() @ weights for chunk in features.split(ROWS, -2)], -2).add_(bias[..., None, :])


def _moment(features: Tensor, targets: Tensor) -> Tensor:
    products = (x.float().T @ y for x, y in zip(features.split(ROWS), targets.split(ROWS), strict=True))
    return torch.cat([reduce(add, products), targets.sum(0, keepdim=True)])
