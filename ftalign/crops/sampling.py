"""Anti-aliased bilinear crops: each is read from the halving of its picture that `warp` would choose."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.chunks import map_chunks, rows_per_chunk
from ftalign.backend.opencv import bands
from ftalign.backend.transfer import share, upload
from ftalign.kernels.pyramid import build_pyramid
from ftalign.kernels.pyramid_halving import halved
from ftalign.kernels.pyramid_plan import LEVELS, most_halvings
from ftalign.kernels.warp import MIN_STEP
from ftalign.pipeline.regions import aligned_regions, joined_regions

# (B, H, W, 3) pictures.
Colours = np.ndarray | Tensor


class Grid(NamedTuple):
    """The size of all crops, and whether they see their pictures mirrored at the edges, or the edges repeated."""

    width: int
    height: int
    reflect: bool


class Cuts(NamedTuple):
    """N crops, on the host: their (N,) pictures, (N, 2, 3) transforms, (N,) levels and (N, 4) regions to read."""

    image_index: np.ndarray
    transforms: np.ndarray
    levels: np.ndarray
    regions: np.ndarray

    @classmethod
    def plan(cls, image_index: np.ndarray, transforms: np.ndarray, sizes: np.ndarray, grid: Grid) -> Self:
        """In pictures of these (N, 2) `sizes`."""
        levels = np.log2(np.maximum(np.hypot(*transforms[..., 0].T) / MIN_STEP, 1)).astype(np.int64)
        levels = np.minimum(levels, np.minimum(most_halvings(sizes), LEVELS - 1))
        least, most = extents(transforms, grid.width, grid.height)
        if grid.reflect:
            least, most = np.minimum(least, 2 * (sizes - (2 << levels[:, None])) - most), np.maximum(most, -least)
        return cls(image_index, transforms, levels, aligned_regions(least, most, levels, sizes))

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(column[rows] for column in self))

    def within(self, first: int, count: int) -> Self:
        """Those of `count` pictures from `first`, as if those were the only ones. The cuts must be sorted."""
        some = self.take(slice(*self.image_index.searchsorted((first, first + count))))
        return some._replace(image_index=some.image_index - first)

    def on_levels(self, origins: np.ndarray | float) -> np.ndarray:
        """The (N, 2, 3) transforms to the levels of the parts that start at (N, 2) `origins`."""
        shrink = 0.5 ** self.levels[:, None]
        matrices = self.transforms * shrink[..., None]
        matrices[..., 2] += (0.5 - origins) * shrink - 0.5
        return matrices


def extents(transforms: np.ndarray, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """The (N, 2) least and the most x and y in their pictures that crops reach."""
    centres = transforms @ ((width - 1) / 2, (height - 1) / 2, 1)
    reaches = np.abs(transforms[..., :2]) @ (width / 2, height / 2)
    return centres - reaches, centres + reaches


def positions(transforms: Tensor, width: int, height: int) -> Tensor:
    """(N, 2, height, width): the x and the y of each crop's pixels."""
    columns, rows = (torch.arange(n, dtype=transforms.dtype, device=transforms.device) for n in (width, height))
    across, down, corner = transforms[..., None].unbind(2)
    return (across * columns)[:, :, None] + (down * rows + corner)[..., None]


def inside_pictures(transforms: Tensor, sizes: Tensor, width: int, height: int) -> Tensor:
    """(N, 1, height, width): whether each pixel of a crop lies in its picture, of these (N, 2) sizes."""
    spots = positions(transforms, width, height).add_(0.5)
    inside = (spots >= 0) & (spots <= sizes[..., None, None])
    return inside[:, :1] & inside[:, 1:]


def cut_on_host(stacks: Sequence[Colours], cuts: Cuts, grid: Grid) -> Tensor:
    """(N, 3, height, width) uint8, by OpenCV, which is several times quicker at it than torch on a CPU."""
    pictures = [
        picture for stack in stacks for picture in (stack.cpu().numpy() if isinstance(stack, Tensor) else stack)
    ]
    crops = np.empty((len(cuts.levels), 3, grid.height, grid.width), np.uint8)
    each = cuts.image_index.tolist(), cuts.regions.tolist(), cuts.levels.tolist(), cuts.on_levels(cuts.regions[:, :2])
    for planes, image, (x1, y1, x2, y2), level, matrix in zip(crops, *each, strict=True):
        part = pictures[image][y1:y2, x1:x2]
        if (order := part.strides[2]) in (1, -1):  # The colours of a pixel lie together.
            cv2.split(_warped(part[..., ::order], level, matrix, grid), list(planes[::order]))
        else:
            planes[:] = [_warped(plane, level, matrix, grid) for plane in part.transpose(2, 0, 1)]
    return torch.from_numpy(crops)


