"""From a caller's pictures to batches of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import starmap
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ftalign.io.images import Fetched, PictureError, read_colour, read_grey, read_reduced
from ftalign.io.read_ahead import Later, read_ahead
from ftalign.kernels.pyramid import Grey, Reduced
from ftalign.kernels.transfer import upload_aside

# A batch of this many pixels keeps a GPU busy. On a CPU, its pyramid is as large a block as glibc will reuse.
BATCH_PIXELS = {"cpu": 21_000_000, "cuda": 1 << 28}
BATCH_PICTURES = {"cpu": 64, "cuda": 4096}
FIRST_AHEAD = 2


def is_one_input(images: Any) -> bool:
    """Whether this is a picture or a batched array, as opposed to a collection of pictures."""
    return isinstance(images, str | bytes | PathLike | np.ndarray | Tensor | Image.Image) or not isinstance(
        images, Iterable
    )


def read_one(picture: Any, name: str, bgr: bool) -> Tensor:
    """(H, W) uint8."""
    grey = read_grey(picture, name, bgr)
    if grey.ndim == 3 and len(grey) != 1:
        raise PictureError(f"{name}: is a batch of {len(grey)} pictures; pass a batch by itself, not in a list")
    return grey[0] if grey.ndim == 3 else grey


def read_halved(picture: Any, name: str, bgr: bool, level: int) -> Grey:
    """As `read_one`, for faces that need nothing finer than this level."""
    if isinstance(picture, str | PathLike | Fetched):
        return read_reduced(picture, level)
    return picture if isinstance(picture, Reduced) else read_one(picture, name, bgr)


def colour_planes(picture: Any, name: str, bgr: bool) -> Tensor:
    """(3 * B, H, W) uint8: red, green and blue of each picture in turn."""
    return read_colour(picture, name, bgr).movedim(-1, -3).flatten(0, -3)


def pictures_ahead(device: torch.device, pixels: int) -> int:
    """How many to decode ahead: about a batch, if they are like the latest, which had this many pixels."""
    return min(BATCH_PIXELS[device.type] // pixels + 1, BATCH_PICTURES[device.type]) if pixels else FIRST_AHEAD


class Batch(NamedTuple):
    """(H, W) pictures or (B, H, W) stacks, and the place of the first among all."""

    stacks: list[Grey]
    first: int

    def weight(self) -> int:
        """1, or more for a picture that alone is larger than a CPU's batch."""
        return -(-self.stacks[0].numel() // BATCH_PIXELS["cpu"])

    def halves(self) -> "list[Batch]":
        """Two parts, or none if this is one picture."""
        stacks, (only, *others) = self.stacks, self.stacks
        if not others and isinstance(only, Tensor) and only.ndim == 3:
            stacks = list(only.chunk(2))
        if not (middle := len(stacks) // 2):
            return []
        before = sum(1 if isinstance(stack, Reduced) else stack.shape[:-2].numel() for stack in stacks[:middle])
        return [Batch(stacks[:middle], self.first), Batch(stacks[middle:], self.first + before)]


def sent_ahead(batches: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
    """The batches on a card, each uploaded while the one before is worked on."""
    if device.type == "cpu":
        return batches
    computing = torch.cuda.current_stream(device)

    def send(batch: Batch) -> Batch:
        pixels = [own.pixels if isinstance(own, Reduced) else own for own in batch.stacks]
        with suppress(torch.OutOfMemoryError):  # It then goes up in its turn, in halves if need be.
            pixels = upload_aside(pixels, computing)
        pairs = zip(batch.stacks, pixels, strict=True)
        stacks = [Reduced(new, old.level) if isinstance(old, Reduced) else new for old, new in pairs]
        return batch._replace(stacks=stacks)

    return read_ahead((Later(partial(send, batch)) for batch in batches), lambda: 1)


class Pictures:
    """The `images` argument of a call. Files are decoded only as their batch comes near, as grey or by `read`."""

    def __init__(self, images: Any, bgr: bool, read: Callable[[Any, str, bool], Tensor] | None = None) -> None:
        self.bgr, self.read = bgr, read
        self.alone = is_one_input(images)
        self.stacked = self.alone and getattr(images, "ndim", None) == 4
        self.items: Any = images if self.stacked else [images] if self.alone else list(images)

    def __len__(self) -> int:
        return len(self.items)

    def batches(self, device: torch.device, workers: int = 1, level: int = 0) -> Iterator[Batch]:
        """In order, and enough of them to keep `workers` busy. Files may come reduced to `level`."""
        budget, most = BATCH_PIXELS[device.type], min(BATCH_PICTURES[device.type], -(-len(self) // workers))
        if self.stacked:
            pixels = np.prod(self.items.shape[2:] if isinstance(self.items, Tensor) else self.items.shape[1:3])
            count = max(1, min(budget // max(1, int(pixels)), most))
            for start in range(0, len(self), count):
                yield Batch([(self.read or read_grey)(self.items[start : start + count], "images", self.bgr)], start)
            return
        batch: list[Grey] = []
        first = pixels = latest = 0
        started = starmap(partial(self._start, level), enumerate(self.items))
        for picture in read_ahead(started, lambda: pictures_ahead(device, latest)):
            if batch and (len(batch) == most or pixels + picture.numel() > budget):
                yield Batch(batch, first)
                first, batch, pixels = first + len(batch), [], 0
            batch.append(picture)
            pixels += (latest := picture.numel())
        if batch:
            yield Batch(batch, first)

    def _start(self, level: int, index: int, item: Any) -> Grey | Later:
        read = self.read or partial(read_halved, level=level)
        work = partial(read, item, "image" if self.alone else f"images[{index}]", self.bgr)
        return Later(work) if isinstance(item, str | PathLike) and len(self) > 1 else work()
