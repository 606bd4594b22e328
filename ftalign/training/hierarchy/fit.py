"""Training the hierarchical classifier network."""

from functools import partial

import torch
from torch import Tensor

from ftalign.backend import ranks
from ftalign.data.dataset import Dataset
from ftalign.models.hierarchy.confidence_maps import PointClassifiers
from ftalign.models.hierarchy.network import Centring, Hierarchy, NetworkLayer, merged_points
from ftalign.shapes import similarity
from ftalign.shapes.distribution import fit_point_distribution
from ftalign.shapes.grouping import merge_layers
from ftalign.training.hierarchy.classifiers import fit_point_classifiers
from ftalign.training.hierarchy_config import ClassifiersConfig, HierarchyConfig
from ftalign.training.progress import Progress
from ftalign.training.samples import label_bias, make_samples, reach_of

# How far points reach beyond the mean shape's square, as a share of it.
SHAPE_SPREAD = 1.06


def fit_hierarchy(data: Dataset, mean: Tensor, config: HierarchyConfig, progress: Progress) -> Hierarchy:
    width = 2 * reach_of(mean)
    resolution = max(layer.window * layer.cell / (layer.patch * width) for layer in config.layers)
    samples = make_samples(data, mean, config.samples, resolution, config.augmentation, progress.random("copies"))
    transforms = similarity.fit(mean, samples.points)

    def classifiers(
        name: str, points: Tensor, known: Tensor, span: float, settings: ClassifiersConfig
    ) -> PointClassifiers:
        fit = partial(fit_point_classifiers, samples, transforms, points, known, span, width, settings, config)
        return progress.step(name, PointClassifiers, fit)

    whole, centres = config.centring, transforms[:, None, :, 2]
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
    fitted = ranks.gathered(torch.cat([model(*batch[:3]).points() for batch in samples.copies(transforms)]))
    truth, fitted = (similarity.apply(similarity.invert(transforms), points) for points in (samples.points, fitted))
    model.label_bias = label_bias(truth - fitted, samples.known, samples.mirrored)
    return model


def shape_basis(shapes: Tensor, mean: Tensor, modes: int) -> Tensor:
    """(4 + R, K, 2): the directions of a similarity, then the modes of (N, K, 2) shapes in standard deviations."""
    model = fit_point_distribution(shapes, mean, modes)
    shifts = torch.eye(2, device=mean.device)[:, None].expand(-1, len(mean), -1)
    turned = torch.stack([-mean[:, 1], mean[:, 0]], 1)
    return torch.cat(
        [shifts, mean[None], turned[None], (model.modes.components * model.deviations).T.unflatten(1, (-1, 2))]
    )
