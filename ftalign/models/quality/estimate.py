"""How far a fit can be trusted."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ftalign.backend.chunks import map_columns
from ftalign.kernels.primitives import integers, materialise, product
from ftalign.models.fit import Fit
from ftalign.models.hybrid import Experts
from ftalign.models.module import BufferModule
from ftalign.shapes import similarity
from ftalign.shapes.layout import Layout

# In box widths: smaller moves all mean that the fit has settled.
SETTLED = 1e-3
# In box widths: about how far two good fits differ.
DISAGREEMENT = 0.02


class ErrorEstimate(NamedTuple):
    """(N, K, 2) `shapes` under `transforms`, and the (N, K + 1) `log_errors` expected of each point and of all.

    `first_log_error` (N,) is the last of those for the first fit, which the (N, 4) `features` also describe. A second
    look counts by `refit_weight` (N,), from 0 to 1, and made the (N, K, 2) `moves`. `in_view` (N, K) is near 1 for
    points that look so, and near 0 for hidden ones.
    """

    transforms: Tensor
    shapes: Tensor
    log_errors: Tensor
    first_log_error: Tensor
    features: Tensor
    moves: Tensor
    refit_weight: Tensor
    in_view: Tensor | None


class Assessment(NamedTuple):
    """(N, K, 2) `points` in their pictures, with the probabilities of `Faces` and the (N,) estimated `log_error`."""

    points: Tensor
    quality: Tensor
    confidence: Tensor
    visibility: Tensor | None
    log_error: Tensor


def error_features(fit: Fit, votes: list[Tensor], mean: Tensor, layout: Layout) -> Tensor:
    """(N, G + 3K + 4): the experts' (N, G) votes, how the points last moved and where they lie, and four sums."""
    moved = torch.hypot(*fit.step.unbind(2)).add_(SETTLED).log_().div_(8)
    unusual = (fit.shapes - mean).flatten(1).abs_().mul_(4)
    # Errors are divided by the normalising distance, which shrinks as a head turns.
    size = (layout.normalising_distance(fit.shapes) + SETTLED).log()
    # Descriptors are short where the picture is flat.
    texture = fit.descriptors[0].float().mean((1, 2))
    of_fit = [moved.mean(1), unusual.mean(1), size, texture]
    return torch.cat([*votes, moved, unusual, torch.stack(of_fit, 1)], 1)


def visibility_features(features: Tensor, shapes: Tensor, mean: Tensor) -> Tensor:
    """(N, F + 2K): `error_features`, and the (N, K, 2) shapes with their signs, which say which side is turned away."""
    return torch.cat([features, (shapes - mean).flatten(1).mul_(4)], 1)


@dataclass(eq=False, repr=False)
class ErrorModel(BufferModule):
    """Estimates the log error of each point and of the whole fit. Each of its descriptors has an expert.

    `weights` (G + 3K + 4, K + 1) and `bias` (K + 1,) read `error_features`. `median_log_errors` is (K,).
    `view_weights` (G + 5K + 4, K) and `view_bias` (K,) read `visibility_features`.
    """

    experts: list[Experts]
    weights: Tensor
    bias: Tensor
    median_log_errors: Tensor
    view_weights: Tensor | None = None
    view_bias: Tensor | None = None
    matrices = ("weights", "view_weights")

    def forward(self, fit: Fit, mean: Tensor, layout: Layout) -> ErrorEstimate:
        votes = [experts(values.float()) for experts, values in zip(self.experts, fit.descriptors, strict=True)]
        features = error_features(fit, votes, mean, layout)
        log_errors, in_view = product(materialise(features), self.weights, self.bias), None
        if self.view_weights is not None:
            seen = materialise(visibility_features(features, fit.shapes, mean))
            in_view = product(seen, self.view_weights, self.view_bias)
        unmoved = torch.zeros_like(fit.shapes), torch.zeros_like(log_errors[:, 0])
        estimates = log_errors, log_errors[:, -1], features[:, -4:]
        return ErrorEstimate(fit.transforms, fit.shapes, *estimates, *unmoved, in_view)

    def calibration_features(self, estimate: ErrorEstimate) -> tuple[Tensor, Tensor]:
        """(N, 8) features of each fit, and (N, K, 3) more of its points."""
        changed, log_errors = torch.hypot(*estimate.moves.unbind(2)).div_(DISAGREEMENT).log1p_(), estimate.log_errors
        of_fit = torch.stack(
            [log_errors[:, -1], estimate.first_log_error, estimate.refit_weight, changed.mean(1), *estimate.features.T],
            1,
        )
        return of_fit, torch.stack([log_errors[:, :-1], self.median_log_errors.expand_as(changed), changed], 2)


@dataclass(eq=False, repr=False)
class QualityModel(BufferModule):
    """Logistic models on `calibration_features`: `fit_weights` (9,) and `point_weights` (12,) end in their biases.

    `view_weights` (2,) are the slope and bias of another, on `in_view`. The tolerances are shares of the layout's
    `tolerance_length`.
    """

    errors: ErrorModel
    fit_weights: Tensor
    point_weights: Tensor
    fit_tolerance: float
    point_tolerance: float
    view_weights: Tensor | None = None

    @classmethod
    def untrained(cls, errors: ErrorModel, fit_tolerance: float, point_tolerance: float) -> Self:
        """Gives one half for everything."""
        return cls(errors, errors.bias.new_zeros(9), errors.bias.new_zeros(12), fit_tolerance, point_tolerance)

    def forward(self, estimate: ErrorEstimate) -> Assessment:
        of_fit, of_points = self.errors.calibration_features(estimate)
        for_points, for_fit, bias = self.point_weights[:, None].split([of_points.shape[2], of_fit.shape[1], 1])
        quality = product(of_fit, self.fit_weights[:-1, None], self.fit_weights[-1])
        confidence = product(of_points.flatten(0, 1), for_points).view(of_points.shape[:2]) + product(
            of_fit, for_fit, bias
        )
        visibility = None
        if self.view_weights is not None and estimate.in_view is not None:
            visibility = torch.addcmul(self.view_weights[1], self.view_weights[0], estimate.in_view).sigmoid_()
        points = similarity.apply(estimate.transforms, estimate.shapes)
        return Assessment(
            points, quality[:, 0].sigmoid(), confidence.sigmoid_(), visibility, estimate.log_errors[:, -1]
        )


def unmirrored(assessment: Assessment, mirrored: Tensor, layout: Layout) -> Assessment:
    """With the points of each pair swapped back where a fit was made in a `mirrored` (N,) frame."""
    if not layout.mirror_pairs:
        return assessment
    order = integers(tuple(layout.mirror_order()), mirrored.device)

    def swapped(column: Tensor) -> Tensor:
        return column if column.ndim == 1 else where_rows(mirrored, column.index_select(1, order), column)

    return map_columns(swapped, assessment)


def where_rows(chosen: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The rows of `first` that are `chosen` (N,), and the others of `second`."""
    return torch.where(chosen.view(-1, *[1] * (first.ndim - 1)), first, second)
