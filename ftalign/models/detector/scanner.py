"""Gradient channels for every scale of many pictures, packed in atlases so that all are searched at once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.chunks import rows_per_chunk
from ftalign.backend.compiling import compilable, is_tracing
from ftalign.backend.transfer import upload
from ftalign.kernels.orientation import normalise_cells, octant_channels, root
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.detector.atlas import ScaleAtlas, plan_atlases, windows_of
from ftalign.models.features import OrientationCells
from ftalign.models.module import BufferModule

# Atlases share a batch only if they are at least this share of its width, which bounds the padding.
NARROWEST = 0.85
# In pixels: the largest scale of a picture, which takes under 4 GB to search.
MAX_SCALE = 150_000_000


class SearchTooLarge(ValueError):
    """A picture is too large for the size of the faces that are wanted."""


class AtlasBatch(NamedTuple):
    """Atlases, one below the other, as (C, rows, columns) uint8 `channels`.

    `origins` (V,) are the windows' flat places in the channels' integral, and `tiles` (V,) their tiles. `owners`
    (T, 2) holds each tile's picture and the first row of its atlas, and `mapping` (T, 2, 2) is as in `Windows`.
    """

    channels: Tensor
    origins: Tensor
    tiles: Tensor
    owners: Tensor
    mapping: Tensor

    def corners(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The (N,) rows and columns of the windows at these places among the origins."""
        origins, stride = self.origins[chosen], self.channels.shape[2] + 1
        return origins // stride, origins % stride

    def locate(self, chosen: Tensor, box_cells: int) -> tuple[Tensor, Tensor]:
        """Their (N,) pictures and (N, 4) boxes."""
        tiles, (rows, columns) = self.tiles[chosen], self.corners(chosen)
        (images, tops), (slope, intercept) = self.owners[tiles].unbind(1), self.mapping[tiles].unbind(1)
        centre = torch.stack([columns, rows - tops], 1) * slope + intercept
        half = slope.prod(1, keepdim=True).sqrt() * (box_cells / 2)
        return images, torch.cat([centre - half, centre + half], 1)


# An atlas, and the pictures that each fill a copy of it.
AtlasGroup = tuple[ScaleAtlas, list[int]]


