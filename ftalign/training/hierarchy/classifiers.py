"""Boosting the classifiers of one layer's points."""

from dataclasses import replace
from math import ceil, pi

import torch
from torch import Tensor

from ftalign.backend import ranks
from ftalign.backend.chunks import rows_per_chunk
from ftalign.models.features import OrientationCells
from ftalign.models.haar import HaarClassifier
from ftalign.models.hierarchy.confidence_maps import ChannelMap, PointClassifiers
from ftalign.shapes import similarity
from ftalign.training.haar import fit_haar_classifiers
from ftalign.training.hierarchy_config import ClassifiersConfig, HierarchyConfig
from ftalign.training.precision import round_to_half
from ftalign.training.random import Random
from ftalign.training.samples import Samples

# Negatives lie at least this many cells from their point.
RING_START = 1.3


WINDOWS_AT_ONCE = 1 << 20


CERTAIN = 1e4


def fit_point_classifiers(
    samples: Samples,
    transforms: Tensor,
    points: Tensor,
    known: Tensor,
    span: float,
    width: float,
    settings: ClassifiersConfig,
    config: HierarchyConfig,
    random: Random,
) -> PointClassifiers:
    """One classifier for each of the (M, P, 2) points, which lie in a square `span` wide about the true `transforms`.

    It learns from the samples in which its point is `known` (M, P).
    """
    stride = settings.patch * width / settings.window
    cells = ceil(span / stride) + settings.window
    searched = ChannelMap(
        cells + settings.search - 1, OrientationCells.of(settings.cell, random.device), stride, settings.window
    )
    view = replace(searched, cells=cells + 2 * round(settings.ring))
    count, repeats = len(transforms), 1 + settings.negatives
    noise = similarity.from_pose(
        random.uniform(-0.5, 0.5, count, 2) * stride,
        (random.normal(count) * settings.scale).exp(),
        random.normal(count) * settings.roll,
    )
    jittered = similarity.compose(transforms, noise)
    channels = ranks.gathered(torch.cat([view(*batch[:3]).round_().byte() for batch in samples.copies(jittered)]))
    truth = view.corner_at(similarity.apply(similarity.invert(jittered), points))

    labels = (torch.arange(repeats, device=random.device) == 0).repeat_interleave(count)
    learners: list[HaarClassifier] = []
    # Points are boosted together, as many as memory and 32-bit indices allow.
    together = min(rows_per_chunk(random.device, 2 * len(labels)), max(1, WINDOWS_AT_ONCE // len(labels)))
    for group, usable in zip(truth.split(together, 1), known.split(together, 1), strict=True):
        shape = (repeats, *group.shape[:2])
        distance, angle = (
            random.uniform(RING_START, settings.ring, *shape),
            random.uniform(0, 2 * pi, *shape),
        )
        distance[0] = 0
        corners = (group + distance[..., None] * torch.stack([angle.cos(), angle.sin()], 3)).round()
        windows = torch.cat([view.cut(channels, c.clamp(0, view.cells - view.window), view.window) for c in corners], 4)
        # A window that is already classified with certainty has no weight.
        scores = torch.where(usable.T.repeat(1, repeats), 0, (labels * 2 - 1) * CERTAIN)
        learners += fit_haar_classifiers(
            windows.movedim(4, 1).contiguous(),
            labels.expand_as(scores),
            scores,
            settings.learners,
            config.boosting,
            random,
        )
    return PointClassifiers(searched, _join(learners), settings.search)


def _join(classifiers: list[HaarClassifier]) -> HaarClassifier:
    def joined(name: str, dim: int = 0) -> Tensor:
        return torch.cat([getattr(classifier, name) for classifier in classifiers], dim)

    return HaarClassifier(
        joined("corners", 1).byte(),
        joined("weights", 1),
        joined("low"),
        joined("scale"),
        round_to_half(joined("tables")),
        0.0,
    )
