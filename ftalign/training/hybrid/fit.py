"""Training the hybrid model, one stage after another."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from ftalign.backend import ranks
from ftalign.data.dataset import Dataset
from ftalign.kernels.descriptors import pool_and_pad
from ftalign.kernels.orientation import OCTANTS
from ftalign.models.features import OrientationCells
from ftalign.models.hybrid import DescriptorSampler, FeatureMap, Hybrid, Layer, Stage
from ftalign.shapes import similarity
from ftalign.shapes.distribution import normalise
from ftalign.shapes.grouping import merge_points
from ftalign.solvers.folded_ridge import Rows
from ftalign.solvers.pca import fit_pca
from ftalign.training.augment import random_starts
from ftalign.training.config import LayerConfig, LayersConfig, ProbeConfig, StageConfig
from ftalign.training.hybrid.experts import fit_experts
from ftalign.training.hybrid.regression import fit_regressor, robust_weights
from ftalign.training.progress import PartialHybrid, Progress
from ftalign.training.random import Random
from ftalign.training.rarity import copy_weights
from ftalign.training.samples import Samples, label_bias, make_samples, reach_of

# Descriptors are merged further until there are no more, which bounds time and memory for any layout.
MAX_DESCRIPTOR_VALUES = 12288
MAX_GLOBAL_VALUES = 4096
BORDER = 2
# The points whose deformations an expert votes for, and those votes' weight beside its shifts.
NEIGHBOURS, MODE_GAIN = 4, 0.8
# Resampled residuals grow by this, since those on new objects are larger.
RESIDUAL_GAIN = 1.2


def _merge(mean: Tensor, distance: float, most: int) -> Tensor:
    """(2K, 2P): from a flat shape to at most `most` merged points."""
    while len(merge := merge_points(mean, distance)) > max(1, most):
        distance = 1.2 * distance + 0.005
    return _per_axis(merge)


def _per_axis(matrix: Tensor) -> Tensor:
    """From a (P, K) matrix on points to the (2K, 2P) one on flat shapes."""
    return torch.kron(matrix.T.clone(memory_format=torch.contiguous_format), torch.eye(2, device=matrix.device))


def make_feature_map(mean: Tensor, layer: LayerConfig) -> FeatureMap:
    patches = None
    if layer.patches:
        most = MAX_DESCRIPTOR_VALUES // (OCTANTS * max(stage.grid for stage in layer.stages) ** 2)
        kept = torch.eye(len(mean), device=mean.device)[[point not in layer.skip for point in range(len(mean))]]
        patches = _per_axis(kept) @ _merge(kept @ mean, layer.stages[0].merge, most)
    # A patch's first stage reads its middle.
    border = 0 if layer.patches and [stage.grid < layer.cells for stage in layer.stages] == [True] else BORDER
    return FeatureMap(
        layer.cells, OrientationCells.of(layer.cell, mean.device), 2 * layer.extent * reach_of(mean), patches, border
    )


def make_sampler(
    mean: Tensor, feature_map: FeatureMap, config: ProbeConfig, values: int = MAX_GLOBAL_VALUES
) -> DescriptorSampler:
    merge = (
        _merge(mean, config.merge, values // (OCTANTS * config.grid**2))
        if feature_map.patches is None
        else feature_map.patches
    )
    return DescriptorSampler(
        merge * (feature_map.cells / feature_map.width / 2**config.level), config.grid, config.level
    )


def fit_hybrid(
    data: Dataset,
    mean: Tensor,
    config: LayersConfig,
    progress: Progress,
    search: Layer | None = None,
) -> Hybrid:
    """A model that starts from the (K, 2) `mean`. `search` is its first layer, if that is trained already."""
    resolution = max(
        make_feature_map(mean, layer).resolution() for layer in config.layers if config.copies_serve(layer)
    )

    @cache
    def samples() -> Samples:
        weights, random = copy_weights(data, mean, config.balance, config.rare_parts), progress.random("copies")
        settings, pixels = (config.samples, resolution, config.augmentation), config.megapixels * 10**6
        return make_samples(data, mean, *settings, random, pixels=pixels, weights=weights, surround=config.surround)

    state = None
    for number in range(len(config.layers)):
        step = partial(_add_layer, state) if search is None or number else partial(_apply_search, search)
        state = progress.step(f"layer {number + 1}", PartialHybrid, partial(step, samples, mean, config))
    assert state is not None
    return Hybrid(mean, list(state.layers))


def _apply_search(
    layer: Layer, draw: Callable[[], Samples], mean: Tensor, config: LayersConfig, random: Random
) -> PartialHybrid:
    samples = draw()
    transforms = random_starts(
        samples.points.repeat_interleave(config.layers[1].starts, 0), mean, config.starts, random
    )
    batches = samples.copies(transforms)
    shapes = [layer(*batch[:3], mean.expand(len(batch.transforms), -1, -1)).shapes for batch in batches]
    return PartialHybrid([layer], transforms, ranks.gathered(torch.cat(shapes)))


def _add_layer(
    state: PartialHybrid | None, draw: Callable[[], Samples], mean: Tensor, config: LayersConfig, random: Random
) -> PartialHybrid:
    samples, layers = draw(), list(state.layers) if state else []
    settings = config.layers[len(layers)]
    repeats, feature_map = settings.starts, make_feature_map(mean, settings)
    points, known, folds, mirrored = (
        column.repeat_interleave(repeats, 0)
        for column in (samples.points, samples.known, samples.folds, samples.mirrored)
    )
    # An absent point is taught to wait where it would appear, which is where its absence can be seen.
    known = known.index_fill(1, known.new_tensor(samples.data.layout.optional, dtype=torch.long), True)
    if state is None:
        usual = None if (usual := samples.usual_starts()) is None else usual.repeat_interleave(repeats, 0)
        transforms, shapes = random_starts(points, mean, config.starts, random, usual), mean.expand_as(points)
    else:
        transforms, shapes = (
            t.unflatten(0, (len(samples), -1))[:, :repeats].flatten(0, 1) for t in (state.transforms, state.shapes)
        )
        goal = similarity.apply(similarity.invert(transforms), points)
        correction, shapes = normalise(resample_residuals(shapes, goal, known, config.redeal, random), mean)
        transforms = similarity.compose(transforms, correction)
    goal, first = similarity.apply(similarity.invert(transforms), points), shapes

    sources = samples.copies(transforms) if config.copies_serve(settings) else samples.originals(transforms)
    maps = [(feature_map(pyramid, index, chunk, shapes[rows]).half(), rows) for pyramid, index, chunk, rows in sources]
    stages = []
    for stage_settings in settings.stages:
        sampler = make_sampler(
            mean, feature_map, stage_settings, MAX_DESCRIPTOR_VALUES if stage_settings.local else MAX_GLOBAL_VALUES
        )
        descriptors = _descriptors(sampler, maps, feature_map.border, feature_map.place(shapes, first))
        stage, step = _fit_stage(sampler, descriptors, shapes, goal - shapes, known, folds, stage_settings, random)
        del descriptors
        shapes = shapes + step.view_as(shapes)
        stages.append(stage)
    if len(layers) + 1 == len(config.layers):
        stage.regressor.bias = stage.regressor.bias + label_bias(goal - shapes, known, mirrored).flatten()
    return PartialHybrid([*layers, Layer(feature_map, stages)], transforms, shapes)


def resample_residuals(shapes: Tensor, goal: Tensor, known: Tensor, share: float, random: Random) -> Tensor:
    """Give a share of the samples another's errors. A cascade soon fits the few objects that it trains on."""
    errors = ((shapes - goal) * known[..., None])[random.permutation(len(goal))]
    signs = random.chance(0.5, len(goal), 1, 1) * 2 - 1
    return torch.where(random.chance(share, len(goal), 1, 1), goal + RESIDUAL_GAIN * signs * errors, shapes)


