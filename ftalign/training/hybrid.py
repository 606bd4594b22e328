"""Training the hybrid model, one stage after another."""

from collections.abc import Callable

import torch
from torch import Tensor

from ftalign.dataset import Dataset
from ftalign.kernels.descriptors import grid_offsets
from ftalign.models.fit import recentre
from ftalign.models.hybrid import BINS, Hybrid, Layer, Probe, Stage, View
from ftalign.shapes import similarity
from ftalign.shapes.grouping import merge_points
from ftalign.training.augment import random_starts
from ftalign.training.config import LayerConfig, LayersConfig, ProbeConfig
from ftalign.training.random import Random
from ftalign.training.regression import fit_regressor
from ftalign.training.samples import make_samples, reach_of

# Descriptors are merged further until there are no more, which bounds the normal equations for any layout.
MAX_DESCRIPTOR_VALUES = 8192


def make_view(mean: Tensor, layer: LayerConfig) -> View:
    return View(layer.cells, layer.cell, layer.extent * reach_of(mean))


def make_probe(mean: Tensor, view: View, config: ProbeConfig) -> Probe:
    distance = config.merge
    while len(merge := merge_points(mean, distance)) > max(1, MAX_DESCRIPTOR_VALUES // (BINS * config.grid**2)):
        distance = 1.2 * distance + 0.005
    per_axis = merge.T[:, None, :, None] * torch.eye(2, device=mean.device)[:, None] / view.radius
    offsets = grid_offsets(config.grid, 2 * config.spacing / view.cells)
    return Probe(per_axis.flatten(2).flatten(0, 1), offsets.to(mean.device))


def fit_hybrid(
    data: Dataset, mean: Tensor, config: LayersConfig, random: Random, on_stage: Callable[[], object]
) -> Hybrid:
    """A model that starts from the (K, 2) `mean`. `on_stage` is called as each stage is done."""
    resolution = max(make_view(mean, layer).resolution() for layer in config.layers)
    samples = make_samples(data, mean, config.samples, resolution, config.augmentation, random)
    repeats = config.layers[0].starts
    poses = random_starts(samples.points.repeat_interleave(repeats, 0), mean, config.starts, random)
    shapes = mean.expand(len(poses), -1, -1)
    layers = []
    for layer in config.layers:
        poses, shapes = (t.unflatten(0, (-1, repeats))[:, : layer.starts].flatten(0, 1) for t in (poses, shapes))
        repeats = layer.starts
        poses, shapes = recentre(poses, shapes, mean)
        goal = similarity.apply(similarity.invert(poses), samples.points.repeat_interleave(repeats, 0))
        folds = samples.folds.repeat_interleave(repeats)
        view = make_view(mean, layer)
        maps = [view(shard, index, poses[rows]).half() for shard, index, rows in samples.batches(repeats)]
        stages = []
        for settings in layer.stages:
            probe, moves = make_probe(mean, view, settings), goal - shapes
            # Least squares alone would spend the later stages on the few fits that are already lost.
            error = moves.norm(dim=2).mean(1) + 1e-9
            weights = (error.median() / error).clamp_max(1) if settings.robust else torch.ones_like(error)
            regressor, step = fit_regressor(
                _features(probe, maps, shapes), shapes, moves.flatten(1), weights, folds, settings, random
            )
            shapes = shapes + step.view_as(shapes)
            stages.append(Stage(probe, regressor))
            on_stage()
        layers.append(Layer(view, stages))
    # Labellers lean to one side, and mirrored copies cancel that. Put back what the originals show.
    original = ~samples.mirrored.repeat_interleave(repeats)
    regressor.bias = regressor.bias + (goal - shapes)[original].flatten(1).quantile(0.5, 0)
    return Hybrid(mean, layers)


def _features(probe: Probe, maps: list[Tensor], shapes: Tensor) -> Tensor:
    """(N, D + 2K) in half precision: the descriptors, and room for the shapes."""
    width = BINS * len(probe.offsets) * probe.merge.shape[1] // 2
    features = shapes.new_empty(len(shapes), width + shapes[0].numel(), dtype=torch.half)
    sizes = [len(chunk) for chunk in maps]
    for chunk, points, out in zip(maps, shapes.split(sizes), features.split(sizes), strict=True):
        out[:, :width] = probe(chunk.float(), points).flatten(1)
    return features