def _warped(pixels: np.ndarray, level: int, matrix: np.ndarray, grid: Grid) -> np.ndarray:
    for _ in range(level):
        pixels = halved(pixels)
    out = np.empty((grid.height, grid.width, *pixels.shape[2:]), np.uint8)
    flags, border = (
        cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        cv2.BORDER_REFLECT if grid.reflect else cv2.BORDER_REPLICATE,
    )
    for top, bottom in bands(grid.height, grid.width):
        lower = matrix @ ((1, 0, 0), (0, 1, top), (0, 0, 1)) if top else matrix
        cv2.warpAffine(pixels, lower, (grid.width, bottom - top), out[top:bottom], flags, border)
    return out


def cut_on_device(stacks: Sequence[Colours], cuts: Cuts, grid: Grid, device: torch.device) -> Tensor:
    """As `cut_on_host`, from one pyramid of all the pictures' colour planes."""
    firsts = np.cumsum([0, *map(len, stacks)])
    stack_index = firsts.searchsorted(cuts.image_index, "right") - 1
    regions, levels = joined_regions(cuts.regions, cuts.levels[:, None] * (0, 1), stack_index, len(stacks))
    parts = []
    for stack, region in zip(stacks, regions, strict=True):
        if isinstance(stack, Tensor) and stack.is_cuda:  # It would take a copy of its own to cut.
            region[:] = 0, 0, stack.shape[2], stack.shape[1]
        x1, y1, x2, y2 = region.tolist()
        parts.append(share(stack[:, y1:y2, x1:x2]).movedim(3, 1).flatten(0, 1))
    pyramid = build_pyramid(parts, device, levels.tolist())
    planes = pyramid.host_table[3 * cuts.image_index[:, None] + np.arange(3), cuts.levels[:, None], :4]
    matrices = cuts.on_levels(regions[stack_index, :2]).astype(np.float32)

    def cut(*chunk: Tensor) -> Tensor:
        return _sampled(pyramid.pixels, *chunk, grid=grid).add_(0.5).byte()

    rows = rows_per_chunk(device, 6 * grid.width * grid.height)
    return map_chunks(cut, rows, upload(planes, device), upload(matrices, device))


def cut_floats(stack: Tensor, cuts: Cuts, grid: Grid) -> Tensor:
    """Crops of a (B, H, W, 3) stack in its own type, with gradients."""
    planes, matrices, pieces = stack.movedim(3, 1), cuts.on_levels(0.0), []
    for level in range(cuts.levels.max() + 1):
        planes = F.avg_pool2d(planes, 2) if level else planes
        if len(rows := np.flatnonzero(cuts.levels == level)):
            height, width = planes.shape[2:]
            offsets = (3 * cuts.image_index[rows, None] + np.arange(3)) * height * width
            table = upload(np.stack(np.broadcast_arrays(offsets, width, width, height), 2), stack.device)
            there = upload(matrices[rows], stack.device).to(stack.dtype)
            pieces.append(_sampled(planes.flatten(), table, there, grid=grid))
    return torch.cat(pieces)[upload(cuts.levels.argsort(stable=True).argsort(), stack.device)]


def _sampled(pixels: Tensor, planes: Tensor, matrices: Tensor, *, grid: Grid) -> Tensor:
    """(N, 3, height, width) from flat `pixels`. `planes` (N, 3, 4) are offsets, row strides, widths and heights."""
    spots, sides = positions(matrices, grid.width, grid.height), planes[:, 0, 2:, None, None]
    if grid.reflect:
        spots = sides - 0.5 - ((spots + 0.5) % (2 * sides) - sides).abs()
    spots = spots.clamp_min(0).clamp_max(sides - 1)
    before, (right, lower) = spots.to(planes.dtype), spots.frac().split(1, 1)
    (x1, y1), (x2, y2) = before.split(1, 1), (before + 1).clamp_max(sides - 1).split(1, 1)

    def along_row(y: Tensor) -> Tensor:
        starts = planes[..., 0, None, None] + y * planes[:, :1, 1, None, None]
        first, second = (pixels.index_select(0, (starts + x).flatten()).view_as(starts) for x in (x1, x2))
        return first.to(right.dtype).lerp(second.to(right.dtype), right)

    return along_row(y1).lerp(along_row(y2), lower)