def _descriptors(sampler: DescriptorSampler, maps: list[tuple[Tensor, slice]], border: int, shapes: Tensor) -> Tensor:
    """(n, P, D) in half precision, for this process's rows."""
    start, stop = maps[0][1].start, maps[-1][1].stop
    out = shapes.new_empty(stop - start, sampler.merge.shape[1] // 2, OCTANTS * sampler.grid**2, dtype=torch.half)
    for chunk, rows in maps:
        out[rows.start - start : rows.stop - start] = sampler(
            pool_and_pad(chunk.float(), sampler.level, border), shapes[rows]
        )
    return out


def _fit_stage(
    sampler: DescriptorSampler,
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
        present = coordinates.float() @ sampler.merge / sampler.merge.sum(0)
        wanted = ((moves.flatten(1) * coordinates) @ sampler.merge / present.clamp_min(1e-6)).unflatten(1, (-1, 2))
        weights = present[:, ::2].T * robust_weights(wanted.norm(dim=2).T, 1.5)
        if config.modes:
            bends = _deformations(sampler, shapes, moves * known[..., None], wanted, config.modes)
            wanted = torch.cat([wanted, bends], 2)
        experts, features = fit_experts(descriptors, wanted, weights, config.units, config.expert_penalty, random)
    errors = (moves.norm(dim=2) * known).sum(1) / known.sum(1)
    weights = robust_weights(errors, 1) if config.robust else torch.ones_like(errors)
    # Experts have too few weights to learn their samples by heart, so their predictions need no folds.
    rows = Rows(weights, None if known.all() else coordinates, None if config.local else folds)
    regressor, step = fit_regressor(features, shapes, moves.flatten(1), rows, config, random)
    return Stage(sampler, experts, regressor), step


def _deformations(sampler: DescriptorSampler, shapes: Tensor, moves: Tensor, shifts: Tensor, modes: int) -> Tensor:
    """(N, P, `modes`): how the points round each expert's must move beyond its (N, P, 2) `shifts`, in their main modes.

    One expert sees both lids of an eye, and a shift alone cannot close it.
    """
    members, mean = sampler.merge[::2, ::2], shapes.mean(0)
    cells = members.sum(0).mean()
    nearest = torch.cdist(members.T @ mean / cells, mean).topk(min(NEIGHBOURS, len(mean)), largest=False).indices
    columns = []
    for points, shift in zip(nearest, shifts.unbind(1), strict=True):
        beyond = (moves[:, points] * cells - shift[:, None]).flatten(1)
        # Lost fits would otherwise choose the modes.
        pca = fit_pca(beyond * robust_weights(beyond.norm(dim=1), 1.5)[:, None], modes)
        columns.append(pca.project(beyond) * MODE_GAIN)
    return torch.stack(columns, 1)
