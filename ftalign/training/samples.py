"""The pool of altered pictures that every stage of a model trains on."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.dataset import Dataset
from ftalign.kernels.pyramid import Pyramid, build_pyramid
from ftalign.shapes import similarity
from ftalign.shapes.distribution import mean_shape, normalise
from ftalign.training.augment import render
from ftalign.training.config import Augmentation
from ftalign.training.random import Random

SHARD = 128
SHARD_PIXELS = 1 << 26
FOLDS = 3
# More copies of one picture than this teach nothing new.
MAX_COPIES = 64
# The width of a copy, in widths of the object.
SURROUND = 2.8


@dataclass
class Samples:
    """M small pictures in shards, with their (M, K, 2) points, (M,) folds, and which are mirrored."""

    shards: list[Pyramid]
    points: Tensor
    folds: Tensor
    mirrored: Tensor

    def batches(self, repeats: int = 1) -> Iterator[tuple[Pyramid, Tensor, slice]]:
        """Each shard, its image indices each `repeats` times in a row, and where those lie among all."""
        start = 0
        for shard in self.shards:
            index = torch.arange(len(shard), device=shard.device).repeat_interleave(repeats)
            yield shard, index, slice(start, start + len(index))
            start += len(index)


def starting_shape(data: Dataset, frames: Tensor | None = None) -> Tensor:
    """The (K, 2) mean shape in (N, 2, 3) frames, by default those of the data's boxes.

    It is symmetric if the layout can be mirrored.
    """
    if frames is None:
        frames = similarity.from_boxes(data.start_boxes(), torch.zeros(len(data)))
    shapes = similarity.apply(similarity.invert(frames), data.points)
    if data.layout.mirror_pairs:
        shapes = torch.cat([shapes, mirror(shapes, data.layout.mirror_order())])
    return mean_shape(shapes)


def reach_of(mean: Tensor) -> float:
    """Half the width of the square that holds both the box and its (K, 2) starting shape."""
    return max(0.5, float(mean.abs().max()))


def mirror(shapes: Tensor, order: list[int]) -> Tensor:
    """(N, K, 2) shapes reflected about x = 0, with their points renamed by `order`."""
    return torch.stack([-shapes[:, order, 0], shapes[:, order, 1]], 2)


def picture_shards(data: Dataset, device: torch.device) -> Iterator[tuple[Pyramid, slice]]:
    """The data's pictures, a bounded number at a time, with their rows."""
    pictures: list[Tensor] = []
    for row in range(len(data)):
        pictures.append(data.read_picture(row))
        if len(pictures) == SHARD or sum(p.numel() for p in pictures) > SHARD_PIXELS or row == len(data) - 1:
            yield build_pyramid(pictures, device), slice(row + 1 - len(pictures), row + 1)
            pictures = []


def copies_of(objects: int, count: int) -> int:
    """The even number of copies of each object that makes about `count` in all."""
    return 2 * min(max(round(count / objects / 2), 1), MAX_COPIES // 2)


def make_samples(
    data: Dataset,
    mean: Tensor,
    count: int,
    box_size: float,
    settings: Augmentation,
    random: Random,
    mirrors: bool = True,
) -> Samples:
    """About `count` altered pictures, with boxes a little over `box_size` pixels wide.

    Every second copy of an object is mirrored, if `mirrors` and the layout allow.
    """
    device = mean.device
    copies = copies_of(len(data), count)
    poses, shapes = normalise(data.points.to(device), mean)
    folds = data.folds(FOLDS, 0).to(device)
    size = 8 * round(box_size * 2 * reach_of(mean) * SURROUND / 8)
    shards, columns = [], []
    for pyramid, rows in picture_shards(data, device):
        for copy in range(copies):
            frames, labels = poses[rows].clone(), shapes[rows]
            flip = bool(copy % 2 and mirrors and data.layout.mirror_pairs)
            if flip:
                frames[..., 0] *= -1
                labels = mirror(labels, data.layout.mirror_order())
            pixels, points = render(pyramid, frames, labels, size, box_size, settings, random)
            shards.append(build_pyramid([pixels], device))
            columns.append((points, folds[rows], torch.full((len(points),), flip, device=device)))
    return Samples(shards, *(torch.cat(column) for column in zip(*columns, strict=True)))
