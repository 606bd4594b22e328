"""The gradient histograms that every model reads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ftalign.backend.chunks import map_chunks, rows_per_chunk
from ftalign.kernels.orientation import octant_channels, octant_mixing, root
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.warp import warp
from ftalign.models.module import BufferModule


def histograms(
    pyramid: Pyramid,
    image_index: Tensor,
    transforms: Tensor,
    width: float,
    pixels: int,
    pool: Callable[[Tensor], Tensor],
) -> Tensor:
    """What `pool` makes of squares `width` wide about the origins of (N, 2, 3) transforms.

    It is given (n, `pixels` + 2, `pixels` + 2) patches from 0 to 255, a cacheful at a time.
    """
    size = pixels + 2

    def channels(index: Tensor, chunk: Tensor) -> Tensor:
        return pool(warp(pyramid, index, chunk, size, size, width / pixels))

    # A multiple of a CPU's vector length, since the patches lie innermost.
    return map_chunks(channels, 16 * rows_per_chunk(transforms.device, 16 * size * size), image_index, transforms)


@dataclass(eq=False, repr=False)
class OrientationCells(BufferModule):
    """Eight orientation channels in cells of `cell` pixels."""

    cell: int
    mixing: Tensor

    @classmethod
    def of(cls, cell: int, device: torch.device) -> Self:
        return cls(cell, octant_mixing(device))

    def forward(self, patches: Tensor) -> Tensor:
        """(N, H + 2, W + 2) grey values to (N, OCTANTS, H / cell, W / cell)."""
        # Square roots even out shadow and light.
        return octant_channels(root(patches), self.cell, self.mixing)
