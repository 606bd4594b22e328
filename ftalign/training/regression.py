"""Fitting one `Regressor`, with honest predictions for its own training samples."""

from functools import reduce
from operator import add
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.models.hybrid import Regressor
from ftalign.solvers.pca import fit_pca
from ftalign.solvers.ridge import NormalEquations
from ftalign.training.config import StageConfig
from ftalign.training.random import Random

ROWS = 2048
# The shape's spread beside the descriptors', which are far noisier, so that one penalty suits both.
SHAPE_GAIN = 3.0
# Anchors are placed in this many modes of the displacement, with this radius relative to its spread.
ANCHOR_MODES, ANCHOR_RADIUS = 6, 0.4
# The Gaussian model of the code is overconfident, so its log likelihoods are scaled down.
ANCHOR_SHARPNESS = 0.4
# The code's spread beside the anchors' probabilities, and the penalty of the ridge that joins them.
CODE_GAIN, DECODER_PENALTY = 0.02, 0.1


def storable(weights: Tensor) -> Tensor:
    """Round to half precision, which halves the model file and costs no accuracy."""
    return weights.half().float()


class FoldedRidge(NamedTuple):
    """A ridge solution on all samples, and (N, T) predictions as good as it will make on new ones."""

    weights: Tensor
    bias: Tensor
    predictions: Tensor


def folded_ridge(
    features: Tensor, targets: Tensor, weights: Tensor, folds: Tensor, penalty: float, held_out: float = 0.5
) -> FoldedRidge:
    """Ridge on (N, D) features of any precision, with `penalty` relative to their mean variance.

    In-sample predictions are too good, and those of a solution that lacks the sample's fold too poor.
    `held_out` is the share of the second in the blend.
    """
    members = [(folds == fold).nonzero()[:, 0] for fold in folds.unique()]
    parts = [NormalEquations.empty(features.shape[1], targets.shape[1], features.device) for _ in members]
    for part, rows in zip(parts, members, strict=True):
        for chunk in rows.split(ROWS):
            part.accumulate(features[chunk], targets[chunk], weights[chunk])
    total = reduce(add, parts)
    strength = penalty * total.covariance().diagonal().mean() + 1e-6
    solution, bias = total.solve(strength)
    predictions = torch.empty_like(targets)
    for rows in members:
        fold_solution, fold_bias = (total - parts.pop(0)).solve(strength)
        blended, blended_bias = solution.lerp(fold_solution, held_out), bias.lerp(fold_bias, held_out)
        for chunk in rows.split(ROWS):
            predictions[chunk] = torch.addmm(blended_bias, features[chunk].float(), blended)
    return FoldedRidge(solution, bias, predictions)


def fit_regressor(
    features: Tensor,
    shapes: Tensor,
    moves: Tensor,
    weights: Tensor,
    folds: Tensor,
    config: StageConfig,
    random: Random,
) -> tuple[Regressor, Tensor]:
    """Fit (N, 2K) moves, and predict them about as well as the regressor will predict new samples.

    `features` (N, D + 2K) holds the descriptors, and room for the (N, K, 2) shapes. It is overwritten.
    """
    flat, outputs = shapes.flatten(1), moves.shape[1]
    typical = features[random.integers(len(features), ROWS), :-outputs].float()
    shape_gain = SHAPE_GAIN * typical.var(0).mean().sqrt() / (flat.var(0).mean().sqrt() + 1e-3)
    centre = storable(typical.mean(0))
    features[:, :-outputs] -= centre.to(features.dtype)
    features[:, -outputs:] = (flat - flat.mean(0)) * shape_gain

    anchors = random.permutation(len(moves))[: config.anchors]
    nearness = _nearness(moves, anchors)
    linear = folded_ridge(features, torch.cat([moves, nearness], 1), weights, folds, config.penalty)
    # Reduced-rank regression: only the directions that the predictions use are kept.
    basis = directions = fit_pca(linear.predictions[:, :outputs], config.rank).components
    if config.anchors:
        basis = torch.block_diag(directions, fit_pca(linear.predictions[:, outputs:], config.anchor_rank).components)
    usual = linear.predictions.mean(0)
    code = linear.predictions.sub_(usual) @ basis
    scale = 1 / (code.std(0) + 1e-4)
    basis, code = basis * scale, code * scale
    encoder, shape_encoder = (linear.weights @ basis).split([len(centre), outputs])
    encoder, shape_encoder = storable(encoder), shape_encoder * shape_gain
    code_bias = (linear.bias - usual) @ basis - centre @ encoder - flat.mean(0) @ shape_encoder
    del linear

    decoder = directions.T / scale[: directions.shape[1], None]
    scores, score_bias = _anchor_scores(code, nearness, anchors)
    regressor = Regressor(encoder, shape_encoder, code_bias, scores, score_bias, decoder, usual[:outputs])
    if not config.anchors:
        return regressor, torch.addmm(regressor.bias, code, decoder)
    expanded = torch.cat([regressor.expand(rows) for rows in code.split(ROWS)])
    expanded[:, : code.shape[1]] *= CODE_GAIN
    final = folded_ridge(expanded, moves, weights, folds, DECODER_PENALTY, held_out=1)
    final.weights[: code.shape[1]] *= CODE_GAIN
    regressor.decoder, regressor.bias = storable(final.weights), final.bias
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
    weights, bias = equations.solve(1e-3 * equations.covariance().diagonal().mean() + 1e-9)
    expected = nearness @ weights + bias
    noise = torch.cov((code - expected).T)
    noise.diagonal().add_(0.01)
    scores = storable(torch.linalg.solve(noise, expected[anchors].T) * ANCHOR_SHARPNESS)
    return scores, -(scores.T * expected[anchors]).sum(1) / 2
