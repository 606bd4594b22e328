"""Fitting `quality` and `confidence`."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend import ranks
from ftalign.backend.chunks import cat_rows
from ftalign.data.dataset import Dataset
from ftalign.io.images import Picture, read_grey
from ftalign.kernels.pyramid import Pyramid, build_pyramid
from ftalign.models.fit import Fit
from ftalign.models.hybrid import Hybrid
from ftalign.models.model import FitStarts, Landmarks, Look, Model
from ftalign.models.quality.estimate import ErrorModel, QualityModel, error_features
from ftalign.models.quality.second_look import SecondLook
from ftalign.shapes import similarity
from ftalign.solvers.folded_ridge import Rows, folded_ridge
from ftalign.solvers.logistic import fit_logistic
from ftalign.solvers.ridge import ROWS
from ftalign.training.augment import random_starts
from ftalign.training.config import Augmentation, Starts, TrainingConfig
from ftalign.training.hybrid.experts import fit_experts
from ftalign.training.random import Random
from ftalign.training.samples import Batch, make_samples, picture_shards, reach_of

# The validation pictures themselves hold too few failures to calibrate on.
HARDER = Augmentation(low_resolution=0.15, cover=0.3)
# Default tolerances, in median validation errors.
FIT_TOLERANCE, POINT_TOLERANCE = 2.0, 2.5
# Starts too far off to be sure of, and starts beside the object, which show its background.
LOST, LOST_SHARE = Starts(shift=0.4, scale=0.7, growth=-0.3, roll=70), 0.04
BESIDE, BESIDE_SHARE = Starts(shift=0.1, scale=0.25, growth=-0.7, roll=180), 0.1
# The share of trials that are on pictures without any object, if there are such.
BACKGROUND_SHARE = 0.08
# The pixels of copies that may be made for each trial. Beyond that, trials share copies.
PIXELS_A_TRIAL = 70_000
MAX_REPEATS = 16
UNITS = 36


def fit_quality(
    untested: Callable[[SecondLook | None, QualityModel], Model],
    landmarks: Landmarks,
    second: Hybrid | None,
    training: Dataset,
    validation: Dataset,
    background: Sequence[Picture],
    config: TrainingConfig,
    random: Random,
) -> Model:
    """Learn what errors look like on the training data, and their probabilities on the validation data.

    `untested` makes a model of `landmarks` with the parts that are learned here. `background` has no objects.
    """
    fit = _joined(landmarks(*batch) for batch in _from_true_boxes(landmarks.mean, validation))
    usual = max(float(validation.errors(fit.points().cpu()).nanmean(1).median()) / 100, 1e-4)
    tolerances = config.fit_tolerance or FIT_TOLERANCE * usual, config.point_tolerance or POINT_TOLERANCE * usual

    batches, measure = _trials(landmarks, training, background[0::2], config.trials, True, random.branch("training"))

    def error_model(model: Landmarks, units: int) -> ErrorModel:
        fits = _joined(model(*batch[:3]) for batch in batches)
        return _fit_error_model(fits, measure(fits.points()) / tolerances[1], model, training, units, random)

    errors, second_look = error_model(landmarks, UNITS), None
    if second is not None and config.second_look is not None:
        threshold = errors(fit, landmarks.mean, training.layout).first_log_error.quantile(1 - config.second_look.share)
        second_look = SecondLook(second, error_model(second, UNITS // 3), float(threshold))
    model = untested(second_look, QualityModel.untrained(errors, *tolerances))

    count = ceil(config.trials / 2)
    batches, measure = _trials(landmarks, validation, background[1::2], count, False, random.branch("validation"))
    estimate = cat_rows(_from_transforms(model, *batch[:3]).estimate for batch in batches)
    found = measure(similarity.apply(estimate.transforms, estimate.shapes))
    of_fit, of_points = map(ranks.gathered, errors.calibration_features(estimate))
    of_points, known = torch.cat([of_points, of_fit[:, None].expand(-1, of_points.shape[1], -1)], 2), ~found.isnan()
    model.quality.fit_weights = fit_logistic(of_fit, found.nanmean(1) <= tolerances[0], 1e-2)
    model.quality.point_weights = fit_logistic(of_points[known], found[known] <= tolerances[1], 1e-2)
    return model


def _from_true_boxes(mean: Tensor, data: Dataset) -> Iterator[tuple[Pyramid, Tensor, Tensor]]:
    starts = similarity.fit(mean, data.completed.to(mean.device))
    for pyramid, rows in picture_shards(data, mean.device):
        yield pyramid, torch.arange(len(pyramid), device=mean.device), starts[rows]


def errors_from_true_boxes(model: Model, data: Dataset) -> Tensor:
    """(N, K) as `Dataset.errors`, starting from the frames that suit the labels best."""
    batches = _from_true_boxes(model.landmarks.mean, data)
    return data.errors(torch.cat([_from_transforms(model, *batch).results.points for batch in batches]).cpu())


def _from_transforms(model: Model, pyramid: Pyramid, image_index: Tensor, transforms: Tensor) -> Look:
    return model(pyramid, FitStarts.at(image_index, transforms))


def _joined(fits: Iterator[Fit]) -> Fit:
    """Without their maps, and with descriptors in half precision."""
    slim = [(fit.transforms, fit.shapes, fit.step, *(values.half() for values in fit.descriptors)) for fit in fits]
    transforms, shapes, step, *descriptors = (torch.cat(column) for column in zip(*slim, strict=True))
    return Fit(transforms, shapes, transforms[:, :0], tuple(descriptors), step)


def _trials(
    model: Landmarks, data: Dataset, background: Sequence[Picture], count: int, mirrors: bool, random: Random
) -> tuple[list[Batch], Callable[[Tensor], Tensor]]:
    """This process's share of about `count` starts, ordinary ones and a share of hopeless ones.

    The function takes the points fitted from them, and gives every process's (N, K) normalised errors, or NaN.
    """
    samples = make_samples(
        data, model.mean, count, max(model.resolutions()), HARDER, random, mirrors, count * PIXELS_A_TRIAL
    )
    repeats = min(max(round(count / len(samples)), 1), MAX_REPEATS)
    truth, known = (column.repeat_interleave(repeats, 0) for column in (samples.points, samples.known))
    near, far, small = (
        random_starts(truth, model.mean, starts, random) for starts in (Starts(shift=0.08), LOST, BESIDE)
    )
    away = F.normalize(random.normal(len(truth), 2), dim=1) * 2 * reach_of(model.mean)
    small[..., 2] += away * similarity.scale_of(similarity.fit(model.mean, truth))[:, None]
    draw = random.uniform(0, 1, len(truth), 1, 1)
    starts = torch.where(draw < BESIDE_SHARE, small, torch.where(draw < BESIDE_SHARE + LOST_SHARE, far, near))
    batches, absent = list(samples.copies(starts)), torch.zeros(len(truth), device=truth.device)
    for number, (pyramid, index, transforms, rows) in enumerate(batches if len(background) else ()):
        if (draws := random.branch(rows.start)).chance(BACKGROUND_SHARE):
            pictures = [read_grey(background[row]) for row in draws.integers(len(background), len(pyramid)).tolist()]
            batches[number], absent[rows] = (
                Batch(build_pyramid(pictures, truth.device), index, transforms, rows),
                torch.inf,
            )
    absent = ranks.summed(absent)

    def measure(points: Tensor) -> Tensor:
        errors = (ranks.gathered(points) - truth).norm(dim=2) / data.layout.normalising_distance(truth)[:, None]
        return (errors + absent[:, None]).masked_fill(~known, torch.nan)

    return batches, measure


def _fit_error_model(
    fit: Fit, errors: Tensor, model: Landmarks, data: Dataset, units: int, random: Random
) -> ErrorModel:
    """Experts guess the log errors of their own points and of the whole fit, and a ridge joins their guesses."""
    errors = torch.cat([errors, errors.nanmean(1, keepdim=True)], 1)
    known = ~errors.isnan()
    # Only errors near the tolerance need telling apart.
    targets = (torch.where(known, errors, errors[:, -1:]) + 0.3).clamp_max(3).log()
    ones, experts, all_votes = torch.ones_like(targets[:, 0]), [], []
    for descriptors, members in zip(fit.descriptors, model.described_points(), strict=True):
        merged = targets[:, :-1] @ members.T
        wanted = torch.stack([merged, targets[:, -1:].expand_as(merged)], 2)
        fitted, votes = fit_experts(descriptors, wanted, ones.expand(merged.shape[1], -1), units, 0.1, random)
        experts.append(fitted)
        all_votes.append(votes)
    features = error_features(fit, all_votes, model.mean, data.layout)
    centre = ranks.picked(features, random.integers(len(targets), ROWS)).mean(0)
    weights, bias, _ = folded_ridge(features - centre, targets, Rows(ones, None if known.all() else known), 0.1)
    return ErrorModel(experts, weights, bias - centre @ weights, targets[:, :-1].median(0).values)
