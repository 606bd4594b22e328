"""Gradient channels for every scale of a picture, packed on sheets so that all scales are searched at once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import log2
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.kernels.chunks import rows_per_chunk
from ftalign.kernels.orientation import OCTANTS, root_
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.warp import MIN_STEP
from ftalign.models.fit import Octants
from ftalign.models.module import BufferModule

CHANNELS = OCTANTS + 2
# Empty cells round each scale, which let a window hang over the picture's edge.
MARGIN = 2
# A scale with more cells than this gets a sheet of its own, which bounds memory on large photos.
SHARED_CELLS = 1 << 14
# About the gradient energy of a cell of sensor noise.
ENERGY_FLOOR = 2.0


class Tile(NamedTuple):
    """One scale: the pyramid level that it comes from, its size in cells, and its place on the sheet."""

    level: int
    rows: int
    columns: int
    top: int = 0
    left: int = 0


class Sheet(NamedTuple):
    """The same tiles for B pictures, one page below the other.

    `channels` is (CHANNELS, B * rows, columns) uint8. `windows` (V, 3) holds the row, column and tile of each
    window on a page. `mapping` (tiles, 2, 2) holds the slope and intercept from a window's column and row to
    the x and y of its centre in the picture.
    """

    images: Tensor
    channels: Tensor
    windows: Tensor
    mapping: Tensor

    def origins(self, stride: int) -> Tensor:
        """(B * V,) flat positions of all windows in a copy of the sheet with this row stride."""
        page = self.channels.shape[1] // len(self.images) * stride
        pages = torch.arange(len(self.images), dtype=torch.int32, device=self.images.device) * page
        return (pages[:, None] + self.windows[:, 1].add(self.windows[:, 0], alpha=stride)).flatten()

    def locate(self, chosen: Tensor, box_cells: int) -> tuple[Tensor, Tensor]:
        """The (N,) pictures and (N, 4) boxes of the windows at these places among the origins."""
        windows = self.windows[chosen % len(self.windows)]
        slope, intercept = self.mapping[windows[:, 2]].unbind(1)
        centre = windows[:, :2].flip(1) * slope + intercept
        half = slope.prod(1, keepdim=True).sqrt() * (box_cells / 2)
        return self.images[chosen // len(self.windows)], torch.cat([centre - half, centre + half], 1)


@dataclass(eq=False, repr=False)
class Scanner(BufferModule):
    """A window is `window` cells square. A face's box spans the middle `box_cells`."""

    octants: Octants
    window: int
    box_cells: int
    scales_per_octave: int

    @property
    def cell(self) -> int:
        return self.octants.cell

    def forward(self, pyramid: Pyramid, min_size: float, turns: int = 0) -> Iterator[Sheet]:
        """Sheets that hold every window, with the pictures first turned clockwise by `turns` quarters."""
        by_size = defaultdict(list)
        for image, (width, height) in enumerate(pyramid.host_table[:, 0, 2:4].tolist()):
            by_size[width, height].append(image)
        for images in by_size.values():
            levels = pyramid.host_table[images[0], :, 2:]
            levels = levels[:, [1, 0, 2]] if turns % 2 else levels
            for tiles in _pack(self._tiles(levels, min_size)):
                count = rows_per_chunk(pyramid.device, sum(t.rows * t.columns for t in tiles) * 2)
                for start in range(0, len(images), count):
                    yield self._sheet(pyramid, images[start : start + count], tiles, levels, turns)

    def _tiles(self, levels: np.ndarray, min_size: float) -> list[Tile]:
        """The scales of a picture whose (L, 3) levels have these widths, heights and reductions."""
        width, height, _ = levels[0].tolist()
        ratio = 2 ** (1 / self.scales_per_octave)
        # Each scale serves sizes on both sides of its own, so the first lies a little above the least.
        step = min_size * ratio**0.25 / (self.box_cells * self.cell)
        tiles: list[Tile] = []
        while True:
            rows, columns = (round((side / step - 2) / self.cell) for side in (height, width))
            if min(rows, columns) + 2 * MARGIN < self.window:
                return tiles
            tiles.append(Tile(min(max(int(log2(step / MIN_STEP)), 0), len(levels) - 1), rows, columns))
            step *= ratio

    def _sheet(self, pyramid: Pyramid, images: list[int], tiles: list[Tile], levels: np.ndarray, turns: int) -> Sheet:
        cell, device = self.cell, pyramid.device
        rows = max(tile.top + tile.rows for tile in tiles) + MARGIN
        columns = max(tile.left + tile.columns for tile in tiles) + MARGIN
        canvas = torch.zeros(len(images) * rows * cell + 2, columns * cell + 2, dtype=torch.float32, device=device)
        pages = canvas[:-2].view(len(images), 1, rows * cell, -1)
        inside = np.zeros((rows, columns), np.float32)
        owner = np.full((rows, columns), -1, np.int32)
        mapping = np.empty((len(tiles), 2, 2), np.float32)
        level = None
        for number, tile in enumerate(tiles):
            if tile.level != level:
                level = tile.level
                source = pyramid.level(images, level).rot90(-turns, (1, 2)).contiguous().float()[:, None]
            height, width = tile.rows * cell + 2, tile.columns * cell + 2
            top, left = tile.top * cell, tile.left * cell
            pages[..., top : top + height, left : left + width] = F.interpolate(
                source, (height, width), mode="bilinear"
            )
            bottom, right = tile.top + tile.rows, tile.left + tile.columns
            inside[tile.top : bottom, tile.left : right] = 1
            spare = MARGIN + 1 - self.window
            owner[tile.top - MARGIN : bottom + spare, tile.left - MARGIN : right + spare] = number
            pixel = levels[level, :2] * levels[level, 2] / (width, height)
            mapping[number] = pixel * cell, pixel * (self.window * cell / 2 + 1 - np.array((left, top))) - 0.5

        windows = np.stack([*np.nonzero(owner >= 0), owner[owner >= 0]], 1, dtype=np.int32)
        tensors = (torch.tensor(array, device="cpu").to(device) for array in (images, inside, windows, mapping))
        index, mask, windows_there, mapping_there = tensors
        return Sheet(index, self._channels(canvas, mask), windows_there, mapping_there)

    def _channels(self, canvas: Tensor, inside: Tensor) -> Tensor:
        band = rows_per_chunk(canvas.device, canvas.shape[1] * self.cell) * self.cell
        bands = [canvas[None, top : top + band + 2] for top in range(0, len(canvas) - 2, band)]
        cells = torch.cat([self.octants(pixels.clone())[0] for pixels in bands], 1)
        cells.view(OCTANTS, -1, *inside.shape).mul_(inside)
        return normalise_cells(cells, self.cell)


