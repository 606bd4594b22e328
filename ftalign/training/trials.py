"""Fits on altered pictures, from good and hopeless starts, which show what errors look like."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend import ranks
from ftalign.data.dataset import Dataset
from ftalign.io.images import Picture, read_grey
from ftalign.kernels.pyramid import Pyramid, build_pyramid
from ftalign.models.fit import Fit
from ftalign.models.model import Landmarks
from ftalign.shapes import similarity
from ftalign.shapes.distribution import normalise
from ftalign.training.augment import random_starts
from ftalign.training.config import Augmentation, DrawnCover, Starts
from ftalign.training.random import Random
from ftalign.training.rarity import copy_weights
from ftalign.training.samples import Batch, make_samples, picture_shards, reach_of

# The validation pictures themselves hold too few failures to calibrate on.
HARDER = Augmentation(low_resolution=0.15, cover=0.3)
# Starts too far off to be sure of, and starts beside the object, which show its background.
LOST, LOST_SHARE = Starts(shift=0.4, scale=0.7, growth=-0.3, roll=70), 0.04
BESIDE, BESIDE_SHARE = Starts(shift=0.1, scale=0.25, growth=-0.7, roll=180), 0.1
# The shares of trials on pictures without any object, and of a one-sided model's that start as mirror images.
BACKGROUND_SHARE, WRONG_SIDE_SHARE = 0.08, 0.2
# The pixels of copies that may be made for each trial. Beyond that, trials share copies.
PIXELS_A_TRIAL = 70_000
MAX_REPEATS = 16
# In pixels across an object. A sharper model is tried on the pictures themselves.
SHARPEST_COPY = 200
RARE_PARTS = 3.0


class Outcomes(NamedTuple):
    """Of every process's N trials: (N, K) `errors` as shares of the tolerance length, and `in_view` as the data's.

    Both are NaN where unknown. `flagged` (N,) says whether the labels tell of real covers, and `ordinary` (N,)
    whether a trial started near its object.
    """

    errors: Tensor
    in_view: Tensor
    flagged: Tensor
    ordinary: Tensor


class Trials(NamedTuple):
    """This process's `batches` of starts. `truth` (N, K, 2) is NaN where unknown, and infinite without an object."""

    batches: list[Batch]
    truth: Tensor
    lengths: Tensor
    in_view: Tensor
    flagged: Tensor
    ordinary: Tensor

    def fits(self, model: Landmarks) -> Fit:
        return joined_fits(model(*batch[:3]) for batch in self.batches)

    def outcomes(self, points: Tensor) -> Outcomes:
        """Of this process's (n, K, 2) fitted points."""
        errors = (ranks.gathered(points) - self.truth).norm(dim=2) / self.lengths[:, None]
        return Outcomes(errors, self.in_view, self.flagged, self.ordinary)


@dataclass(frozen=True)
class TrialPlan:
    """`frontal_mean` (K, 2) sets the tolerance length, and `background` pictures show no object."""

    frontal_mean: Tensor
    background: Sequence[Picture]
    drawn_covers: list[DrawnCover]
    one_sided: bool

    def draw(self, model: Landmarks, data: Dataset, count: int, training: bool, random: Random) -> Trials:
        """About `count` starts. Trials for `training` and for calibration share no background."""
        mean, background = model.mean, self.background[int(not training) :: 2]
        sharpest, pixels = max(model.resolutions()), count * PIXELS_A_TRIAL
        box_size, pixels = (sharpest, pixels) if sharpest * 2 * reach_of(mean) <= SHARPEST_COPY else (None, 5 * pixels)
        harder, weights = (
            HARDER.model_copy(update={"drawn_covers": self.drawn_covers}),
            copy_weights(data, mean, 0, RARE_PARTS),
        )
        samples = make_samples(data, mean, count, box_size, harder, random, training, pixels, weights)
        flags = samples.data.visibility
        flagged = torch.zeros(len(samples.data), dtype=torch.bool) if flags is None else ~flags.isnan().any(1)
        repeats = min(max(round(count / len(samples)), 1), MAX_REPEATS)
        truth, known, in_view, flagged = (
            column.repeat_interleave(repeats, 0)
            for column in (samples.points, samples.known, samples.in_view, flagged.to(mean.device)[samples.sources])
        )
        starts, ordinary = self._starts(truth, mean, random)
        batches, absent = list(samples.copies(starts)), torch.zeros(len(truth), device=truth.device)
        for number, (pyramid, index, transforms, rows) in enumerate(batches if len(background) else ()):
            if (draws := random.branch(rows.start)).chance(BACKGROUND_SHARE):
                chosen = draws.integers(len(background), len(pyramid)).tolist()
                empty = build_pyramid([read_grey(background[row]) for row in chosen], truth.device)
                batches[number], absent[rows] = Batch(empty, index, transforms, rows), torch.inf
        absent, lengths = ranks.summed(absent), data.layout.tolerance_length(truth, self.frontal_mean)
        truth = (truth + absent[:, None, None]).masked_fill(~known[..., None], torch.nan)
        ordinary &= absent == 0
        return Trials(batches, truth, lengths, in_view.masked_fill(~ordinary[:, None], torch.nan), flagged, ordinary)

    def _starts(self, truth: Tensor, mean: Tensor, random: Random) -> tuple[Tensor, Tensor]:
        """(N, 2, 3) transforms, and (N,) which are ordinary."""
        near, far, small = (random_starts(truth, mean, starts, random) for starts in (Starts(shift=0.08), LOST, BESIDE))
        away = F.normalize(random.normal(len(truth), 2), dim=1) * 2 * reach_of(mean)
        small[..., 2] += away * similarity.scale_of(similarity.fit(mean, truth))[:, None]
        draw = random.uniform(0, 1, len(truth), 1, 1)
        starts = torch.where(draw < BESIDE_SHARE, small, torch.where(draw < BESIDE_SHARE + LOST_SHARE, far, near))
        wrong_side = (draw[:, 0, 0] > 1 - WRONG_SIDE_SHARE) & self.one_sided
        return similarity.reflected(starts, wrong_side), (draw[:, 0, 0] >= BESIDE_SHARE + LOST_SHARE) & ~wrong_side


def from_true_boxes(mean: Tensor, data: Dataset) -> Iterator[tuple[Pyramid, Tensor, Tensor]]:
    """Pictures, their index, and the (n, 2, 3) transforms that suit their labels best."""
    transforms, shapes = normalise(data.completed.to(mean.device), mean)
    starts = similarity.compose(transforms, similarity.to_outline(mean, shapes))
    for pyramid, rows in picture_shards(data, mean.device):
        yield pyramid, torch.arange(len(pyramid), device=mean.device), starts[rows]


def joined_fits(fits: Iterable[Fit]) -> Fit:
    """Without their maps, and with descriptors in half precision."""
    slim = [(fit.transforms, fit.shapes, fit.step, *(values.half() for values in fit.descriptors)) for fit in fits]
    transforms, shapes, step, *descriptors = (torch.cat(column) for column in zip(*slim, strict=True))
    return Fit(transforms, shapes, transforms[:, :0], tuple(descriptors), step)
