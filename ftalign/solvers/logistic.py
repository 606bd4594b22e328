"""Logistic regression by Newton's method: each step is one weighted ridge solve."""

import torch
from torch import Tensor

from ftalign.solvers.ridge import ROWS, NormalEquations


def fit_logistic(features: Tensor, labels: Tensor, penalty: float, steps: int = 12) -> Tensor:
    """(D + 1,) weights, ending in the bias, for (N, D) features and (N,) boolean labels.

    Minimises the summed log loss plus `penalty` / 2 |weights|^2. Labels are moved half a sample towards each
    other, as in Platt scaling, so that a single class still gives a finite answer.
    """
    count, width = features.shape
    targets = (labels.float() * count + 0.5) / (count + 1)
    weights, bias = torch.zeros(width, device=features.device), torch.logit(targets.mean())
    for _ in range(steps):
        logit = torch.cat([rows.float() @ weights for rows in features.split(ROWS)]) + bias
        probability = logit.sigmoid()
        # The floor damps steps where the loss is flat, and does not move the optimum.
        curvature = (probability * (1 - probability)).clamp_min(1e-3)
        equations = NormalEquations.of(features, (logit + (targets - probability) / curvature)[:, None], curvature)
        weights, bias = (part[..., 0] for part in equations.solve(penalty / equations.count()))
    return torch.cat([weights, bias[None]])
