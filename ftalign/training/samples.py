"""The pool of altered pictures that every stage of a model trains on."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from math import ceil, prod
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.backend import ranks
from ftalign.data.dataset import Dataset
from ftalign.kernels.pyramid import Pyramid, build_pyramid
from ftalign.shapes import similarity
from ftalign.shapes.distribution import mean_shape, normalise
from ftalign.shapes.layout import Layout
from ftalign.training.augment import covered, render
from ftalign.training.config import MEGAPIXELS, SURROUND, Augmentation
from ftalign.training.random import Random

SHARD = 128
SHARD_PIXELS = 1 << 27
FOLDS = 3
# More copies of one picture than this teach nothing new.
MAX_COPIES = 64
# Fewer copies are made rather than pass it.
MAX_COPY_PIXELS = MEGAPIXELS * 10**6
MAX_COPY_SIDE = 1 << 14
# Its multiples spread evenly, modulo 1.
GOLDEN_RATIO = 1.618034


class Batch(NamedTuple):
    """Pictures, the (n,) picture and (n, 2, 3) frame of each of some samples, and where those lie among all."""

    pyramid: Pyramid
    image_index: Tensor
    transforms: Tensor
    rows: slice


class Shard(NamedTuple):
    """Copies of the (n,) `picks` among the data's `objects`. They are the samples `rows`."""

    pyramid: Pyramid
    objects: slice
    picks: Tensor
    rows: slice


