"""Fitting `quality` and `confidence`."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.dataset import Dataset
from ftalign.models.assessor import Assessor, ErrorModel
from ftalign.models.fit import Fit
from ftalign.models.model import Landmarks
from ftalign.shapes import similarity
from ftalign.shapes.layout import Layout
from ftalign.solvers.logistic import fit_logistic
from ftalign.solvers.pca import fit_pca
from ftalign.solvers.ridge import NormalEquations
from ftalign.training.augment import random_starts
from ftalign.training.config import Augmentation, Starts, TrainingConfig
from ftalign.training.random import Random
from ftalign.training.regression import ROWS, storable
from ftalign.training.samples import Samples, make_samples, picture_shards

ERROR_RANK = 12
TRAINING_SAMPLES, VALIDATION_SAMPLES = 8000, 3000
# The validation pictures themselves hold too few failures to calibrate on.
HARDER = Augmentation(low_resolution=0.15, cover=0.3)
# Default tolerances, in median validation errors.
FIT_TOLERANCE, POINT_TOLERANCE = 2.0, 2.5
# Starts so far off that the model sees background, or a small piece of its object.
LOST = Starts(shift=0.7, scale=0.9, growth=-0.6, roll=90)
LOST_IN_TRAINING, LOST_IN_VALIDATION = 0.2, 0.08


class Tolerances(NamedTuple):
    fit: float
    point: float


def fit_assessor(
    model: Landmarks, training_data: Dataset, validation_data: Dataset, config: TrainingConfig, random: Random
) -> Assessor:
    """Learn what errors look like on the training data, and their probabilities on the validation data."""
    layout, tolerances = training_data.layout, _tolerances(model, validation_data, config)
    training, validation = (
        make_samples(data, model.mean, min(config.samples, count), model.resolution(), HARDER, random, mirrors)
        for data, count, mirrors in (
            (training_data, TRAINING_SAMPLES, True),
            (validation_data, VALIDATION_SAMPLES, False),
        )
    )
    errors = _fit_error_model(_trials(model, training, layout, LOST_IN_TRAINING, random), tolerances.point)
    columns = [(*errors(fit), error) for fit, error in _trials(model, validation, layout, LOST_IN_VALIDATION, random)]
    whole, points, error = (torch.cat(column) for column in zip(*columns, strict=True))
    fit_weights = fit_logistic(whole, error.mean(1) <= tolerances.fit, 1e-2)
    point_weights = fit_logistic(points.flatten(0, 1), error.flatten() <= tolerances.point, 1e-2)
    return Assessor(errors, fit_weights, point_weights, *tolerances)


def _tolerances(model: Landmarks, validation: Dataset, config: TrainingConfig) -> Tolerances:
    truth = validation.points.to(model.mean.device)
    starts = similarity.upright(similarity.fit(model.mean, truth))
    points = [
        model(pyramid, torch.arange(len(pyramid), device=truth.device), starts[rows]).points()
        for pyramid, rows in picture_shards(validation, truth.device)
    ]
    errors = (torch.cat(points) - truth).norm(dim=2).mean(1) / validation.layout.normalising_distance(truth)
    usual = max(float(errors.median()), 1e-4)
    return Tolerances(config.fit_tolerance or FIT_TOLERANCE * usual, config.point_tolerance or POINT_TOLERANCE * usual)


def _trials(
    model: Landmarks, samples: Samples, layout: Layout, lost: float, random: Random
) -> Iterator[tuple[Fit, Tensor]]:
    """Fits from ordinary starts and a share of hopeless ones, with their (n, K) normalised errors."""
    for shard, index, rows in samples.batches():
        truth = samples.points[rows]
        near, far = (random_starts(truth, model.mean, starts, random) for starts in (Starts(shift=0.08), LOST))
        fit = model(shard, index, torch.where(random.chance(lost, len(index), 1, 1), far, near))
        yield fit, (fit.points() - truth).norm(dim=2) / layout.normalising_distance(truth)[:, None]


def _fit_error_model(trials: Iterator[tuple[Fit, Tensor]], tolerance: float) -> ErrorModel:
    """Reduced-rank ridge from the last descriptors to the log errors."""
    # Only errors near the tolerance need telling apart.
    columns = [
        (fit.descriptors.flatten(1).half(), (error / tolerance + 0.3).clamp_max(4).log()) for fit, error in trials
    ]
    features, targets = (torch.cat(column) for column in zip(*columns, strict=True))
    equations = NormalEquations.empty(features.shape[1], targets.shape[1], features.device)
    for rows, wanted in zip(features.split(ROWS), targets.split(ROWS), strict=True):
        equations.accumulate(rows, wanted)
    weights, _ = equations.solve(2 * equations.covariance().diagonal().mean() + 1e-4)
    directions = fit_pca(features[:: 1 + len(features) // ROWS].float() @ weights, ERROR_RANK).components
    encoder = storable(weights @ directions)
    return ErrorModel(
        encoder,
        directions.T,
        targets.mean(0) - equations.mean() @ encoder @ directions.T,
        targets.median(0).values,
    )
