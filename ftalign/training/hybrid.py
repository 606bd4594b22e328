"""Training the hybrid model, one stage after another."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from ftalign.dataset import Dataset
from ftalign.kernels.descriptors import readable
from ftalign.kernels.orientation import OCTANTS
from ftalign.models.fit import Octants
from ftalign.models.hybrid import Hybrid, Layer, Probe, Stage, View
from ftalign.models.module import BufferModule
from ftalign.shapes import similarity
from ftalign.shapes.distribution import normalise
from ftalign.shapes.grouping import merge_points
from ftalign.solvers import ranks
from ftalign.solvers.folded_ridge import Rows
from ftalign.training.augment import random_starts
from ftalign.training.config import LayerConfig, LayersConfig, ProbeConfig, StageConfig
from ftalign.training.experts import fit_experts
from ftalign.training.progress import Progress
from ftalign.training.random import Random
from ftalign.training.regression import fit_regressor, robust_weights
from ftalign.training.samples import Samples, balanced, labellers_lean, make_samples, reach_of

# Descriptors are merged further until there are no more, which bounds time and memory for any layout.
MAX_DESCRIPTOR_VALUES = 12288
MAX_GLOBAL_VALUES = 4096
BORDER = 2
# Errors that are dealt again grow by this, since those on new objects are larger.
REDEAL_GAIN = 1.2


@dataclass(eq=False, repr=False)
class State(BufferModule):
    """The `layers` so far, and where they leave the samples: (N, K, 2) `shapes` in the (N, 2, 3) frames `poses`."""

    layers: list[Layer]
    poses: Tensor
    shapes: Tensor


def _merge(mean: Tensor, distance: float, most: int) -> Tensor:
    """(2K, 2P): from a flat shape to at most `most` merged points."""
    while len(merge := merge_points(mean, distance)) > max(1, most):
        distance = 1.2 * distance + 0.005
    return _per_axis(merge)


def _per_axis(matrix: Tensor) -> Tensor:
    """From a (P, K) matrix on points to the (2K, 2P) one on flat shapes."""
    return (matrix.T[:, None, :, None] * torch.eye(2, device=matrix.device)[:, None]).flatten(2).flatten(0, 1)


def make_view(mean: Tensor, layer: LayerConfig) -> View:
    patches = None
    if layer.patches:
        most = MAX_DESCRIPTOR_VALUES // (OCTANTS * max(stage.grid for stage in layer.stages) ** 2)
        kept = torch.eye(len(mean), device=mean.device)[[point not in layer.skip for point in range(len(mean))]]
        patches = _per_axis(kept) @ _merge(kept @ mean, layer.stages[0].merge, most)
    # A patch's first stage reads its middle.
    border = 0 if layer.patches and [stage.grid < layer.cells for stage in layer.stages] == [True] else BORDER
    return View(layer.cells, Octants.of(layer.cell, mean.device), 2 * layer.extent * reach_of(mean), patches, border)


def make_probe(mean: Tensor, view: View, config: ProbeConfig, values: int = MAX_GLOBAL_VALUES) -> Probe:
    merge = _merge(mean, config.merge, values // (OCTANTS * config.grid**2)) if view.patches is None else view.patches
    return Probe(merge * (view.cells / view.width / 2**config.level), config.grid, config.level)


def fit_hybrid(data: Dataset, mean: Tensor, config: LayersConfig, progress: Progress) -> Hybrid:
    """A model that starts from the (K, 2) `mean`."""
    resolution = max(make_view(mean, layer).resolution() for layer in config.layers if config.copies_serve(layer))
    data = balanced(data, mean, config.balance, config.samples // 2) if config.balance else data
    samples = cache(
        partial(make_samples, data, mean, config.samples, resolution, config.augmentation, progress.random("copies"))
    )
    state = None
    for number in range(len(config.layers)):
        state = progress.step(f"layer {number + 1}", State, partial(_add_layer, state, samples, mean, config))
    assert state is not None
    return Hybrid(mean, list(state.layers))


def _add_layer(
    state: State | None, draw: Callable[[], Samples], mean: Tensor, config: LayersConfig, random: Random
) -> State:
    samples, layers = draw(), list(state.layers) if state else []
    settings = config.layers[len(layers)]
    repeats, view = settings.starts, make_view(mean, settings)
    points, known, folds, mirrored = (
        column.repeat_interleave(repeats, 0)
        for column in (samples.points, samples.known, samples.folds, samples.mirrored)
    )
    if state is None:
        poses, shapes = random_starts(points, mean, config.starts, random), mean.expand_as(points)
    else:
        poses, shapes = (
            t.unflatten(0, (len(samples), -1))[:, :repeats].flatten(0, 1) for t in (state.poses, state.shapes)
        )
        goal = similarity.apply(similarity.invert(poses), points)
        correction, shapes = normalise(_dealt_again(shapes, goal, known, config.redeal, random), mean)
        poses = similarity.compose(poses, correction)
    goal, first = similarity.apply(similarity.invert(poses), points), shapes

    sources = samples.copies(poses) if config.copies_serve(settings) else samples.originals(poses)
    maps = [(view(pyramid, index, frames, shapes[rows]).half(), rows) for pyramid, index, frames, rows in sources]
    stages = []
    for stage_settings in settings.stages:
        probe = make_probe(
            mean, view, stage_settings, MAX_DESCRIPTOR_VALUES if stage_settings.local else MAX_GLOBAL_VALUES
        )
        descriptors = _descriptors(probe, maps, view.border, view.place(shapes, first))
        stage, step = _fit_stage(probe, descriptors, shapes, goal - shapes, known, folds, stage_settings, random)
        del descriptors
        shapes = shapes + step.view_as(shapes)
        stages.append(stage)
    if len(layers) + 1 == len(config.layers):
        stage.regressor.bias = stage.regressor.bias + labellers_lean(goal - shapes, known, mirrored).flatten()
    return State([*layers, Layer(view, stages)], poses, shapes)


def _dealt_again(shapes: Tensor, goal: Tensor, known: Tensor, share: float, random: Random) -> Tensor:
    """Give a share of the samples another's errors. A cascade soon fits the few objects that it trains on."""
    errors = ((shapes - goal) * known[..., None])[random.permutation(len(goal))]
    signs = random.chance(0.5, len(goal), 1, 1) * 2 - 1
    return torch.where(random.chance(share, len(goal), 1, 1), goal + REDEAL_GAIN * signs * errors, shapes)


