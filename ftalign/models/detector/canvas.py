"""The pyramid levels of many pictures, of any sizes, stacked on a few canvases for a convolutional network."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.chunks import cat_rows, map_columns, take_rows
from ftalign.backend.spellings import primitive
from ftalign.backend.transfer import upload
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.detector.convnet import CELL, normalise_locally

# In cells. A larger level is cut into tiles, which overlap by as much as an output sees to each side.
TILE, HALO = 128, 6
# A canvas's cells, and the cells that take as long as the fixed cost of one more canvas.
CANVAS_CELLS = {"cpu": 6000, "cuda": 1 << 20}
FIXED_COST = {"cpu": 500, "cuda": 1 << 17}
# In pixels: a level is of no use if it is narrower than the first, or if the one before holds any face in the second.
NARROWEST, HOLDS_ANY_FACE = 6, 26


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
    """Its `columns` of cells each span `span` pixels of a level, which are reduced to CELL."""

    rows: slice
    columns: int
    span: int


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
    (rows, canvases), found = plan_canvases(pyramid, level, span), []
    for canvas in canvases:
        outputs = look(*normalise_locally(*draw_canvas(pyramid, rows, canvas)))
        own = map_columns(lambda column, part=canvas.rows: column[part], rows)
        across = torch.arange(canvas.columns, dtype=torch.int32, device=pyramid.device)
        counted = (across >= own.first[:, None]) & (across < own.last[:, None])
        view, row, column = ((outputs[..., 0] > threshold) & counted).nonzero().unbind(1)
        origins = take_rows(own, row)
        corners = torch.stack([origins.left + span * column, origins.top], 1).float()
        found.append(Cells(origins.image.long(), corners, origins.reduction.float(), view, outputs[view, row, column]))
    return cat_rows(found) if found else Cells.none(pyramid.device)


def rounded_up(count: int, steps: int = 8) -> int:
    """To one of `steps` sizes an octave. The convolution libraries prepare code for each new shape, at some cost."""
    unit = max(1, (1 << count.bit_length()) // (2 * steps))
    return -(-count // unit) * unit


def plan_canvases(pyramid: Pyramid, level: int, span: int) -> tuple[Rows, list[Canvas]]:
    """For every level from `level` on. Tiles lie one below the other, widest first, with an empty row after each."""
    table = pyramid.host_table[:, level:].astype(np.int64)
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
    canvases, shifts = _share_out(across[1], down[1] + 1, span, pyramid.device)

    tile, row = _spread(down[1])
    (left, columns, first, last), (top, _, upper, lower) = across[:, tile], down[:, tile]
    offset, stride, width, height, reduction = levels[level_of[tile]].T
    x, y = span * left, span * (top + row)
    counts = (row >= upper) & (row < lower)
    extent = np.minimum(width - x, span * columns), np.minimum(height - y, span)
    rows = np.zeros((len(Rows._fields), canvases[-1].rows.stop if canvases else 0), np.int32)
    place = images[level_of[tile]], reduction, x, y
    rows[:, shifts[tile] + row] = offset + y * stride + x, stride, *extent, *place, first, last * counts
    return Rows(*upload(rows, pyramid.device)), canvases


def draw_canvas(pyramid: Pyramid, rows: Rows, canvas: Canvas) -> tuple[Tensor, Tensor]:
    """(1, H, W) grey values, and (1, H, W) floats that are 1 where those are a picture's."""
    start, stride, width, height = (column[canvas.rows, None] for column in rows[:4])
    span, size = canvas.span, (CELL * len(start), CELL * canvas.columns)
    down = torch.arange(span, dtype=torch.int32, device=pyramid.device)
    # Whole rows are copied. The pyramid has room after its last pixel for one that is too long.
    starts = (start + stride * down * (down < height)).flatten()
    pixels = pyramid.pixels.unfold(0, span * canvas.columns, 1).index_select(0, starts)[None].float()
    if span > CELL:
        # No sample reaches into the next cell, which may be another picture's.
        pixels = F.interpolate(pixels[None], size, mode="bilinear")[0]
    reach = torch.arange(0.5, size[1], dtype=torch.float32, device=pyramid.device) * (span / CELL) + 0.5
    inside = (reach[:CELL] <= height).float()[..., None] * (reach <= width).float()[:, None]
    return pixels, inside.view(1, *size)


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


def _share_out(
    widths: np.ndarray, heights: np.ndarray, span: int, device: torch.device
) -> tuple[list[Canvas], np.ndarray]:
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
        canvases.append(Canvas(slice(row, row := row + rounded_up(int(tops[last] - tops[first]) - 1)), columns, span))
        first = last
    return canvases, shifts