@dataclass
class Samples:
    """M altered copies of the data's pictures, of which this process holds `shards`.

    `points` is (M, K, 2), with estimates where they are not `known` (M, K). `in_view` is as the data's, with the
    covers. `sources` (M,) are the data's rows, and `to_source` (M, 2, 3) maps a copy to that picture. `folds` and
    `mirrored` are (M,).
    """

    data: Dataset
    shards: list[Shard]
    points: Tensor
    known: Tensor
    in_view: Tensor
    sources: Tensor
    folds: Tensor
    mirrored: Tensor
    to_source: Tensor

    def __len__(self) -> int:
        return len(self.points)

    def usual_starts(self) -> Tensor | None:
        """(M, 2, 3): the data's, in the copies."""
        if self.data.usual_starts is None:
            return None
        starts = self.data.usual_starts.to(self.points.device)[self.sources]
        linear = torch.linalg.inv(self.to_source[..., :2])
        starts = similarity.compose(torch.cat([linear, -linear @ self.to_source[..., 2:]], 2), starts)
        starts = similarity.reflected(starts, self.mirrored)
        # Copies are stretched, and a start is not.
        return similarity.from_pose(starts[..., 2], starts[..., :2].det().abs().sqrt(), similarity.roll_of(starts))

    def copies(self, transforms: Tensor) -> Iterator[Batch]:
        """This process's copies, for (M * R, 2, 3) transforms of which each copy has R in a row."""
        repeats = len(transforms) // len(self)
        for pyramid, _, _, copies in self.shards:
            rows = slice(copies.start * repeats, copies.stop * repeats)
            yield Batch(
                pyramid,
                torch.arange(len(pyramid) * repeats, device=transforms.device) // repeats,
                transforms[rows],
                rows,
            )

    def originals(self, transforms: Tensor) -> Iterator[Batch]:
        """As `copies`, but in the pictures that those were made of."""
        transforms = similarity.compose(self.to_source.repeat_interleave(len(transforms) // len(self), 0), transforms)
        for objects, group in groupby(
            zip(self.shards, self.copies(transforms), strict=True), lambda pair: pair[0].objects
        ):
            pyramid = read_shard(self.data, objects, transforms.device)
            for shard, batch in group:
                yield batch._replace(pyramid=pyramid, image_index=shard.picks[batch.image_index])


def starting_shape(data: Dataset, transforms: Tensor | None = None) -> Tensor:
    """The (K, 2) mean shape in (N, 2, 3) transforms, by default those of the data's boxes.

    It is symmetric if the layout can be mirrored.
    """
    if transforms is None:
        transforms = similarity.from_boxes(data.start_boxes(), torch.zeros(len(data)))
    shapes = similarity.apply(similarity.invert(transforms), data.completed)
    if data.can_be_mirrored:
        shapes = torch.cat([shapes, data.layout.mirrored(shapes)])
    return mean_shape(shapes)


def reach_of(mean: Tensor) -> float:
    """Half the width of the square that holds both the box and its (K, 2) starting shape."""
    return max(0.5, float(mean.abs().max()))


def seen_in_mirror(layout: Layout, transforms: Tensor, shapes: Tensor, flags: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(N, 2, 3) transforms that mirror the picture, and the (N, K, 2) shapes and (N, K) flags of points in those."""
    return (
        torch.cat([-transforms[..., :1], transforms[..., 1:]], 2),
        layout.mirrored(shapes),
        flags[:, layout.mirror_order()],
    )


def label_bias(misses: Tensor, known: Tensor, mirrored: Tensor) -> Tensor:
    """(K, 2): the median of (N, K, 2) misses on pictures as they were labelled. Mirrored copies cancel it."""
    counted = (known & ~mirrored[:, None])[..., None]
    return misses.masked_fill(~counted, torch.nan).nanmedian(0).values.nan_to_num(0)


def shard_rows(data: Dataset) -> list[slice]:
    """Runs of objects whose pictures are few and small enough to hold together."""
    runs, start, pixels = [], 0, 0
    for row, (width, height) in enumerate(data.sizes, 1):
        pixels += width * height
        if row - start == SHARD or pixels > SHARD_PIXELS or row == len(data):
            runs.append(slice(start, row))
            start, pixels = row, 0
    return runs


def read_shard(data: Dataset, objects: slice, device: torch.device) -> Pyramid:
    return build_pyramid([data.read_picture(row) for row in range(objects.start, objects.stop)], device)


def picture_shards(data: Dataset, device: torch.device) -> Iterator[tuple[Pyramid, slice]]:
    """The data's pictures, a bounded number at a time, with their rows."""
    return ((read_shard(data, objects, device), objects) for objects in shard_rows(data))


def evenly_drawn(weights: Tensor, count: int, phase: float) -> Tensor:
    """`count` rising indices, each about as often as its share of the (N,) weights. `phase` is from 0 to 1."""
    ticks = (torch.arange(count, dtype=torch.float64) + phase) / count
    return torch.searchsorted(weights.double().cumsum(0) / weights.sum(), ticks).clamp_max(len(weights) - 1)


def copy_plan(data: Dataset, count: int, random: Random) -> tuple[Dataset, int]:
    """The objects to use, and how many copies of each make about `count`. With more objects, some are drawn."""
    if len(data) > count:
        return data[random.permutation(len(data))[:count].sort().values], 1
    return data, 1 if 3 * len(data) > 2 * count else 2 * min(round(count / len(data) / 2), MAX_COPIES // 2)


def own_copies(data: Dataset, copies: int, device: torch.device) -> Iterator[tuple[Pyramid, slice, int]]:
    """This process's share of the work: pictures, their rows, and a number for each copy to make of them.

    The numbers are the same however many processes there are. Each shard's alternate between even and odd.
    """
    runs = shard_rows(data)
    copies = max(copies, ceil(ranks.count() / len(runs)))  # No process may be idle.
    for run, numbers in groupby(range(len(runs) * copies)[ranks.share(len(runs) * copies)], lambda n: n // copies):
        pyramid = read_shard(data, runs[run], device)
        yield from ((pyramid, runs[run], number) for number in numbers)


def make_samples(
    data: Dataset,
    mean: Tensor,
    count: int,
    box_size: float | None,
    settings: Augmentation,
    random: Random,
    mirrors: bool = True,
    pixels: int = MAX_COPY_PIXELS,
    weights: Tensor | None = None,
    surround: float = SURROUND,
) -> Samples:
    """About `count` altered pictures, with boxes a little over `box_size` pixels wide, within a budget of `pixels`.

    Every second copy is mirrored, if `mirrors` and the layout allow. Objects are copied in proportion to their (N,)
    `weights`. Without a `box_size`, the pictures are only `covered`.
    """
    device = mean.device
    size = 8 * round((box_size or 0) * 2 * reach_of(mean) * surround / 8)
    if size > MAX_COPY_SIDE:
        raise ValueError(
            f"these settings see an object at {size / surround:.0f} pixels, and the limit is "
            f"{MAX_COPY_SIDE / surround:.0f}; use fewer or smaller cells, or wider views"
        )
    each = size**2 or sum(map(prod, data.sizes)) // len(data)
    count, mirrors = min(count, max(pixels // each, 8)), mirrors and box_size is not None
    if weights is not None and len(data) > count:
        data, weights = data[evenly_drawn(weights, count, 0.5)], None
    data, copies = copy_plan(data, count, random)
    transforms, shapes = normalise(data.completed.to(device), mean)
    folds, flags = data.folds(FOLDS, 0).to(device), torch.stack([data.known, data.in_view], 2).to(device)
    copied, columns = [], []
    for pyramid, objects, number in own_copies(data, copies, device):
        picks = torch.arange(len(pyramid))
        if weights is not None:
            wanted = max(round(float(weights[objects].sum() / weights.mean())), 1)
            # An object and its mirror image are drawn alike.
            picks = evenly_drawn(weights[objects], wanted, (0.5 + number // 2 * GOLDEN_RATIO) % 1)
        rows = (picks := picks.to(device)) + objects.start
        chosen, labels, marks = transforms[rows], shapes[rows], flags[rows]
        if flip := bool(number % 2 and mirrors and data.can_be_mirrored):
            chosen, labels, marks = seen_in_mirror(data.layout, chosen, labels, marks)
        if box_size is None:
            made = covered(pyramid, picks, chosen, labels, settings, random.branch(number))
        else:
            made = render(pyramid, picks, chosen, labels, size, box_size, settings, random.branch(number))
        copied.append((build_pyramid(made.pictures, device), objects, picks))
        seen = marks[..., 0], marks[..., 1].masked_fill(made.hidden, 0)
        columns.append((made.points, *seen, rows, torch.full_like(rows, flip), made.to_source))
    points, known, in_view, sources, flipped, to_source = (
        ranks.gathered(torch.cat(column)) for column in zip(*columns, strict=True)
    )
    lengths = [len(picks) for _, _, picks in copied]
    bounds = accumulate(lengths, initial=ranks.place(sum(lengths), device)[0].start)
    shards = [Shard(*made, slice(*rows)) for made, rows in zip(copied, pairwise(bounds), strict=True)]
    return Samples(data, shards, points, known.bool(), in_view, sources, folds[sources], flipped.bool(), to_source)
