"""Where each scale of a picture lies on its atlases. This depends on the picture's size alone."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ftalign.backend.transfer import StreamCache, upload
from ftalign.kernels.warp import level_for

# Empty cells round each scale, which let a window hang over the picture's edge.
MARGIN = 2
# A scale with more cells than this gets an atlas of its own, which bounds memory on large photos.
SHARED_CELLS = 1 << 14
# Larger atlases are too big to keep, and take little time to plan beside the time to search them.
KEPT_CELLS = 1 << 16

# The width, height and reduction of each level of a picture.
Levels = tuple[tuple[int, ...], ...]


class Tile(NamedTuple):
    """One scale: the pyramid level that it comes from, its size in cells, and its place on the atlas."""

    level: int
    rows: int
    columns: int
    top: int = 0
    left: int = 0


class ScaleAtlas(NamedTuple):
    """`tiles` of a picture with these `levels`, on `rows` x `columns` cells."""

    tiles: tuple[Tile, ...]
    rows: int
    columns: int
    levels: Levels


class Windows(NamedTuple):
    """`inside` (rows, columns) is 1 on an atlas's tiles. `places` (3, V) holds each window's row, column and tile.

    `mapping` (tiles, 2, 2) holds the slope and intercept from a window's column and row to the x and y of its
    centre in the picture.
    """

    inside: Tensor
    places: Tensor
    mapping: np.ndarray


@lru_cache(64)
def plan_atlases(levels: Levels, first_step: float, ratio: float, cell: int, window: int) -> list[ScaleAtlas]:
    """For scales whose pixels span `first_step` of the picture's, and then `ratio` times more each."""
    (width, height, reduction), step, tiles = levels[0], first_step, []
    while True:
        rows, columns = (round((side * reduction / step - 2) / cell) for side in (height, width))
        if min(rows, columns) + 2 * MARGIN < window:
            break
        tiles.append(Tile(level_for(step), rows, columns))
        step *= ratio
    return [
        ScaleAtlas(
            placed,
            max(t.top + t.rows for t in placed) + MARGIN,
            max(t.left + t.columns for t in placed) + MARGIN,
            levels,
        )
        for placed in _pack(tiles)
    ]


def windows_of(atlas: ScaleAtlas, cell: int, window: int, device: torch.device) -> Windows:
    return (_kept_windows if atlas.rows * atlas.columns <= KEPT_CELLS else _windows)(atlas, cell, window, device)


def _windows(atlas: ScaleAtlas, cell: int, window: int, device: torch.device) -> Windows:
    inside = np.zeros((atlas.rows, atlas.columns), np.float32)
    owner = np.full(inside.shape, -1, np.int32)
    mapping, spare = [], MARGIN + 1 - window
    for number, (level, rows, columns, top, left) in enumerate(atlas.tiles):
        inside[top : top + rows, left : left + columns] = 1
        owner[top - MARGIN : top + rows + spare, left - MARGIN : left + columns + spare] = number
        width, height, reduction = atlas.levels[level]
        across, down = width * reduction / (columns * cell + 2), height * reduction / (rows * cell + 2)
        x, y = (window * cell / 2 + 1 - start * cell for start in (left, top))
        mapping.append([[across * cell, down * cell], [across * x - 0.5, down * y - 0.5]])
    places = np.array([*np.nonzero(owner >= 0), owner[owner >= 0]], np.int32)
    return Windows(upload(inside, device), upload(places, device), np.array(mapping, np.float32))


_kept_windows = StreamCache(_windows, 16)


def _pack(tiles: list[Tile]) -> Iterator[tuple[Tile, ...]]:
    """Place tiles, largest first, on shelves."""
    small = [tile for tile in tiles if tile.rows * tile.columns <= SHARED_CELLS]
    for tile in tiles[: len(tiles) - len(small)]:
        yield (tile._replace(top=MARGIN, left=MARGIN),)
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
    yield tuple(placed)
