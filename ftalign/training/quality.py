"""Fitting `quality`, `confidence` and `visibility`."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend import ranks
from ftalign.backend.chunks import cat_rows
from ftalign.data.dataset import Dataset
from ftalign.models.fit import Fit, Found
from ftalign.models.hybrid import Hybrid
from ftalign.models.model import FitStarts, Landmarks, Model
from ftalign.models.quality.estimate import (
    ErrorEstimate,
    ErrorModel,
    QualityModel,
    error_features,
    visibility_features,
)
from ftalign.models.quality.second_look import SecondLook
from ftalign.shapes import similarity
from ftalign.shapes.layout import Layout
from ftalign.solvers.folded_ridge import Rows, folded_ridge
from ftalign.solvers.logistic import fit_logistic
from ftalign.solvers.ridge import ROWS
from ftalign.training.config import TrainingConfig
from ftalign.training.hybrid.experts import fit_experts
from ftalign.training.precision import round_to_half
from ftalign.training.random import Random
from ftalign.training.trials import Outcomes, TrialPlan, from_true_boxes, joined_fits

# Default tolerances, in median validation errors.
FIT_TOLERANCE, POINT_TOLERANCE = 2.0, 2.5
UNITS = 36
FEW_OBJECTS = 200
# Where some labels tell of real covers, those that do not count this much.
UNFLAGGED_WEIGHT = 0.15


def fit_quality(
    untested: Callable[[SecondLook | None, QualityModel], Model],
    landmarks: Landmarks,
    second: Hybrid | None,
    training: Dataset,
    validation: Dataset,
    plan: TrialPlan,
    config: TrainingConfig,
    random: Random,
) -> Model:
    """Learn what errors look like on the training data, and their probabilities on the validation data.

    `untested` makes a model of `landmarks` with the parts that are learned here.
    """
    layout = training.layout
    fit = joined_fits(landmarks(*batch) for batch in from_true_boxes(landmarks.mean, validation))
    tolerances = default_tolerances(validation.errors(fit.points().cpu()), config)
    trials = plan.draw(landmarks, training, config.trials, True, random.branch("training"))

    def error_model(model: Landmarks, units: int) -> ErrorModel:
        fits = trials.fits(model)
        return fit_error_model(fits, trials.outcomes(fits.points()), tolerances[1], model, layout, units, random)

    errors, second_look = error_model(landmarks, UNITS), None
    if second is not None and config.second_look is not None:
        threshold = SecondLook.doubt(errors(fit, landmarks.mean, layout)).quantile(1 - config.second_look.share)
        second_look = SecondLook(second, error_model(second, UNITS // 2), float(threshold))
    model = untested(second_look, QualityModel.untrained(errors, *tolerances))

    trials = plan.draw(landmarks, validation, ceil(config.trials / 2), False, random.branch("validation"))
    estimate = cat_rows(
        model.look(pyramid, Found(index, starts, starts, None)).estimate for pyramid, index, starts, _ in trials.batches
    )
    outcomes = trials.outcomes(similarity.apply(estimate.transforms, estimate.shapes))
    return replace(model, quality=calibrated(model.quality, estimate, outcomes, len(validation)))


def default_tolerances(errors: Tensor, config: TrainingConfig) -> tuple[float, float]:
    """Of a fit and of a point, from (N, K) errors in percent on objects that were not trained on."""
    usual = max(float(errors.nanmean(1).median()) / 100, 1e-4)
    return config.fit_tolerance or FIT_TOLERANCE * usual, config.point_tolerance or POINT_TOLERANCE * usual


def calibrated(quality: QualityModel, estimate: ErrorEstimate, outcomes: Outcomes, objects: int) -> QualityModel:
    """With the probabilities that this process's estimates, on so many different `objects`, turned out to have."""
    of_fit, of_points = map(ranks.gathered, quality.errors.calibration_features(estimate))
    of_points = torch.cat([of_points, of_fit[:, None].expand(-1, of_points.shape[1], -1)], 2)
    errors, in_view, flagged, _ = outcomes
    known, told = ~errors.isnan(), ~in_view.isnan() & (flagged | ~flagged.any())[:, None]
    assert estimate.in_view is not None
    penalty = 1e-2
    if objects < FEW_OBJECTS:
        # Their trials are too alike to weigh several signs, or to vouch for probabilities near 1.
        of_fit, penalty = F.pad(of_fit[:, :1], (0, of_fit.shape[1] - 1)), 0.03 * len(errors) / objects
    return replace(
        quality,
        fit_weights=fit_logistic(of_fit, errors.nanmean(1) <= quality.fit_tolerance, penalty),
        point_weights=fit_logistic(of_points[known], errors[known] <= quality.point_tolerance, 1e-2),
        view_weights=fit_logistic(ranks.gathered(estimate.in_view)[told][:, None], in_view[told] > 0.5, 1e-2),
    )


def points_from_true_boxes(model: Model, data: Dataset) -> Tensor:
    """(N, K, 2) on the CPU, starting from the frames that suit the labels best."""
    batches = from_true_boxes(model.landmarks.mean, data)
    return torch.cat([model.fit(pyramid, FitStarts.at(*starts)).points for pyramid, *starts in batches]).cpu()


def fit_error_model(
    fit: Fit, outcomes: Outcomes, tolerance: float, model: Landmarks, layout: Layout, units: int, random: Random
) -> ErrorModel:
    """Experts guess the log errors of their own points and of the whole fit, and whether their points are in view.

    Ridges join their guesses. `tolerance` is a point's.
    """
    errors = torch.cat([outcomes.errors, outcomes.errors.nanmean(1, keepdim=True)], 1) / tolerance
    known, told = ~errors.isnan(), ~outcomes.in_view.isnan()
    # Only errors near the tolerance need telling apart.
    targets = (torch.where(known, errors, errors[:, -1:]) + 0.3).clamp_max(3).log()
    # An object that is not there is not in view.
    in_view = torch.where(
        told, outcomes.in_view, outcomes.in_view.nanmean(0).nan_to_num(1) * outcomes.ordinary[:, None]
    )
    ones, experts, all_votes = torch.ones_like(targets[:, 0]), [], []
    for descriptors, members in zip(fit.descriptors, model.described_points(), strict=True):
        merged = targets[:, :-1] @ members.T
        wanted = torch.stack([merged, targets[:, -1:].expand_as(merged), in_view @ members.T], 2)
        fitted, votes = fit_experts(descriptors, wanted, ones.expand(merged.shape[1], -1), units, 0.1, random)
        experts.append(fitted)
        all_votes.append(votes)
    features = error_features(fit, all_votes, model.mean, layout)
    of_errors = _centred_ridge(features, targets, Rows(ones, None if known.all() else known), random)
    counts = torch.where((outcomes.flagged | ~outcomes.flagged.any()) & outcomes.ordinary, 1, UNFLAGGED_WEIGHT * ones)
    of_view = _centred_ridge(visibility_features(features, fit.shapes, model.mean), in_view, Rows(counts), random)
    return ErrorModel(experts, *of_errors, targets[:, :-1].median(0).values, *of_view)


def _centred_ridge(features: Tensor, targets: Tensor, rows: Rows, random: Random) -> tuple[Tensor, Tensor]:
    centre = ranks.picked(features, random.integers(len(targets), ROWS)).mean(0)
    weights, bias, _ = folded_ridge(features - centre, targets, rows, 0.1)
    weights = round_to_half(weights)
    return weights, bias - centre @ weights