def _descriptors(probe: Probe, maps: list[tuple[Tensor, slice]], border: int, shapes: Tensor) -> Tensor:
    """(n, P, D) in half precision, for this process's rows."""
    start, stop = maps[0][1].start, maps[-1][1].stop
    out = shapes.new_empty(stop - start, probe.merge.shape[1] // 2, OCTANTS * probe.grid**2, dtype=torch.half)
    for chunk, rows in maps:
        out[rows.start - start : rows.stop - start] = probe(readable(chunk.float(), probe.level, border), shapes[rows])
    return out


def _fit_stage(
    probe: Probe,
    descriptors: Tensor,
    shapes: Tensor,
    moves: Tensor,
    known: Tensor,
    folds: Tensor,
    config: StageConfig,
    random: Random,
) -> tuple[Stage, Tensor]:
    """A stage, and its (N, 2K) step for (N, K, 2) shapes that should make these moves where they are `known`."""
    coordinates = known.repeat_interleave(2, 1)
    experts, features = None, descriptors.flatten(1)
    if config.local:
        present = coordinates.float() @ probe.merge / probe.merge.sum(0)
        wanted = ((moves.flatten(1) * coordinates) @ probe.merge / present.clamp_min(1e-6)).unflatten(1, (-1, 2))
        weights = present[:, ::2].T * robust_weights(wanted.norm(dim=2).T, 1.5)
        experts, votes = fit_experts(descriptors, wanted, weights, config.units, config.expert_penalty, random)
        features = votes[ranks.place(len(descriptors), votes.device)[0]]
    errors = (moves.norm(dim=2) * known).sum(1) / known.sum(1)
    weights = robust_weights(errors, 1) if config.robust else torch.ones_like(errors)
    # Experts have too few weights to learn their samples by heart, so their predictions need no folds.
    rows = Rows(weights, None if known.all() else coordinates, None if config.local else folds)
    regressor, step = fit_regressor(features, shapes, moves.flatten(1), rows, config, random)
    return Stage(probe, experts, regressor), step
