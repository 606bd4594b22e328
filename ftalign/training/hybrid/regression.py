"""Fitting one `Regressor`, with honest predictions for its own training samples."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend import ranks
from ftalign.models.hybrid import Regressor
from ftalign.solvers.folded_ridge import Rows, folded_ridge
from ftalign.solvers.pca import fit_pca
from ftalign.solvers.ridge import ROWS, NormalEquations
from ftalign.training.config import StageConfig
from ftalign.training.precision import round_to_half
from ftalign.training.random import Random

# The shape's spread beside the descriptors', which are far noisier, so that one penalty suits both.
SHAPE_GAIN = 3.0
# Anchors are placed in this many modes of the displacement, with this radius relative to its spread.
ANCHOR_MODES, ANCHOR_RADIUS = 6, 0.4
# The Gaussian model of the code is overconfident, so its log likelihoods are scaled down.
ANCHOR_SHARPNESS = 0.4
# The code's spread beside the anchors' probabilities, and the penalty of the ridge that joins them.
CODE_GAIN, DECODER_PENALTY = 0.02, 0.1


def robust_weights(errors: Tensor, medians: float) -> Tensor:
    """Weights for (..., N) errors. Least squares alone would spend itself on the few fits that are already lost."""
    errors = errors + 1e-9
    return (medians * errors.median(-1, keepdim=True).values / errors).clamp_max(1)


def fit_regressor(
    features: Tensor, shapes: Tensor, moves: Tensor, rows: Rows, config: StageConfig, random: Random
) -> tuple[Regressor, Tensor]:
    """Fit (N, 2K) moves of (N, K, 2) shapes, and predict them about as well as the regressor will on new samples.

    `features` (n, D) are this process's.
    """
    flat, outputs = shapes.flatten(1), moves.shape[1]
    mine, _ = ranks.place(len(features), features.device)
    typical = ranks.picked(features, random.integers(len(moves), ROWS))
    shape_gain = typical.var(0).mean().sqrt() / (flat.var(0).mean().sqrt() + 1e-3) * (1 if config.local else SHAPE_GAIN)
    centre = round_to_half(typical.mean(0))
    features = torch.cat([features, ((flat[mine] - flat.mean(0)) * shape_gain).to(features.dtype)], 1)
    features[:, :-outputs] -= centre.to(features.dtype)

    anchors = random.permutation(len(moves))[: config.anchors]
    nearness = _nearness(moves, anchors)
    known = None if rows.known is None else F.pad(rows.known, (0, len(anchors)), value=True)
    linear = folded_ridge(features, torch.cat([moves, nearness], 1), rows._replace(known=known), config.penalty)
    del features
    # Reduced-rank regression: only the directions that the predictions use are kept.
    basis = directions = fit_pca(linear.predictions[:, :outputs], config.rank).components
    if config.anchors:
        basis = torch.block_diag(directions, fit_pca(linear.predictions[:, outputs:], config.anchor_rank).components)
    usual = linear.predictions.mean(0)
    code = linear.predictions.sub_(usual) @ basis
    scale = 1 / (code.std(0) + 1e-4)
    basis, code = basis * scale, code * scale
    encoder, shape_encoder = (linear.weights @ basis).split([len(centre), outputs])
    encoder, shape_encoder = round_to_half(encoder), shape_encoder * shape_gain
    code_bias = (linear.bias - usual) @ basis - centre @ encoder - flat.mean(0) @ shape_encoder
    del linear

    decoder = directions.T / scale[: directions.shape[1], None]
    scores, score_bias = _anchor_scores(code, nearness, anchors)
    regressor = Regressor(encoder, shape_encoder, code_bias, scores, score_bias, decoder, usual[:outputs])
    if not config.anchors:
        return regressor, torch.addmm(regressor.bias, code, decoder)
    expanded = torch.cat([regressor.expand(chunk) for chunk in code[mine].split(ROWS)])
    expanded[:, : code.shape[1]] *= CODE_GAIN
    final = folded_ridge(expanded, moves, rows._replace(held_out=1), DECODER_PENALTY)
    final.weights[: code.shape[1]] *= CODE_GAIN
    regressor.decoder, regressor.bias = round_to_half(final.weights), final.bias
    return regressor, final.predictions


def _nearness(moves: Tensor, anchors: Tensor) -> Tensor:
    """(N, H): how near each move is to each of the moves with these (H,) indices, as shares of one."""
    places = fit_pca(moves, ANCHOR_MODES).project(moves)
    distances = torch.cdist(places, places[anchors]).square_() / (places.var(0).sum() + 1e-12)
    return distances.mul_(-0.5 / ANCHOR_RADIUS**2).clamp_min_(-20).softmax(1)


def _anchor_scores(code: Tensor, nearness: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
    """Linear discriminants, (B, H) and (H,), for the log likelihood that a code comes from each anchor."""
    if not len(anchors):
        return code.new_zeros(code.shape[1], 0), code.new_zeros(0)
    equations = NormalEquations.of(nearness, code)
    weights, bias = equations.solve(1e-3 * equations.mean_variance() + 1e-9)
    expected = nearness @ weights + bias
    noise = torch.cov((code - expected).T)
    noise.diagonal().add_(0.01)
    scores = round_to_half(torch.linalg.solve(noise, expected[anchors].T) * ANCHOR_SHARPNESS)
    return scores, -(scores.T * expected[anchors]).sum(1) / 2
