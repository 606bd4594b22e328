"""Training the hierarchical classifier network."""

from dataclasses import replace
from functools import partial
from math import ceil, pi

import torch
from torch import Tensor

from ftalign.dataset import Dataset
from ftalign.kernels.chunks import rows_per_chunk
from ftalign.models.cascade import HaarClassifier
from ftalign.models.confidence_maps import ChannelView, PointClassifiers
from ftalign.models.fit import Octants
from ftalign.models.hierarchy import Centring, Hierarchy, NetworkLayer, merged_points
from ftalign.shapes import similarity
from ftalign.shapes.distribution import fit_point_distribution
from ftalign.shapes.grouping import merge_layers
from ftalign.solvers import ranks
from ftalign.training.classifiers import fit_haar_classifiers
from ftalign.training.hierarchy_config import ClassifiersConfig, HierarchyConfig
from ftalign.training.progress import Progress
from ftalign.training.random import Random
from ftalign.training.regression import storable
from ftalign.training.samples import Samples, labellers_lean, make_samples, reach_of

# Negatives lie at least this many cells from their point.
RING_START = 1.3
# How far points reach beyond the mean shape's square, as a share of it.
SHAPE_SPREAD = 1.06
WINDOWS_AT_ONCE = 1 << 20
CERTAIN = 1e4


def fit_hierarchy(data: Dataset, mean: Tensor, config: HierarchyConfig, progress: Progress) -> Hierarchy:
    width = 2 * reach_of(mean)
    resolution = max(layer.window * layer.cell / (layer.patch * width) for layer in config.layers)
    samples = make_samples(data, mean, config.samples, resolution, config.augmentation, progress.random("copies"))
    poses = similarity.fit(mean, samples.points)

    def classifiers(name: str, points: Tensor, known: Tensor, span: float, own: ClassifiersConfig) -> PointClassifiers:
        fit = partial(_fit_classifiers, samples, poses, points, known, span, width, own, config)
        return progress.step(name, PointClassifiers, fit)

    whole, centres = config.centring, poses[:, None, :, 2]
    found = classifiers("layer 0", centres, torch.ones_like(samples.known[:, :1]), 0, whole)
    centring = Centring(found, mean.new_tensor(whole.rolls), whole.temperature)

    merges = merge_layers(mean, [*(width / 2 ** (k + 1) for k in range(1, len(config.layers))), 0])
    layers, coarser = [], torch.ones_like(merges[0][:1])
    for number, (merge, settings) in enumerate(zip(merges, config.layers, strict=True), 1):
        points, known = merged_points(merge, samples.points), samples.known.float() @ merge.T > 0.5
        found = classifiers(f"layer {number}", points, known, SHAPE_SPREAD * width, settings)
        inherit = (merge @ coarser.T > 0).float()
        tuning = tuple(settings.radii), settings.temperature, settings.prior, settings.alpha
        layers.append(NetworkLayer(merge, inherit, found, *tuning))
        coarser = merge
    model = Hierarchy(mean, shape_basis(samples.points, mean, config.modes), torch.zeros_like(mean), centring, layers)
    fitted = ranks.gathered(torch.cat([model(*batch[:3]).points() for batch in samples.copies(poses)]))
    truth, fitted = (similarity.apply(similarity.invert(poses), points) for points in (samples.points, fitted))
    model.lean = labellers_lean(truth - fitted, samples.known, samples.mirrored)
    return model


def shape_basis(shapes: Tensor, mean: Tensor, modes: int) -> Tensor:
    """(4 + R, K, 2): the directions of a similarity, then the modes of (N, K, 2) shapes in standard deviations."""
    model = fit_point_distribution(shapes, mean, modes)
    shifts = torch.eye(2, device=mean.device)[:, None].expand(-1, len(mean), -1)
    turned = torch.stack([-mean[:, 1], mean[:, 0]], 1)
    return torch.cat(
        [shifts, mean[None], turned[None], (model.modes.components * model.deviations).T.unflatten(1, (-1, 2))]
    )


def _fit_classifiers(
    samples: Samples,
    poses: Tensor,
    points: Tensor,
    known: Tensor,
    span: float,
    width: float,
    settings: ClassifiersConfig,
    config: HierarchyConfig,
    random: Random,
) -> PointClassifiers:
    """One classifier for each of the (M, P, 2) points, which lie in a square `span` wide about the true `poses`.

    It learns from the samples in which its point is `known` (M, P).
    """
    stride = settings.patch * width / settings.window
    cells = ceil(span / stride) + settings.window
    searched = ChannelView(
        cells + settings.search - 1, Octants.of(settings.cell, random.device), stride, settings.window
    )
    view = replace(searched, cells=cells + 2 * round(settings.ring))
    count, repeats = len(poses), 1 + settings.negatives
    noise = similarity.from_pose(
        random.uniform(-0.5, 0.5, count, 2) * stride,
        (random.normal(count) * settings.scale).exp(),
        random.normal(count) * settings.roll,
    )
    frames = similarity.compose(poses, noise)
    channels = ranks.gathered(torch.cat([view(*batch[:3]).round_().byte() for batch in samples.copies(frames)]))
    truth = view.corner_at(similarity.apply(similarity.invert(frames), points))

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
        storable(joined("tables")),
        0.0,
    )