@dataclass(eq=False, repr=False)
class Scanner(BufferModule):
    """A window is `window` cells square. A face's box spans the middle `box_cells`."""

    orientations: OrientationCells
    window: int
    box_cells: int
    scales_per_octave: int

    @property
    def cell(self) -> int:
        return self.orientations.cell

    def forward(self, pyramid: Pyramid, min_size: float, turns: int = 0) -> Iterator[AtlasBatch]:
        """Batches that hold every window, with the pictures first turned clockwise by `turns` quarters."""
        by_size = defaultdict(list)
        for image, finest in enumerate(pyramid.host_table[:, 0, 2:].tolist()):
            by_size[*finest].append(image)
        ratio, groups = 2 ** (1 / self.scales_per_octave), []
        # Each scale serves sizes on both sides of its own, so the first lies a little above the least.
        step = min_size * ratio**0.25 / (self.box_cells * self.cell)
        for (width, height, reduction), images in by_size.items():
            if (excess := width * height * (reduction / step) ** 2 / MAX_SCALE) > 1:
                least = ceil(min_size * excess**0.5)
                raise SearchTooLarge(f"too large for the cascade at min_size {min_size:g}; it needs {least} or more")
            levels = tuple(map(tuple, pyramid.host_table[images[0]][:, [3, 2, 4] if turns % 2 else [2, 3, 4]].tolist()))
            groups += [(atlas, images) for atlas in plan_atlases(levels, step, ratio, self.cell, self.window)]
        for batch in _batched(groups, rows_per_chunk(pyramid.device, 2)):
            yield self._batch(pyramid, batch, turns)

    def _batch(self, pyramid: Pyramid, groups: list[AtlasGroup], turns: int) -> AtlasBatch:
        cell, device = self.cell, pyramid.device
        rows, columns = sum(atlas.rows * len(images) for atlas, images in groups), groups[0][0].columns
        canvas = torch.zeros(rows * cell + 2, columns * cell + 2, dtype=torch.float32, device=device)
        inside, origins, tiles, owners, mapping = canvas.new_zeros(rows, columns), [], [], [], []
        top = tile = 0
        for atlas, images in groups:
            count, bottom = len(images), top + atlas.rows * len(images)
            pixels = canvas[top * cell : bottom * cell].view(count, 1, atlas.rows * cell, -1)
            self._draw(pyramid, atlas, images, turns, pixels)
            windows = windows_of(atlas, cell, self.window, device)
            inside[top:bottom].view(count, atlas.rows, -1)[..., : atlas.columns] = windows.inside
            copies = torch.arange(count, dtype=torch.int32, device=device)[:, None]
            row, column, tile_of = windows.places.unbind()
            origins.append(column.add((row + top).add(copies, alpha=atlas.rows), alpha=columns + 1).view(-1))
            tiles.append((tile_of + tile).add(copies, alpha=len(atlas.tiles)).view(-1))
            owners.append(np.array([images, range(top, bottom, atlas.rows)]).T.repeat(len(atlas.tiles), 0))
            mapping.append(np.tile(windows.mapping, (count, 1, 1)))
            top, tile = bottom, tile + count * len(atlas.tiles)
        tables = (upload(np.concatenate(table), device) for table in (owners, mapping))
        channels = _channels(canvas, inside, self.orientations.mixing, cell=cell)
        return AtlasBatch(channels, torch.cat(origins), torch.cat(tiles), *tables)

    def _draw(self, pyramid: Pyramid, atlas: ScaleAtlas, images: list[int], turns: int, out: Tensor) -> None:
        """Resample pictures of one size to each of an atlas's tiles, on (B, 1, H, W) pixels."""
        held = None
        for level, rows, columns, top, left in atlas.tiles:
            if level != held:
                held, source = level, pyramid.level(images, level).rot90(-turns, (1, 2)).contiguous().float()[:, None]
            size = rows * self.cell + 2, columns * self.cell + 2
            target = out.narrow(2, top * self.cell, size[0]).narrow(3, left * self.cell, size[1])
            target.copy_(F.interpolate(source, size, mode="bilinear"))


@compilable((0, 1), (0, 1))
def _channels(canvas: Tensor, inside: Tensor, mixing: Tensor, cell: int) -> Tensor:
    """(C, rows, columns) uint8 channels of a canvas's cells, which are empty where `inside` (rows, columns) is 0."""
    rows, columns = inside.shape

    def cells(first: int, count: int) -> Tensor:
        # Sliced by the mask's size, from which the compiler learns that cells are whole.
        pixels = canvas[None, first * cell : (first + count) * cell + 2, : columns * cell + 2]
        return octant_channels(root(pixels), cell, mixing)[0] * inside[first : first + count]

    if is_tracing():
        return normalise_cells(cells(0, rows), cell).int().byte()
    band = rows_per_chunk(canvas.device, 2 * columns * cell * cell)
    bands = [cells(first, min(band, rows - first)) for first in range(0, rows, band)]
    return normalise_cells(torch.cat(bands, 1), cell).int().byte()


def _batched(groups: list[AtlasGroup], cells: int) -> Iterator[list[AtlasGroup]]:
    """Group atlases of like widths, widest first, in batches of up to about this many cells."""
    batch: list[AtlasGroup] = []
    room = 0
    for atlas, images in sorted(groups, key=lambda group: -group[0].columns):
        while images:
            if batch and (room < atlas.rows or atlas.columns < NARROWEST * batch[0][0].columns):
                yield batch
                batch = []
            room = room if batch else cells // atlas.columns
            count = min(max(room // atlas.rows, 1), len(images))
            batch.append((atlas, images[:count]))
            images, room = images[count:], room - count * atlas.rows
    if batch:
        yield batch
