"""Plain convolutional networks, and the contrast normalisation of what they see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.models.module import BufferModule

# Pixels between the outputs of the proposal network.
CELL = 8
# In grey levels squared: keeps the noise of flat regions from being scaled up to look like edges.
VARIANCE_FLOOR = 9.0


@dataclass(eq=False, repr=False)
class Convolution(BufferModule):
    """`weight` (O, k, k, I) has its channels last, and `bias` is (O,)."""

    weight: Tensor
    bias: Tensor
    stride: int
    padding: int

    def forward(self, maps: Tensor) -> Tensor:
        # `F.conv2d`, but for its last argument, which keeps a GPU from using TF32 without a global setting.
        weight, stride, padding = self.weight.permute(0, 3, 1, 2), [self.stride] * 2, [self.padding] * 2
        return torch._convolution(
            maps, weight, self.bias, stride, padding, [1, 1], False, [0, 0], 1, False, False, True, False
        )


@dataclass(eq=False, repr=False)
class ConvNet(BufferModule):
    """Convolutions with rectifiers between them."""

    layers: list[Convolution]

    def forward(self, maps: Tensor, occupied: Tensor | None = None) -> Tensor:
        return run_layers(list(self.layers), maps, occupied)


def run_layers(layers: Sequence[Callable[[Tensor], Tensor]], maps: Tensor, occupied: Tensor | None) -> Tensor:
    """(N, 1, H, W) pixels to (N, C, h, w) outputs.

    Every layer's output is zeroed on the cells that are not `occupied` (N, 1, H / CELL, W / CELL), so that one empty
    cell parts two pictures as padding would.
    """
    *hidden, head = layers
    masks: dict[int, Tensor] = {}
    for layer in hidden:
        maps = layer(maps)
        if occupied is not None:
            if (rows := maps.shape[2]) not in masks:
                masks[rows] = F.interpolate(occupied, maps.shape[2:]).to(maps.dtype)
            maps = maps.mul_(masks[rows])
        maps = maps.relu_()
    return head(maps)


def normalise_locally(pixels: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
    """(N, H, W) grey values, less the mean and over the deviation of the 5 x 5 cells about each, as (N, 1, H, W).

    Only the pixels count on which `inside` (N, H, W) is 1, and the others become 0. Also gives the cells that hold
    any, as `run_layers` takes them.
    """
    pixels, inside = (part.unflatten(1, (-1, CELL)) for part in (pixels * inside, inside))
    sums = torch.stack([part.sum(2) for part in (inside, pixels, pixels * pixels)], 1).unflatten(3, (-1, CELL)).sum(4)
    occupied = sums[:, :1].clamp_max(1)
    count, total, squares = _sum_neighbours(_sum_neighbours(sums) * occupied).unbind(1)
    mean, mean_square = total / count.clamp_min(1), squares / count.clamp_min(1)
    gain = (mean_square - mean * mean + VARIANCE_FLOOR).rsqrt()
    mean, gain = (part.repeat_interleave(CELL, 2)[:, :, None] for part in (mean, gain))
    return pixels.addcmul_(inside, mean, value=-1).mul_(gain).flatten(1, 2)[:, None], occupied


def _sum_neighbours(cells: Tensor) -> Tensor:
    cells = F.pad(cells, (1, 1, 1, 1))
    cells = cells[:, :, :-2] + cells[:, :, 1:-1] + cells[:, :, 2:]
    return cells[..., :-2] + cells[..., 1:-1] + cells[..., 2:]


def normalise_whole(pixels: Tensor) -> Tensor:
    """(N, H, W) grey values, less the mean and over the deviation of each patch, as (N, 1, H, W)."""
    centred = pixels - pixels.mean((1, 2), keepdim=True)
    return (centred * (centred.square().mean((1, 2), keepdim=True) + VARIANCE_FLOOR).rsqrt()).contiguous()[:, None]
