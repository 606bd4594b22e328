"""Signs that labels are wrong."""

from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.data.dataset import Dataset
from ftalign.kernels.pyramid import build_pyramid
from ftalign.models.features import OrientationCells
from ftalign.models.hybrid import FeatureMap
from ftalign.shapes import similarity
from ftalign.shapes.distribution import mean_shape, normalise

OBJECTS_COMPARED, FEWEST_COMPARED, POINTS_COMPARED = 40, 4, 32
# Flipped labels fit clearly better if their points' surroundings correlate by this much more.
CLEARLY = 0.1
# A misplaced point errs by this many point tolerances, and by this many times the median of its shape's points.
FAR, UNLIKE_THE_REST = 1.5, 4.0


def refuse_flipped(data: Dataset) -> None:
    """Raise if the surroundings of each point would be much more alike with y counted from the other edge."""
    data = data[:: 1 + len(data) // OBJECTS_COMPARED]
    if len(data) < FEWEST_COMPARED:
        return
    given, flipped = data.completed, data.completed.clone()
    flipped[..., 1] = torch.tensor(data.sizes)[:, 1:] - flipped[..., 1]
    both_ways = [_point_transforms(points) for points in (given, flipped)]
    feature_map = FeatureMap(4, OrientationCells.of(4, given.device), 0.25, None, 0)
    patches = []
    for row in range(len(data)):
        transforms = torch.cat([way[row] for way in both_ways])
        pyramid = build_pyramid([data.read_picture(row)], given.device)
        patches.append(
            feature_map(pyramid, torch.zeros(len(transforms), dtype=torch.long), transforms, transforms).flatten(1)
        )
    as_given, as_flipped = map(_agreement, torch.stack(patches).chunk(2, 1))
    if as_flipped > as_given + CLEARLY:
        raise ValueError(
            "the labels fit their pictures clearly better with y counted from the other edge. If y counts up from "
            "the bottom, pass --y-up (y_up=True); if it counts down from the top, --y-down (y_up=False)"
        )


def _point_transforms(points: Tensor) -> Tensor:
    """(N, P, 2, 3) transforms on some of the (N, K, 2) points, turned and scaled with their shapes."""
    mean = mean_shape(points)
    mean = mean - mean.mean(0)
    transforms, shapes = normalise(points, mean / (2 * mean.abs().max()))
    return similarity.moved_to(transforms, shapes[:, :: 1 + shapes.shape[1] // POINTS_COMPARED])


def _agreement(descriptors: Tensor) -> float:
    """The mean correlation of (N, P, D) descriptors of one point in two pictures."""
    centred = torch.nn.functional.normalize(descriptors - descriptors.mean(2, keepdim=True), dim=2)
    count = len(centred)
    return float((centred.sum(0).square().sum(1) - centred.square().sum((0, 2))).mean() / (count * (count - 1)))


class Suspect(NamedTuple):
    """A label that looks wrong: its object's row, its point, and the point that it may be swapped with."""

    row: int
    point: int
    swapped_with: int | None


def suspect_labels(data: Dataset, fitted: Tensor, tolerance: float) -> list[Suspect]:
    """Labels far from (N, K, 2) fitted points that otherwise agree with them. `tolerance` is a point's, in percent."""
    errors = data.errors(fitted)
    percent = 100 / data.layout.normalising_distance(data.completed)
    stray = errors > (UNLIKE_THE_REST * errors.nanmedian(1, keepdim=True).values).clamp_min(FAR * tolerance)
    suspects = []
    for row in (errors > tolerance).any(1).nonzero()[:, 0].tolist():
        across = (torch.cdist(data.points[row], fitted[row]) * percent[row]).nan_to_num(torch.inf)
        # Each of two labels is far from its own point, and much nearer to the other's.
        fits = (across < tolerance) & (across < errors[row, :, None] / 3) & (errors[row, :, None] > tolerance)
        swapped = fits & fits.T
        suspects += [Suspect(row, first, second) for first, second in swapped.triu().nonzero().tolist()]
        suspects += [Suspect(row, point, None) for point in (stray[row] & ~swapped.any(1)).nonzero()[:, 0].tolist()]
    return suspects


def mean_shape_errors(data: Dataset) -> Tensor:
    """(N,) of the mean shape, laid on each object's labels."""
    mean = mean_shape(data.completed)
    return data.errors(similarity.apply(similarity.fit_or_reflect(mean, data.completed), mean)).nanmean(1)
