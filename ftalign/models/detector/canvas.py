"""The pyramid levels of many pictures, of any sizes, stacked on a few canvases for a convolutional network."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.chunks import cat_rows
from ftalign.backend.spellings import primitive
from ftalign.backend.transfer import StreamCache, upload
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.detector.convnet import CELL, normalise_locally

# In cells. A larger level is cut into tiles, which overlap by as much as an output sees to each side.
TILE, HALO = 128, 6
# A canvas's cells, and the cells that take as long as the fixed cost of one more canvas.
CANVAS_CELLS = {"cpu": 6000, "cuda": 1 << 20}
FIXED_COST = {"cpu": 500, "cuda": 1 << 17}
# In pixels: a level is of no use if it is narrower than the first, or if the one before holds any face in the second.
NARROWEST, HOLDS_ANY_FACE = 6, 26
# A single picture's stencils are kept for later calls if its finest level has no more pixels.
KEPT_PIXELS = 1 << 20


class Rows(NamedTuple):
    """Each row of cells on the canvases, as (R,) int32.

    Its pixels begin at `start` in the pyramid, `stride` apart, and `width` x `height` of them are the picture's. Its
    first cell is at `left`, `top` of a level `reduction` times smaller than the picture `image`. Faces count on the
    cells from `first` to before `last`, since the others are a gap or belong to another tile.
    """

    start: Tensor
    stride: Tensor
    width: Tensor
    height: Tensor
    image: Tensor
    reduction: Tensor
    left: Tensor
    top: Tensor
    first: Tensor
    last: Tensor


class Canvas(NamedTuple):
    rows: slice
    columns: int


class Stencil(NamedTuple):
    """All of a canvas that depends on the pictures' sizes alone. Each cell's `span` pixels are reduced to CELL.

    Its rows of pixels begin at `starts` in the pyramid, and `inside` (1, H, W) is 1 on the pictures. Faces count on
    the (rows, columns) cells that are `counted`. `origins` (4, rows) are the `image` to `top` of `Rows`.
    """

    starts: Tensor
    inside: Tensor
    counted: Tensor
    origins: Tensor


class Cells(NamedTuple):
    """Cells that may show a face: (N,) pictures, (N,) `views`, and the network's (N, 5) `outputs`.

    Their (N, 2) `corners` are in the pixels of levels that are (N,) `reduction` times smaller than the pictures.
    """

    image_index: Tensor
    corners: Tensor
    reduction: Tensor
    views: Tensor
    outputs: Tensor

    @classmethod
    def none(cls, device: torch.device) -> Self:
        floats = torch.zeros(0, 5, dtype=torch.float32, device=device)
        return cls(floats[:, 0].long(), floats[:, :2], floats[:, 0], floats[:, 0].long(), floats)


# From what `normalise_locally` gives to (V, rows, columns, 5) outputs, in V views. With None, all cells are occupied.
type Look = Callable[[Tensor, Tensor | None], Tensor]


@primitive
def find_cells(look: Look, threshold: float, pyramid: Pyramid, level: int, span: int) -> Cells:
    """The cells of `span` pixels, on every level from `level` on, whose first output passes the `threshold`."""
    table, found = pyramid.host_table[:, level:], []
    stencils: Iterable[Stencil]
    if len(table) == 1 and table[0, 0, 2:4].prod() <= KEPT_PIXELS:
        stencils = _kept_stencils(tuple(map(tuple, table[0].tolist())), span, pyramid.device)
    else:
        stencils = stencils_for(table, span, pyramid.device)
    for stencil in stencils:
        outputs = look(*normalise_locally(draw_canvas(pyramid, stencil, span), stencil.inside))
        view, row, column = ((outputs[..., 0] > threshold) & stencil.counted).nonzero().unbind(1)
        image, reduction, left, top = stencil.origins.index_select(1, row)
        corners = torch.stack([left.add(column, alpha=span), top], 1).float()
        found.append(Cells(image, corners, reduction.float(), view, outputs[view, row, column]))
    if len(found) == 1:
        return found[0]
    return cat_rows(found) if found else Cells.none(pyramid.device)


def stencils_for(table: np.ndarray, span: int, device: torch.device) -> Iterator[Stencil]:
    """One for each canvas, for the levels in this part of a pyramid's `host_table`."""
    every_row, canvases = plan_canvases(table, span, device)
    for canvas in canvases:
        rows = Rows(*every_row[:, canvas.rows, None])
        down, across = (torch.arange(count, dtype=torch.int32, device=device) for count in (span, canvas.columns))
        starts = (rows.start + rows.stride * down * (down < rows.height)).flatten()
        reach = torch.arange(0.5, CELL * canvas.columns, dtype=torch.float32, device=device) * (span / CELL) + 0.5
        inside = (reach[:CELL] <= rows.height).float()[..., None] * (reach <= rows.width).float()[:, None]
        counted, origins = (across >= rows.first) & (across < rows.last), every_row[4:8, canvas.rows].long()
        yield Stencil(starts, inside.view(1, -1, len(reach)), counted, origins)


