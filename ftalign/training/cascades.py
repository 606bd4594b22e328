"""Training a model's cascades, with one part of the data kept back to calibrate them on."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.data.dataset import Dataset
from ftalign.models.hybrid import Hybrid
from ftalign.models.model import Landmarks, Model
from ftalign.models.turned import TurnedCascade
from ftalign.shapes import similarity
from ftalign.shapes.distribution import mean_shape
from ftalign.training.config import SURROUND, HybridConfig, TrainingConfig, TurnedConfig
from ftalign.training.head_pose import fit_yaw_weights, labelled_yaws
from ftalign.training.hybrid.fit import fit_hybrid
from ftalign.training.progress import Progress
from ftalign.training.quality import fit_quality
from ftalign.training.trials import TrialPlan

# One in this many of the other cascade's objects shows a cascade what it looks like to fail on them.
STRAYS = 4


class Parts(NamedTuple):
    training: Dataset
    validation: Dataset


class Job(NamedTuple):
    """`fit` is the method's, and `untested` makes a model of landmarks, a second look and a quality model."""

    fit: Callable[..., Landmarks]
    untested: Callable[..., Model]
    mean: Tensor
    plan: TrialPlan
    config: TrainingConfig
    progress: Progress


def fit_cascades(job: Job, parts: Parts) -> Model:
    config = job.config
    job.progress.expect(config.steps() + (len(config.second_look.layers) if config.second_look else 0))
    if isinstance(config, HybridConfig) and config.turned is not None:
        return _fit_by_pose(job, parts, config, config.turned)
    return _calibrated(job, job.fit(parts.training, job.mean, config, job.progress), parts.training, parts)


def _calibrated(job: Job, landmarks: Landmarks, data: Dataset, parts: Parts) -> Model:
    """With the second look, which learns from `data`."""
    settings, second = job.config.second_look, None
    if settings is not None:
        second = fit_hybrid(data, job.mean, settings, job.progress.part("second look"))
    untested = partial(job.untested, landmarks)
    return job.progress.step(
        "confidence", Model, partial(fit_quality, untested, landmarks, second, *parts, job.plan, job.config)
    )


def _fit_by_pose(job: Job, parts: Parts, config: HybridConfig, settings: TurnedConfig) -> Model:
    if len(config.layers) < 2 or config.layers[1].patches:
        raise ValueError("with a cascade for turned heads, the second layer must see the whole object too")
    mean, progress, weights = job.mean, job.progress, fit_yaw_weights(parts.training, job.mean)
    yaws = [labelled_yaws(data, mean, weights) for data in parts]
    frontal = [values.abs() < settings.frontal_up_to for values in yaws]
    turned = [values.abs() > settings.turned_from for values in yaws]
    if not all(chosen.any() for chosen in (*frontal, *turned)):
        raise ValueError("a cascade for turned heads needs frontal and turned ones, in training and in validation")

    # Profiles would count as rare, and crowd out the frontal faces, of which users have most.
    first = config.model_copy(update={"layers": config.layers[:1], "samples": settings.search_samples, "rare_parts": 1})
    first = first.model_copy(update={"surround": max(config.surround, SURROUND)})
    searched = parts.training[frontal[0] | (torch.arange(len(yaws[0])) % 3 > 0)]
    search, data = fit_hybrid(searched, mean, first, progress.part("search")).layers[0], parts.training[frontal[0]]
    landmarks = fit_hybrid(data, mean, config, progress, search)
    model = _calibrated(job, landmarks, data, Parts(*map(_with_strays, parts, frontal, strict=True)))

    left = [data.mirrored(values < 0) for data, values in zip(parts, yaws, strict=True)]
    data, progress = left[0][turned[0]], progress.part("turned")
    cascade: Hybrid = fit_hybrid(data, _turned_mean(data, mean), settings, progress)
    tolerances = {"fit_tolerance": model.quality.fit_tolerance, "point_tolerance": model.quality.point_tolerance}
    alone = config.model_copy(update=tolerances | {"second_look": None})
    job = job._replace(plan=replace(job.plan, one_sided=True), config=alone, progress=progress)
    quality = _calibrated(job, cascade, data, Parts(*map(_with_strays, left, turned, strict=True))).quality
    return replace(model, turned=TurnedCascade(cascade, quality, weights, settings.border))


def _with_strays(data: Dataset, chosen: Tensor) -> Dataset:
    return data[chosen | (torch.arange(len(data)) % STRAYS == 0)]


def _turned_mean(data: Dataset, frontal: Tensor) -> Tensor:
    """(K, 2), with the centre and longer side of the `frontal` mean."""
    mean = mean_shape(data.completed).to(frontal.device)
    return similarity.apply(similarity.invert(similarity.to_outline(frontal, mean[None])), mean)[0]
