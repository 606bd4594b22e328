"""Batches of bounded size."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from ftalign.backend.transfer import share, upload_aside
from ftalign.io.images import Reading, grey_array
from ftalign.kernels.pyramid import Grey, Reduced
from ftalign.pipeline.threads import Task, decoding_pool, ordered_map

# A batch of this many pixels keeps a GPU busy. On a CPU, where every worker holds one, it bounds the memory.
BATCH_PIXELS = {"cpu": 21_000_000, "cuda": 1 << 28}
BATCH_PICTURES = {"cpu": 256, "cuda": 4096}
# Pictures that the caller holds anyway come in batches this many times as large, which share a batch's fixed cost.
BORROWED = {"cpu": 4, "cuda": 1}
FIRST_AHEAD = 2


class HasPixels(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...


@dataclass(frozen=True, slots=True)
class Colour:
    """An (H, W, C) array that stands for its grey picture. Only the part that is sliced from it is converted."""

    pixels: np.ndarray
    reading: Reading

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[:2]

    def __getitem__(self, part: tuple[slice, ...]) -> np.ndarray:
        return grey_array(self.pixels[part], self.reading)


Stack = Grey | Colour


def as_grey(stack: Stack) -> Grey:
    return stack[()] if isinstance(stack, Colour) else stack


def picture_sizes(stacks: Sequence[Stack]) -> list[tuple[int, int]]:
    """Each whole picture's width and height."""
    sizes = []
    for stack in stacks:
        (*count, height, width), level = stack.shape, stack.level if isinstance(stack, Reduced) else 0
        sizes += [(width << level, height << level)] * prod(count)
    return sizes


def weight_of(first: HasPixels) -> int:
    """Of a batch, by its first picture: 1, or more if that alone is larger than a CPU's batch."""
    return max(1, -(-prod(first.shape[-2:]) // BATCH_PIXELS["cpu"]))


def single_pictures(stacks: Sequence[Stack]) -> list[Any]:
    """Each picture of stacks that are not reduced, ready to be sliced."""
    pictures: list[Any] = []
    for stack in stacks:
        pictures.extend(stack if isinstance(stack, Tensor | np.ndarray) and stack.ndim == 3 else (stack,))
    return pictures


class Batch(NamedTuple):
    """(H, W) pictures or (B, H, W) stacks, and the place of the first among all."""

    stacks: list[Stack]
    first: int

    def pixels(self) -> int:
        return sum(prod(stack.shape) for stack in self.stacks)

    def split(self, count: int) -> list[Batch]:
        """Up to `count` parts, with about as many pictures each."""
        stacks, (only, *others) = self.stacks, self.stacks
        if not others and isinstance(only, Tensor) and only.ndim == 3:
            stacks = list(only.chunk(count))
        parts, first, length = [], self.first, -(-len(stacks) // count)
        for start in range(0, len(stacks), length):
            parts.append(Batch(part := stacks[start : start + length], first))
            first += sum(prod(stack.shape[:-2]) for stack in part)
        return parts


class Limits(NamedTuple):
    """Of a batch. If the `total` of pictures is known, `workers` get equally many batches of about one length."""

    pixels: int
    pictures: int
    total: int = 0
    workers: int = 1

    def length(self, pixels_each: int) -> int:
        if not self.total:
            return self.pictures
        most = max(1, min(self.pictures, self.pixels // max(1, pixels_each)))
        rounds = -(-self.total // (self.workers * most))
        return -(-self.total // (self.workers * rounds))


def decoded_batches[Item: HasPixels](items: Iterable[Item | Task[Item]], limits: Limits) -> Iterator[list[Item]]:
    """Lists of pictures within the limits. The tasks among them, which decode files, run about a batch ahead."""
    batch: list[Item] = []
    budget, most, pixels, latest = limits.pixels, limits.pictures, 0, 0

    def ahead() -> int:
        return min(budget // latest + 1 if latest else FIRST_AHEAD, most if most > 1 else 0)

    for item in ordered_map(items, decoding_pool(), ahead):
        if pixels + (latest := prod(item.shape)) > budget and batch:
            yield batch
            batch, pixels = [], 0
        batch.append(item)
        # A full batch does not wait for the next picture, which may be a camera's.
        if (pixels := pixels + latest) >= budget or len(batch) >= limits.length(pixels // len(batch)):
            yield batch
            batch, pixels = [], 0
    if batch:
        yield batch


def uploaded_ahead(batches: Iterable[Batch], device: torch.device) -> Iterable[Batch]:
    """The batches on a GPU, each uploaded while the one before is worked on."""
    if device.type == "cpu":
        return batches
    computing = torch.cuda.current_stream(device)

    def send(batch: Batch) -> Batch:
        pixels = [share(grey.pixels if isinstance(grey, Reduced) else grey) for grey in map(as_grey, batch.stacks)]
        with suppress(torch.OutOfMemoryError):  # It then goes up in its turn, in halves if need be.
            pixels = upload_aside(pixels, computing)
        pairs = zip(batch.stacks, pixels, strict=True)
        stacks: list[Stack] = [Reduced(new, old.level) if isinstance(old, Reduced) else new for old, new in pairs]
        return batch._replace(stacks=stacks)

    return ordered_map((Task(partial(send, batch)) for batch in batches), decoding_pool(), lambda: 1)
