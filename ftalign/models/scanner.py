"""Gradient channels for every scale of many pictures, packed on sheets so that all are searched at once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.kernels.chunks import rows_per_chunk
from ftalign.kernels.fusion import any_size, fused
from ftalign.kernels.orientation import normalise_cells, octant_channels, root
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.transfer import upload
from ftalign.models.fit import Octants
from ftalign.models.module import BufferModule
from ftalign.models.pages import Page, plan_pages, windows_of

# Pages share a sheet only if they are at least this share of its width, which bounds the padding.
NARROWEST = 0.85


class Sheet(NamedTuple):
    """Pages, one below the other, as (C, rows, columns) uint8 `channels`.

    `origins` (V,) are the windows' flat places in the channels' integral, and `tiles` (V,) their tiles. `owners`
    (T, 2) holds each tile's picture and the first row of its page, and `mapping` (T, 2, 2) is as in `Windows`.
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


# A page, and the pictures that each fill a copy of it.
Ream = tuple[Page, list[int]]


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
        for image, finest in enumerate(pyramid.host_table[:, 0, 2:].tolist()):
            by_size[*finest].append(image)
        ratio, reams = 2 ** (1 / self.scales_per_octave), []
        # Each scale serves sizes on both sides of its own, so the first lies a little above the least.
        step = min_size * ratio**0.25 / (self.box_cells * self.cell)
        for images in by_size.values():
            levels = tuple(map(tuple, pyramid.host_table[images[0]][:, [3, 2, 4] if turns % 2 else [2, 3, 4]].tolist()))
            reams += [(page, images) for page in plan_pages(levels, step, ratio, self.cell, self.window)]
        for own in _share_sheets(reams, rows_per_chunk(pyramid.device, 2)):
            yield self._sheet(pyramid, own, turns)

    def _sheet(self, pyramid: Pyramid, reams: list[Ream], turns: int) -> Sheet:
        cell, device = self.cell, pyramid.device
        rows, columns = sum(page.rows * len(images) for page, images in reams), reams[0][0].columns
        canvas = torch.zeros(rows * cell + 2, columns * cell + 2, dtype=torch.float32, device=device)
        inside, origins, tiles, owners, mapping = canvas.new_zeros(rows, columns), [], [], [], []
        top = tile = 0
        for page, images in reams:
            count, bottom = len(images), top + page.rows * len(images)
            pixels = canvas[top * cell : bottom * cell].view(count, 1, page.rows * cell, -1)
            self._draw(pyramid, page, images, turns, pixels)
            windows = windows_of(page, cell, self.window, device)
            inside[top:bottom].view(count, page.rows, -1)[..., : page.columns] = windows.inside
            copies = torch.arange(count, dtype=torch.int32, device=device)[:, None]
            row, column, own = windows.places.unbind()
            origins.append(column.add((row + top).add(copies, alpha=page.rows), alpha=columns + 1).view(-1))
            tiles.append((own + tile).add(copies, alpha=len(page.tiles)).view(-1))
            owners.append(np.array([images, range(top, bottom, page.rows)]).T.repeat(len(page.tiles), 0))
            mapping.append(np.tile(windows.mapping, (count, 1, 1)))
            top, tile = bottom, tile + count * len(page.tiles)
        tables = (upload(np.concatenate(table), device) for table in (owners, mapping))
        return Sheet(self._channels(canvas, inside), torch.cat(origins), torch.cat(tiles), *tables)

    def _draw(self, pyramid: Pyramid, page: Page, images: list[int], turns: int, out: Tensor) -> None:
        """Resample pictures of one size to each of a page's tiles, on (B, 1, H, W) pixels."""
        held = None
        for level, rows, columns, top, left in page.tiles:
            if level != held:
                held, source = level, pyramid.level(images, level).rot90(-turns, (1, 2)).contiguous().float()[:, None]
            size = rows * self.cell + 2, columns * self.cell + 2
            target = out.narrow(2, top * self.cell, size[0]).narrow(3, left * self.cell, size[1])
            target.copy_(F.interpolate(source, size, mode="bilinear"))

    def _channels(self, canvas: Tensor, inside: Tensor) -> Tensor:
        cell, (rows, columns) = self.cell, inside.shape
        bands = -(-rows // rows_per_chunk(canvas.device, 2 * columns * cell * cell))
        cells, first = [], 0
        for mask in inside.tensor_split(max(min(bands, rows // 2), 1)):
            pixels, first = canvas[first * cell : (first + len(mask)) * cell + 2], first + len(mask)
            cells.append(_cells(any_size(pixels, 0, 1), any_size(mask, 0, 1), self.octants.mixing, cell))
        return _normalised(any_size(torch.cat(cells, 1), 1, 2), cell)


@fused
def _cells(pixels: Tensor, inside: Tensor, mixing: Tensor, cell: int) -> Tensor:
    rows, columns = inside.shape
    # Sliced by the mask's size, from which the compiler learns that cells are whole.
    return octant_channels(root(pixels[None, : rows * cell + 2, : columns * cell + 2]), cell, mixing)[0] * inside


@fused
def _normalised(cells: Tensor, cell: int) -> Tensor:
    return normalise_cells(cells, cell).int().byte()


def _share_sheets(reams: list[Ream], cells: int) -> Iterator[list[Ream]]:
    """Deal pages of like widths, widest first, onto sheets of up to about this many cells."""
    sheet: list[Ream] = []
    room = 0
    for page, images in sorted(reams, key=lambda ream: -ream[0].columns):
        while images:
            if sheet and (room < page.rows or page.columns < NARROWEST * sheet[0][0].columns):
                yield sheet
                sheet = []
            room = room if sheet else cells // page.columns
            count = min(max(room // page.rows, 1), len(images))
            sheet.append((page, images[:count]))
            images, room = images[count:], room - count * page.rows
    if sheet:
        yield sheet
