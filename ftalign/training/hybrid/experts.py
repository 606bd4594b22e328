"""Fitting one expert for each point."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend import ranks
from ftalign.backend.chunks import rows_per_chunk
from ftalign.models.hybrid import Experts
from ftalign.solvers.folded_ridge import Rows, folded_ridge
from ftalign.training.precision import round_to_half
from ftalign.training.random import Random

# Pairs of samples drawn for each feature that is kept, and at least.
PAIRS_PER_UNIT, MIN_PAIRS = 4, 256
# The spread of a feature before it is rectified, beside that of a descriptor's values.
UNIT_GAIN = 2.0


def fit_experts(
    descriptors: Tensor, moves: Tensor, weights: Tensor, units: int, penalty: float, random: Random
) -> tuple[Experts, Tensor]:
    """Experts and their (n, P * T) votes on this process's (n, P, D) descriptors.

    `moves` (N, P, T) and `weights` (P, N) are those of all processes.
    """
    moves = moves.transpose(0, 1)
    pairs = random.integers(moves.shape[1], 2, max(PAIRS_PER_UNIT * units, MIN_PAIRS))
    drawn = ranks.picked(descriptors, pairs.flatten()).transpose(0, 1)
    centre = drawn.mean(1, keepdim=True)
    directions, thresholds = _units((drawn - centre).unflatten(1, (2, -1)), moves[:, pairs], units)

    columns = []
    together = rows_per_chunk(moves.device, moves.shape[1] * 8)
    for points in (slice(first, first + together) for first in range(0, len(moves), together)):
        linear = descriptors[:, points].transpose(0, 1) - centre[points]
        rectified = torch.baddbmm(thresholds[points], linear, directions[points]).relu_()
        columns.append(folded_ridge(torch.cat([linear, rectified], 2), moves[points], Rows(weights[points]), penalty))
    solution, bias, votes = (torch.cat(column) for column in zip(*columns, strict=True))
    linear, rectified = solution.split([descriptors.shape[2], units], 1)
    joined = round_to_half(torch.cat([linear, directions], 2))
    offsets = torch.cat([bias[:, None], thresholds], 2) - centre @ joined
    mine, _ = ranks.place(len(descriptors), votes.device)
    return Experts(joined.mT, offsets.mT, rectified.mT), votes.transpose(0, 1).flatten(1)[mine]


def _units(descriptors: Tensor, moves: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """(P, D, count) directions and (P, 1, count) offsets, from (P, 2, M, D) and (P, 2, M, T) pairs of samples.

    Each feature parts two samples that look alike but must move differently, which is where a bend is needed.
    """
    first, second = descriptors.unbind(1)
    apart = (moves[:, 0] - moves[:, 1]).norm(dim=2)
    apart = apart.minimum(3 * apart.median(1, keepdim=True).values)
    steepest = (apart / (first - second).norm(dim=2).clamp_min(0.05)).topk(count).indices[..., None]
    one, other = (side.take_along_dim(steepest, 1) for side in (first, second))
    directions = F.normalize(one - other, dim=2)
    if count:
        spread = (first @ directions.mT).std((1, 2), keepdim=True)
        directions = round_to_half(directions * (UNIT_GAIN * first.std((1, 2), keepdim=True) / (spread + 1e-6)))
    return directions.mT, -((one + other) / 2 * directions).sum(2)[:, None]
