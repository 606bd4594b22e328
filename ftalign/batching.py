"""From a caller's pictures to batches of bounded size."""

from collections.abc import Iterable, Iterator
from os import PathLike
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ftalign.io.images import PictureError, read_grey

# A batch of this many pixels stays in a CPU's last cache, or keeps a GPU busy.
BATCH_PIXELS = {"cpu": 1 << 24, "cuda": 1 << 28}
BATCH_PICTURES = {"cpu": 64, "cuda": 256}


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


class Pictures:
    """The `images` argument of a call. Files are decoded only as their batch comes up."""

    def __init__(self, images: Any, bgr: bool) -> None:
        self.bgr = bgr
        self.alone = is_one_input(images)
        self.stacked = self.alone and getattr(images, "ndim", None) == 4
        self.items: Any = images if self.stacked else [images] if self.alone else list(images)

    def __len__(self) -> int:
        return len(self.items)

    def batches(self, device: torch.device) -> Iterator[list[Tensor]]:
        """Lists of (H, W) pictures or (B, H, W) stacks, in order."""
        budget = BATCH_PIXELS[device.type]
        if self.stacked:
            pixels = np.prod(self.items.shape[2:] if isinstance(self.items, Tensor) else self.items.shape[1:3])
            count = max(1, budget // max(1, int(pixels)))
            for start in range(0, len(self), count):
                yield [read_grey(self.items[start : start + count], "images", self.bgr)]
            return
        batch: list[Tensor] = []
        pixels = 0
        for index, item in enumerate(self.items):
            grey = read_one(item, "image" if self.alone else f"images[{index}]", self.bgr)
            if batch and pixels + grey.numel() > budget:
                yield batch
                batch, pixels = [], 0
            batch.append(grey)
            pixels += grey.numel()
        if batch:
            yield batch
