"""Training on few objects, where none can be spared: each is measured by a model that was trained without its fold."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.backend import ranks
from ftalign.backend.chunks import cat_rows, map_columns
from ftalign.data.dataset import Dataset
from ftalign.models.fit import Fit
from ftalign.models.model import Landmarks, Model
from ftalign.models.quality.estimate import ErrorModel, QualityModel
from ftalign.training.cascades import Job
from ftalign.training.quality import UNITS, calibrated, default_tolerances, fit_error_model
from ftalign.training.random import Random
from ftalign.training.trials import Outcomes, from_true_boxes, joined_fits


class Fold(NamedTuple):
    """The (N,) objects that are `held_out`, and a model that has not seen them."""

    held_out: Tensor
    model: Model


class Tried(NamedTuple):
    """Every process's trials."""

    fit: Fit
    outcomes: Outcomes


def fit_with_folds(job: Job, data: Dataset, count: int) -> tuple[Model, list[Fold]]:
    """A model of all the data, calibrated on the fits of `count` others."""
    config, progress, fold_of = job.config, job.progress, data.folds(count, job.config.seed)
    progress.expect((count + 1) * config.steps())
    masks = [fold_of == fold for fold in range(count)]
    members = [job.fit(data[~mask], job.mean, config, progress.part(f"fold {n}")) for n, mask in enumerate(masks)]
    landmarks, held_out = job.fit(data, job.mean, config, progress), [data[mask] for mask in masks]
    model = progress.step("confidence", Model, partial(_calibrated, job, landmarks, members, held_out))
    return model, [Fold(mask, replace(model, landmarks=member)) for mask, member in zip(masks, members, strict=True)]


def _errors(model: Landmarks, data: Dataset) -> Tensor:
    return data.errors(torch.cat([model(*batch).points() for batch in from_true_boxes(model.mean, data)]).cpu())


def _calibrated(
    job: Job, landmarks: Landmarks, members: list[Landmarks], held_out: list[Dataset], random: Random
) -> Model:
    pairs, layout = list(zip(members, held_out, strict=True)), held_out[0].layout
    tolerances, tried = default_tolerances(torch.cat([_errors(*pair) for pair in pairs]), job.config), []
    for number, (member, data) in enumerate(pairs):
        trials = job.plan.draw(member, data, ceil(job.config.trials / len(pairs)), True, random.branch(number))
        fit = trials.fits(member)
        tried.append(Tried(_on_columns(fit, ranks.gathered), trials.outcomes(fit.points())))

    def mine(parts: list[Tried]) -> Tried:
        fit = joined_fits(part.fit for part in parts)
        rows = ranks.share(len(fit.shapes))
        return Tried(_on_columns(fit, lambda column: column[rows]), cat_rows(part.outcomes for part in parts))

    def error_model(parts: list[Tried]) -> ErrorModel:
        model = fit_error_model(*mine(parts), tolerances[1], landmarks, layout, UNITS, random)
        # Few objects teach more of each point's error than of a whole fit's.
        model.weights[:, -1], model.bias[-1] = model.weights[:, :-1].mean(1), model.bias[:-1].mean()
        return model

    # The error model has seen every object's errors, so it is calibrated by two others, each of which has seen half.
    halves = tried[0::2], tried[1::2]
    estimates = [
        error_model(other)(mine(half).fit, job.mean, layout) for half, other in zip(halves, halves[::-1], strict=True)
    ]
    estimate = cat_rows(map_columns(ranks.gathered, one) for one in estimates)
    rows, outcomes = ranks.share(len(estimate.shapes)), mine([*halves[0], *halves[1]]).outcomes
    quality = QualityModel.untrained(error_model(tried), *tolerances)
    return job.untested(
        landmarks,
        None,
        calibrated(quality, map_columns(lambda column: column[rows], estimate), outcomes, sum(map(len, held_out))),
    )


def _on_columns(fit: Fit, function: Callable[[Tensor], Tensor]) -> Fit:
    transforms, shapes, step = map(function, (fit.transforms, fit.shapes, fit.step))
    return Fit(transforms, shapes, transforms[:, :0], tuple(map(function, fit.descriptors)), step)
