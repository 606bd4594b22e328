"""What training notices about a set of objects before it starts."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.data.dataset import Dataset
from ftalign.kernels.warp import warp
from ftalign.shapes import similarity
from ftalign.shapes.distribution import mean_shape, normalise
from ftalign.training.samples import picture_shards, reach_of, starting_shape

THUMBNAIL = 24
# Two objects are near-identical if they differ by less than this share of the usual difference.
NEAR_IDENTICAL = 0.3
# Each object is compared with those that are listed this near to it, and joined to the nearest few.
WINDOW, NEAREST = 2048, 4
# No group grows past this share of the objects, or a slow video would be one.
LARGEST_GROUP = 0.1
# A point that is unlabelled in this share more of the objects than the best-labelled point is taken to be absent there.
OFTEN_ABSENT = 0.2
# Mirroring some shapes must leave less than this share of their misfit to the mean.
MIRRORED_MISFIT = 0.6


def with_twins_grouped(data: Dataset) -> Dataset:
    """Near-identical objects, such as those of neighbouring frames, join one group."""
    mean = starting_shape(data)
    transforms, thumbnails = similarity.fit(mean, data.completed), []
    for pyramid, rows in picture_shards(data, torch.device("cpu")):
        index, step = torch.arange(len(pyramid)), 2 * reach_of(mean) / THUMBNAIL
        pixels = warp(pyramid, index, transforms[rows], THUMBNAIL, THUMBNAIL, step).flatten(1)
        thumbnails.append(F.normalize(pixels - pixels.mean(1, keepdim=True)))
    numbers = {group: number for number, group in enumerate(dict.fromkeys(data.groups))}
    labels = torch.tensor([numbers[group] for group in data.groups])
    leaders, sizes = list(range(len(numbers))), labels.bincount().tolist()

    def leader(group: int) -> int:
        while leaders[group] != group:
            group = leaders[group]
        return group

    for pair in labels[_twins(torch.cat(thumbnails))].tolist():
        small, large = sorted(map(leader, pair), key=sizes.__getitem__)
        if small != large and sizes[small] + sizes[large] <= max(LARGEST_GROUP * len(data), 2 * (len(numbers) >= 8)):
            leaders[small], sizes[large] = large, sizes[small] + sizes[large]
    grouped = data[:]
    grouped.groups = [leader(label) for label in labels.tolist()]
    return grouped


def _twins(thumbnails: Tensor) -> Tensor:
    """(M, 2) rows of near-identical (N, D) thumbnails, the most alike first."""
    pairs, distances = [], []
    for first in range(0, len(thumbnails), WINDOW // 2):
        apart = torch.cdist(thumbnails[first : first + WINDOW // 2], thumbnails[first : first + WINDOW])
        limit = NEAR_IDENTICAL * apart.median()
        nearest, columns = apart.fill_diagonal_(torch.inf).topk(min(NEAREST, apart.shape[1]), largest=False)
        rows, places = (nearest < limit).nonzero().unbind(1)
        pairs.append(torch.stack([rows, columns[rows, places]], 1) + first)
        distances.append(nearest[rows, places])
    return torch.cat(pairs)[torch.cat(distances).argsort(stable=True)]


def with_optional_points(data: Dataset) -> Dataset:
    """The layout names the points that are often unlabelled."""
    unlabelled = (~data.known).sum(0)
    # Gaps that every point has are the labeller's.
    often = ((unlabelled - unlabelled.min()) / len(data) >= OFTEN_ABSENT).nonzero()[:, 0].tolist()
    return data.with_points(data.points, replace(data.layout, optional=data.layout.optional or often))


def mirror_images(data: Dataset) -> Tensor:
    """(N,): the objects that face the other way from most, if the shapes clearly fall into two such sets."""
    both = data.completed, data.layout.mirrored(data.completed)
    mean = both[0][0] - both[0][0].mean(0)
    for _ in range(3):
        misfits = torch.stack([_misfits(shapes, mean) for shapes in both])
        other = misfits[1] < misfits[0]
        mean = mean_shape(torch.where(other[:, None, None], both[1], both[0]))
    other = other ^ (2 * other.sum() > len(other))
    # On a symmetric object or a line, the two ways differ by chance alone.
    clear = misfits.amin(0) < MIRRORED_MISFIT * misfits.amax(0)
    return other if other.sum() >= 2 and clear.float().mean() > 0.8 else torch.zeros_like(other)


def _misfits(shapes: Tensor, mean: Tensor) -> Tensor:
    """(N,) from the (K, 2) mean, as shares of its size, after the best similarity."""
    return (similarity.apply(similarity.fit(shapes, mean), shapes) - mean).norm(dim=(1, 2)) / (
        mean - mean.mean(0)
    ).norm()


def as_rigid(data: Dataset, mirrored: Tensor, mean: Tensor) -> Dataset:
    """For a detector, which needs only frames: each object's points are the (K, 2) `mean` in its own, unmirrored."""
    transforms = normalise(data.mirrored(mirrored).completed, mean := mean.cpu())[0]
    back = similarity.mirrored(transforms)
    back[:, 0, 2] += torch.tensor(data.sizes)[:, 0] - 1
    return data.with_points(similarity.apply(torch.where(mirrored[:, None, None], back, transforms), mean), data.layout)