def normalise_cells(cells: Tensor, cell: int) -> Tensor:
    """(..., OCTANTS, h, w) histograms to (..., CHANNELS, h, w) uint8.

    The channels are the orientations and their sum, divided by the energy nearby, and the energy itself.
    """
    energy = cells.sum(-3, keepdim=True)
    padded = F.pad(energy, (1, 1, 1, 1))
    padded = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    gain = (padded[..., :-2] + padded[..., 1:-1] + padded[..., 2:]).div_(9).add_(ENERGY_FLOOR).reciprocal_()
    channels = torch.cat([cells * gain, energy * gain / 2, energy / cell**2 / 4], -3)
    return root_(channels).mul_(160).clamp_max_(255).short().byte()


def _pack(tiles: list[Tile]) -> Iterator[list[Tile]]:
    """Place tiles, largest first, on shelves."""
    small = [tile for tile in tiles if tile.rows * tile.columns <= SHARED_CELLS]
    for tile in tiles[: len(tiles) - len(small)]:
        yield [tile._replace(top=MARGIN, left=MARGIN)]
    if not small:
        return
    # The first and fourth scales fill a shelf about as well as the second and third do.
    width = max(sum(tile.columns + MARGIN for tile in group) for group in (small[:4:3], small[1:3])) + MARGIN
    shelves: list[list[int]] = []  # The top and the first free column of each.
    placed, bottom = [], MARGIN
    for tile in small:
        shelf = next((shelf for shelf in shelves if shelf[1] + tile.columns + MARGIN <= width), None)
        if shelf is None:
            shelves.append(shelf := [bottom, MARGIN])
            bottom += tile.rows + MARGIN
        placed.append(tile._replace(top=shelf[0], left=shelf[1]))
        shelf[1] += tile.columns + MARGIN
    yield placed