# The frames of a video, and many sets of photos, share one size.
_kept_stencils = StreamCache(lambda levels, span, device: list(stencils_for(np.array([levels]), span, device)), 4)


def draw_canvas(pyramid: Pyramid, stencil: Stencil, span: int) -> Tensor:
    """(1, H, W) grey values."""
    # Whole rows are copied. The pyramid has room after its last pixel for one that is too long.
    pixels = pyramid.pixels.unfold(0, span * stencil.counted.shape[1], 1).index_select(0, stencil.starts)[None].float()
    # No sample reaches into the next cell, which may be another picture's.
    return F.interpolate(pixels[None], stencil.inside.shape[1:], mode="bilinear")[0] if span > CELL else pixels


def rounded_up(count: int, steps: int = 8) -> int:
    """To one of `steps` sizes an octave. The convolution libraries prepare code for each new shape, at some cost."""
    unit = max(1, (1 << count.bit_length()) // (2 * steps))
    return -(-count // unit) * unit


def plan_canvases(table: np.ndarray, span: int, device: torch.device) -> tuple[Tensor, list[Canvas]]:
    """And the (10, R) `Rows`. Tiles lie one below the other, widest first, with an empty row after each."""
    table = table.astype(np.int64)
    sides = table[..., 2:4].min(2) * (CELL / span)
    wanted = sides >= NARROWEST
    wanted[:, 1:] &= (table[:, 1:, 4] > table[:, :-1, 4]) & (sides[:, :-1] > HOLDS_ANY_FACE)
    images, levels = wanted.nonzero()[0], table[wanted]
    # A reduced pixel blends two, so one alone fills no cell.
    cells = -(-(levels[:, 2:4] - (span > CELL)) // span)
    level_of, across = _cut(cells[:, 0])
    strip_of, down = _cut(cells[level_of, 1])
    order = np.argsort(-across[1, strip_of], kind="stable")
    level_of, across, down = level_of[strip_of[order]], across[:, strip_of[order]], down[:, order]
    canvases, shifts = _share_out(across[1], down[1] + 1, device)

    tile, row = _spread(down[1])
    (left, columns, first, last), (top, _, upper, lower) = across[:, tile], down[:, tile]
    offset, stride, width, height, reduction = levels[level_of[tile]].T
    x, y = span * left, span * (top + row)
    counts = (row >= upper) & (row < lower)
    extent = np.minimum(width - x, span * columns), np.minimum(height - y, span)
    rows = np.zeros((len(Rows._fields), canvases[-1].rows.stop if canvases else 0), np.int32)
    place = images[level_of[tile]], reduction, x, y
    rows[:, shifts[tile] + row] = offset + y * stride + x, stride, *extent, *place, first, last * counts
    return upload(rows, device), canvases


def _spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (N,) counts of items: each item's owner, and its number among that owner's."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


def _cut(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut (N,) lengths into T tiles: their (T,) owners, and their (4, T) start, length, `first` and `last`."""
    counts = np.where(lengths > TILE, -(-lengths // (TILE - 2 * HALO)), 1)
    owners, numbers = _spread(counts)
    first, last = (lengths[owners] * (numbers + end) // counts[owners] for end in (0, 1))
    start, stop = np.maximum(first - HALO, 0), np.minimum(last + HALO, lengths[owners])
    return owners, np.array([start, stop - start, first - start, last - start])


def _share_out(widths: np.ndarray, heights: np.ndarray, device: torch.device) -> tuple[list[Canvas], np.ndarray]:
    """The canvases for (T,) tiles of falling widths, and the row on which each tile starts."""
    tops, areas = (np.concatenate([[0], values.cumsum()]) for values in (heights, heights * widths))
    canvases, shifts, first, row = [], tops[:-1].copy(), 0, 0
    while first < len(widths):
        columns = rounded_up(int(widths[first]))
        cells = (tops[first + 1 :] - tops[first]) * columns
        # Narrower tiles join until what they waste would pay for a canvas of their own.
        fits = (cells <= CANVAS_CELLS[device.type]) & (
            cells - areas[first + 1 :] + areas[first] <= FIXED_COST[device.type] + cells // 10
        )
        last = first + max(1, int(np.logical_and.accumulate(fits).sum()))
        shifts[first:last] += row - tops[first]
        canvases.append(Canvas(slice(row, row := row + rounded_up(int(tops[last] - tops[first]) - 1)), columns))
        first = last
    return canvases, shifts
