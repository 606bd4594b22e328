"""A caller's pictures, decoded as their batch comes near."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from os import PathLike, fspath
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ftalign.io.images import Reading, is_encoded, is_plain_array, listed, read_grey, take_encoded
from ftalign.io.picture_files import Fetched, PictureError, decode_reduced
from ftalign.kernels.pyramid import Reduced
from ftalign.pipeline.batches import (
    BATCH_PICTURES,
    BATCH_PIXELS,
    BORROWED,
    Batch,
    Colour,
    Limits,
    Stack,
    decoded_batches,
)
from ftalign.pipeline.threads import Task


def is_one_input(images: Any) -> bool:
    """Whether this is a picture or a batched array, as opposed to a collection of pictures."""
    one = isinstance(images, str | PathLike | Fetched | np.ndarray | Tensor | Image.Image)
    return one or is_encoded(images) or not isinstance(images, Iterable)


def is_batch(images: Any) -> bool:
    """Whether this is a collection of pictures, or an array of more than one."""
    return not is_one_input(images) or (getattr(images, "ndim", None) == 4 and len(images) != 1)


def read_one(picture: Any, name: str, reading: Reading, level: int = 0) -> Stack:
    """One picture, for faces that need nothing finer than this level."""
    if is_plain_array(picture) and (picture.ndim == 3 or reading.weights is None):
        return picture if picture.ndim == 2 else Colour(picture, reading)
    if isinstance(picture, str | PathLike | Fetched) and reading.weights is None:
        pixels, level = decode_reduced(picture, level)
        return Reduced(torch.from_numpy(pixels), level) if level else pixels
    grey = read_grey(picture, name, *reading)
    if grey.ndim == 3 and len(grey) != 1:
        raise PictureError(f"{name}: is a batch of {len(grey)} pictures; pass a batch by itself, not in a list")
    return grey[0] if grey.ndim == 3 else grey


class Pictures:
    """The `images` argument of a call. They are read as grey, or by `read`."""

    def __init__(self, images: Any, reading: Reading, read: Callable[[Any, str, Reading], Any] | None = None) -> None:
        self.reading, self.read = reading, read
        self.alone = is_one_input(images)
        self.stacked = self.alone and getattr(images, "ndim", None) == 4
        self.items: Any = images if self.stacked else [images] if self.alone else listed(images)

    def __len__(self) -> int:
        return len(self.items)

    def name(self, index: int) -> str:
        if not self.stacked and isinstance(item := self.items[index], str | PathLike):
            return fspath(item)
        return "image" if self.alone and not self.stacked else f"images[{index}]"

    def batches(self, device: torch.device, workers: int = 1, level: int = 0) -> Iterator[Batch]:
        """In order, and enough of them to keep `workers` busy. Files may come reduced to `level`."""
        read = self.read or partial(read_one, level=level)
        if len(self) == 1 and not self.stacked:
            yield Batch([read(self._taken(0), self.name(0), self.reading)], 0)
            return
        borrowed = self.stacked or all(isinstance(item, np.ndarray | Tensor) for item in self.items)
        budget = BATCH_PIXELS[device.type] * (BORROWED[device.type] if borrowed else 1)
        limits = Limits(budget, BATCH_PICTURES[device.type], len(self), workers)
        # OpenCV turns a batch in NumPy grey sooner one by one than torch does all at once.
        if self.stacked and not (len(self) and self.read is None and is_plain_array(self.items[0])):
            pixels = np.prod(self.items.shape[2:] if isinstance(self.items, Tensor) else self.items.shape[1:3])
            count = limits.length(int(pixels))
            for start in range(0, len(self), count):
                some, reading = self.items[start : start + count], self.reading
                stack = self.read(some, "images", reading) if self.read else read_grey(some, "images", *reading)
                yield Batch([stack], start)
            return
        first = 0
        for pictures in decoded_batches(map(partial(self._start, read), range(len(self))), limits):
            yield Batch(pictures, first)
            first += len(pictures)

    def _taken(self, index: int) -> Any:
        """An open file is read by the calling thread, since it may stand in the list twice."""
        return take_encoded(item, self.name(index)) if is_encoded(item := self.items[index]) else item

    def _start(self, read: Callable[..., Stack], index: int) -> Stack | Task[Stack]:
        work = partial(read, item := self._taken(index), self.name(index), self.reading)
        return Task(work) if isinstance(item, str | PathLike | Fetched) else work()
