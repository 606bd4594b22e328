"""Training the part-based model. All that it learns comes from sums, so leaving data out is a subtraction."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import batched, starmap
from operator import add
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.data.dataset import Dataset
from ftalign.kernels.descriptors import grid_offsets
from ftalign.kernels.distance_transform import spring_costs
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.parts import PartRegression, Parts, PartSearch, Patch, part_centres
from ftalign.shapes import similarity
from ftalign.shapes.distribution import normalise
from ftalign.solvers.gaussian import discriminant_subspace, shrink, whitening
from ftalign.solvers.ridge import NormalEquations
from ftalign.training.parts.tree import PartTree, choose_parts
from ftalign.training.parts_config import PartsConfig, PatchConfig
from ftalign.training.precision import round_to_half
from ftalign.training.progress import Progress
from ftalign.training.random import Random
from ftalign.training.samples import SHARD, copy_plan, own_copies, reach_of, seen_in_mirror

# A spring reaches this many standard deviations, but no more cells than the second number.
SPRING_REACH, MAX_SPRING_CELLS = 3.5, 8
# Labellers lean to one side. This feature, large so as to escape the penalty, absorbs the lean's reflection.
MIRROR_FLAG = 30.0
# The variance of a point's own error, beside that which it shares with its part.
OWN_NOISE = 0.3
EXAMPLES_AT_ONCE = 1024


class Examples(NamedTuple):
    """M noisy looks at the parts of the data set rows `source` (M,).

    `appearance` (M, P + 1, D) holds the search's descriptors, the last of the background. `centres` (M, P, 2) are
    the parts' true positions, and `shapes` (M, K, 2) the points, which are estimates where they are `missing`
    (M, K). Each pass has (M, P, 2L) `targets`, and (M, P, D + 1) `features` that end in a flag for mirrored pictures.
    """

    source: Tensor
    appearance: Tensor
    centres: Tensor
    shapes: Tensor
    missing: Tensor
    features: list[Tensor]
    targets: list[Tensor]

    def take(self, rows: Tensor) -> Self:
        features, targets = ([column[rows] for column in columns] for columns in (self.features, self.targets))
        plain = self.source[rows], self.appearance[rows], self.centres[rows], self.shapes[rows], self.missing[rows]
        return type(self)(*plain, features, targets)

    @classmethod
    def join(cls, batches: Iterable[Examples]) -> Self:
        *plain, features, targets = zip(*batches, strict=True)
        by_pass = ([*map(torch.cat, zip(*columns, strict=True))] for columns in (features, targets))
        return cls._make([*map(torch.cat, plain), *by_pass])


@dataclass
class Sums:
    """The sums over examples for each part's appearance, the centres and the shapes, and for each pass and part.

    `gaps` holds, for each pass and each point that is ever missing, its part's sums over the examples that lack it.
    """

    appearance: list[NormalEquations]
    centres: NormalEquations
    shapes: NormalEquations
    passes: list[list[NormalEquations]]
    gaps: list[list[NormalEquations]]

    @classmethod
    def of(cls, examples: Examples, tree: PartTree, patchy: Sequence[int] = ()) -> Self:
        """`patchy` lists the points that are ever missing."""

        def each_part(features: Tensor, targets: Tensor) -> list[NormalEquations]:
            return list(map(NormalEquations.of, features.unbind(1), targets.unbind(1), strict=True))

        def each_gap(features: Tensor, targets: Tensor) -> list[NormalEquations]:
            places = ((examples.missing[:, point], tree.place_of(point)[0]) for point in patchy)
            return [NormalEquations.of(features[place], targets[place]) for place in places]

        centres, shapes = examples.centres.flatten(1), examples.shapes.flatten(1)
        return cls(
            each_part(examples.appearance, examples.appearance[..., :0].float()),
            NormalEquations.of(centres, centres[:, :0]),
            NormalEquations.of(shapes, shapes[:, :0]),
            list(map(each_part, examples.features, examples.targets, strict=True)),
            list(map(each_gap, examples.features, examples.targets, strict=True)),
        )

    def _combine(self, other: Self, join: Callable[[NormalEquations, NormalEquations], NormalEquations]) -> Self:
        return type(self)(
            list(map(join, self.appearance, other.appearance, strict=True)),
            join(self.centres, other.centres),
            join(self.shapes, other.shapes),
            [list(map(join, *pair, strict=True)) for pair in zip(self.passes, other.passes, strict=True)],
            [list(map(join, *pair, strict=True)) for pair in zip(self.gaps, other.gaps, strict=True)],
        )

    def of_all_ranks(self) -> Self:
        return self._combine(self, lambda sums, _: sums.of_all_ranks())

    def __add__(self, other: Self) -> Self:
        return self._combine(other, NormalEquations.__add__)

    def __sub__(self, other: Self) -> Self:
        return self._combine(other, NormalEquations.__sub__)


def fit_parts(
    data: Dataset, mean: Tensor, config: PartsConfig, progress: Progress, tree: PartTree | None = None
) -> Parts:
    tree = tree or choose_parts(data, mean, config)

    def fit(random: Random) -> Parts:
        missing = ~data.known.all(0)
        patchy = (missing | missing[data.layout.mirror_order()]).nonzero()[:, 0].tolist()
        sums = reduce(add, (Sums.of(batch, tree, patchy) for batch in draw_examples(data, mean, tree, config, random)))
        return solve_parts(sums.of_all_ranks(), mean, tree, config, patchy)

    return progress.step("parts", Parts, fit)


def make_patch(patch: PatchConfig, config: PartsConfig) -> Patch:
    return Patch(
        patch.width or config.patch_width, patch.levels, config.bins, patch.steps, patch.cell, config.square_roots
    )


def draw_examples(
    data: Dataset, mean: Tensor, tree: PartTree, config: PartsConfig, random: Random
) -> Iterator[Examples]:
    """This process's examples, with the position and scale noise of section 3.2, about a thousand at a time."""
    data, copies = copy_plan(data, config.samples, random)
    points, missing = data.completed.to(mean.device), ~data.known.to(mean.device)
    transforms = normalise(points, mean)[0] if config.rolls else similarity.upright(similarity.fit(mean, points))
    if data.boxes is not None and not config.rolls:
        # Patches will then keep the box's size, which may differ from the shape's in ways that can be learned.
        transforms = similarity.from_boxes(data.boxes.to(mean.device), torch.zeros_like(points[:, 0, 0]))
    shapes = similarity.apply(similarity.invert(transforms), points)

    def examples(pyramid: Pyramid, rows: slice, number: int) -> Examples:
        index, noise = torch.arange(len(pyramid), device=mean.device), random.branch(number)
        chosen, labels, lacking = transforms[rows], shapes[rows], missing[rows]
        if flip := bool(number % 2 and config.mirror and data.can_be_mirrored):
            chosen, labels, lacking = seen_in_mirror(data.layout, chosen, labels, lacking)
        (appearance, _, centres), *passes = (
            _look(pyramid, index, chosen, labels, tree, patch, config, noise)
            for patch in (config.search, *config.passes)
        )
        anywhere = noise.uniform(-1, 1, len(index), 1, 2) * config.search.reach * reach_of(mean)
        appearance = torch.cat([appearance, make_patch(config.search, config)(pyramid, index, chosen, anywhere)], 1)
        features = [F.pad(described, (0, 1), value=flip * MIRROR_FLAG) for described, _, _ in passes]
        return Examples(index + rows.start, appearance, centres, labels, lacking, features, [t for _, t, _ in passes])

    batches = starmap(examples, own_copies(data, copies, mean.device))
    return map(Examples.join, batched(batches, EXAMPLES_AT_ONCE // min(len(data), SHARD), strict=False))


def _look(
    pyramid: Pyramid,
    index: Tensor,
    transforms: Tensor,
    shapes: Tensor,
    tree: PartTree,
    settings: PatchConfig,
    config: PartsConfig,
    random: Random,
) -> tuple[Tensor, Tensor, Tensor]:
    """Descriptors (M, P, D) of noisy patches, the (M, P, 2L) points about them, and the (M, P, 2) true centres."""
    count, patch = len(index), make_patch(settings, config)
    noise = similarity.from_pose(
        shapes.new_zeros(count, 2), (random.normal(count) * settings.scale).exp(), random.normal(count) * settings.roll
    )
    shapes = similarity.apply(similarity.invert(noise), shapes)
    true_centres = part_centres(shapes, tree.members)
    centres = true_centres + random.normal(*true_centres.shape) * settings.shift * patch.width
    features = patch(pyramid, index, similarity.compose(transforms, noise), centres)
    return features, (shapes[:, tree.members] - centres[:, :, None]).flatten(2), true_centres


def solve_parts(sums: Sums, mean: Tensor, tree: PartTree, config: PartsConfig, patchy: Sequence[int] = ()) -> Parts:
    passes = []
    for parts, gaps, settings in zip(sums.passes, sums.gaps, config.passes, strict=True):
        weights, bias = fit_part_ridges(parts, settings.penalty)
        for (part, member), gap in zip(map(tree.place_of, patchy), gaps, strict=True):
            columns = slice(2 * member, 2 * member + 2)
            solved = fit_part_ridges([parts[part] - gap], settings.penalty)
            weights[part, :, columns], bias[part, columns] = (values[0, ..., columns] for values in solved)
        smoothing = _smoothing(sums.shapes, tree, settings.stray)
        passes.append(PartRegression(make_patch(settings, config), *smoothing, weights, bias))
    return Parts(
        mean, tree.names, tree.members, tree.slots(), config.rolls, _solve_search(sums, mean, tree, config), passes
    )


def fit_part_ridges(parts: list[NormalEquations], penalty: float) -> tuple[Tensor, Tensor]:
    """Equation 3 for each part, with lambda = `penalty`: (P, D, 2L) weights and (P, 2L) biases."""
    weights = round_to_half(torch.stack([part.solve(penalty / part.count())[0] for part in parts]))
    return weights[:, :-1], torch.stack(list(map(NormalEquations.bias_for, parts, weights, strict=True)))


def _smoothing(shapes: NormalEquations, tree: PartTree, stray: float) -> tuple[Tensor, Tensor]:
    """The Wiener filter, (2K, 2K) and (2K,), for shapes whose parts each stray by this standard deviation."""
    identity = torch.eye(len(shapes.mean()), device=shapes.gram.device)
    weights = identity
    if stray:
        owner = tree.slots() // tree.members.shape[1]
        together = torch.kron((owner[:, None] == owner).float(), torch.eye(2, device=owner.device))
        covariance = shapes.covariance()
        weights = torch.linalg.solve(covariance + stray**2 * (together + OWN_NOISE * identity), covariance)
    return weights, shapes.mean() @ (identity - weights)


def _solve_search(sums: Sums, mean: Tensor, tree: PartTree, config: PartsConfig) -> PartSearch:
    settings, patch = config.search, make_patch(config.search, config)
    means = torch.stack([look.mean() for look in sums.appearance])
    covariances = shrink(torch.stack([look.covariance() for look in sums.appearance]), settings.shrinkage)
    # All the directions together are only a change of basis, which leaves every distance as it is.
    basis = discriminant_subspace(means, covariances, settings.rank)
    gaussians = basis, means @ basis, whitening(basis.T @ covariances @ basis)
    stride = patch.width / patch.cells
    offsets, penalties = _springs(sums.centres, tree.parents, stride)
    windows = 2 * round(settings.reach * reach_of(mean) / stride) + 1
    return PartSearch(
        patch, windows, *gaussians, settings.background, tree.parents, offsets, penalties * settings.stiffness
    )


def _springs(centres: NormalEquations, parents: tuple[int, ...], stride: float) -> tuple[Tensor, Tensor]:
    """Each part's (P, M, 2) likely offsets from its parent, in cells, and their (P, M) costs."""
    device, parts = centres.gram.device, len(parents)
    differences = torch.eye(parts, device=device) - F.one_hot(torch.tensor(parents, device=device), parts)
    to_offset = torch.kron(differences, torch.eye(2, device=device)).view(parts, 2, -1) / stride
    means = to_offset @ centres.mean()
    # Both ends of a spring are rounded to the grid, which adds a twelfth of a cell squared each.
    covariances = to_offset @ centres.covariance() @ to_offset.mT + torch.eye(2, device=device) / 6
    reach = min(round(SPRING_REACH * float(covariances.diagonal(0, 1, 2).max().sqrt())), MAX_SPRING_CELLS)
    offsets = means.round()[:, None] + grid_offsets(2 * reach + 1, 1, device)
    return offsets.long(), torch.stack(list(map(spring_costs, offsets, means, covariances.inverse(), strict=True)))
