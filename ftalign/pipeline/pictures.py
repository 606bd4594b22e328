"""A caller's pictures, decoded as their batch comes near."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import starmap
from os import PathLike, fspath
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ftalign.io.images import is_encoded, listed, read_colour, read_grey, take_encoded
from ftalign.io.picture_files import Fetched, PictureError, decode_reduced
from ftalign.kernels.pyramid import Grey, Reduced
from ftalign.pipeline.batches import BATCH_PICTURES, BATCH_PIXELS, Batch, decoded_batches
from ftalign.pipeline.threads import Task


def is_one_input(images: Any) -> bool:
    """Whether this is a picture or a batched array, as opposed to a collection of pictures."""
    one = isinstance(images, str | PathLike | Fetched | np.ndarray | Tensor | Image.Image)
    return one or is_encoded(images) or not isinstance(images, Iterable)


def is_batch(images: Any) -> bool:
    """Whether this is a collection of pictures, or an array of more than one."""
    return not is_one_input(images) or (getattr(images, "ndim", None) == 4 and len(images) != 1)


def read_one(picture: Any, name: str, bgr: bool) -> Tensor:
    """(H, W) uint8."""
    grey = read_grey(picture, name, bgr)
    if grey.ndim == 3 and len(grey) != 1:
        raise PictureError(f"{name}: is a batch of {len(grey)} pictures; pass a batch by itself, not in a list")
    return grey[0] if grey.ndim == 3 else grey


def read_reduced(picture: Any, name: str, bgr: bool, level: int) -> Grey:
    """As `read_one`, for faces that need nothing finer than this level."""
    if not isinstance(picture, str | PathLike | Fetched):
        return read_one(picture, name, bgr)
    pixels, level = decode_reduced(picture, level)
    return Reduced(torch.from_numpy(pixels), level) if level else torch.from_numpy(pixels)


def colour_planes(picture: Any, name: str, bgr: bool) -> Tensor:
    """(3 * B, H, W) uint8: red, green and blue of each picture in turn."""
    return read_colour(picture, name, bgr).movedim(-1, -3).flatten(0, -3)


class Pictures:
    """The `images` argument of a call. They are read as grey, or by `read`."""

    def __init__(self, images: Any, bgr: bool, read: Callable[[Any, str, bool], Tensor] | None = None) -> None:
        self.bgr, self.read = bgr, read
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
        most = min(BATCH_PICTURES[device.type], -(-len(self) // workers))
        if self.stacked:
            pixels = np.prod(self.items.shape[2:] if isinstance(self.items, Tensor) else self.items.shape[1:3])
            count = max(1, min(BATCH_PIXELS[device.type] // max(1, int(pixels)), most))
            for start in range(0, len(self), count):
                yield Batch([(self.read or read_grey)(self.items[start : start + count], "images", self.bgr)], start)
            return
        started, first = starmap(partial(self._start, level), enumerate(self.items)), 0
        for pictures in decoded_batches(started, device, most):
            yield Batch(pictures, first)
            first += len(pictures)

    def _start(self, level: int, index: int, item: Any) -> Grey | Task[Grey]:
        item = take_encoded(item, self.name(index)) if is_encoded(item) else item
        work = partial(self.read or partial(read_reduced, level=level), item, self.name(index), self.bgr)
        return Task(work) if isinstance(item, str | PathLike | Fetched) and len(self) > 1 else work()
