"""Where each level of each picture lies in a pyramid's buffer."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

LEVELS = 12
# Halved rows are padded to whole runs, so that one gather of runs serves pictures of every width.
RUN = 64
# Indices into the buffer are 32-bit.
MAX_BYTES = 2**31 - 1
# Halving stops before a picture's longer side is under this.
SHORTEST = 16


class Plan(NamedTuple):
    """A buffer's `size`, a pyramid's `table`, and the (D, B, 4) `blocks` of B pictures halved up to D - 1 times.

    A block is an offset, a row stride, a width and a height. Its stride is 0 if it is not stored.
    """

    size: int
    table: np.ndarray
    blocks: np.ndarray


def most_halvings(sizes: np.ndarray) -> np.ndarray:
    """(B,) for (B, 2) sizes. It depends on a picture's own size alone, so results do not depend on the batch."""
    return np.frexp(np.minimum(sizes.min(1), sizes.max(1) // SHORTEST) | 1)[1] - 1


@lru_cache(16)  # The frames of a video share one, and so do the photos of a camera.
def plan_pyramid(
    shapes: tuple[tuple[int, ...], ...], given: tuple[int, ...], levels: tuple[tuple[int, int], ...] | None, lean: bool
) -> Plan:
    """For stacks of these shapes, which come at the levels `given`. `levels` is as in `build_pyramid`.

    Each number of halvings has one stretch of the buffer. A `lean` one has no room for levels that are not wanted.
    """
    counts = [shape[0] if len(shape) == 3 else 1 for shape in shapes]
    described = [(shape[-1], shape[-2], level) for shape, level in zip(shapes, given, strict=True)]
    pictures = np.array(described).repeat(counts, 0)
    sizes, start = pictures[:, :2], pictures[:, 2]
    if levels is None:
        first, last = 0 * start, np.minimum(most_halvings(sizes), LEVELS - 1 - start)
    else:
        first, last = np.array(levels).repeat(counts, 0).T - start
    halvings = np.arange(last.max() + 1)[:, None]
    blocks = np.empty((len(halvings), len(sizes), 5), np.int64)
    offsets, strides, widths, heights, reductions = blocks.transpose(2, 0, 1)
    blocks[..., 2:4], reductions[:] = sizes >> halvings[..., None], 1 << (halvings + start)
    strides[:], strides[0] = (widths + RUN - 1) & -RUN, widths[0]
    strides *= (halvings <= last) & (halvings >= first * lean)
    lengths = strides * heights
    ends = lengths.cumsum().reshape(lengths.shape)
    offsets[:] = ends - lengths
    # Reads with zero weight may pass the last pixel by a row and a few runs.
    if (size := int(ends[-1, -1] + widths.max()) + 4 * RUN) > MAX_BYTES:
        raise ValueError(f"at most 1,500 megapixels can be processed together, got {sizes.prod(1).sum() / 1e6:,.0f}")
    nearest = np.minimum(np.maximum(np.arange(LEVELS)[:, None] - start, first), last)
    table = blocks[nearest.T, np.arange(len(sizes))[:, None]].astype(np.int32, order="C")
    return Plan(size, table, blocks[..., :4])
