"""Altered crops of the training photos, made a batch at a time."""

from collections.abc import Sequence
from math import log

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.chunks import map_chunks, rows_per_chunk
from ftalign.kernels.pyramid import Pyramid, build_pyramid
from ftalign.kernels.pyramid_plan import LEVELS
from ftalign.kernels.warp import warp
from ftalign.shapes import similarity
from ftalign.training.augment import relight
from ftalign.training.config import Augmentation
from ftalign.training.random import Random
from train.network.photos import MAX_FACES, Photo

# How often a face is drawn from each set.
SHARES = {"wider": 0.46, "fddb": 0.1, "300w": 0.09, "300w_lp": 0.07, "aflw": 0.09, "fairface": 0.19}
# In pixels: faces are drawn less often below the first width, and never below the second.
CLEAR_WIDTH, LEAST_WIDTH = 26, 11
MASKED, COVERED, BLURRED, FADED = 0.1, 0.2, 0.16, 0.2
LIGHT = Augmentation(light=0.25, noise=10)
# The weight of a square that does not come from points.
ROUGH = 0.3
# Parts of photos start on multiples of this, so that their finer levels lie exactly on the photo's.
PART_GRID = 4


class PhotoSet:
    """Photos in one pyramid, and their F faces: `transforms` (F, 2, 3), `photo_of` (F,) and `precision` (F,)."""

    def __init__(self, photos: Sequence[Photo], device: torch.device) -> None:
        self.pyramid = build_pyramid([photo.picture for photo in photos], device)
        self.transforms = torch.cat([photo.transforms for photo in photos]).to(device)
        self.precision = torch.cat([photo.precise for photo in photos]).float().clamp_min(ROUGH).to(device)
        self.counts = torch.tensor([len(photo.transforms) for photo in photos], device=device)
        self.firsts, self.photo_of = self.counts.cumsum(0) - self.counts, torch.repeat_interleave(self.counts)
        self.complete = torch.tensor([photo.complete for photo in photos], device=device)
        widths = similarity.scale_of(self.transforms)
        weights = (widths / CLEAR_WIDTH).clamp_max(1) ** 3 * (widths >= LEAST_WIDTH)
        weights /= self.counts[self.photo_of] ** 0.25
        for source, share in SHARES.items():
            rows = torch.tensor([photo.source == source for photo in photos], device=device)[self.photo_of]
            weights[rows] *= share / weights[rows].sum()
        self.face_weights = weights

    def some_faces(self, count: int, random: Random) -> Tensor:
        return drawn(self.face_weights, count, random)

    def some_background(self, count: int, size: int, random: Random) -> tuple[Tensor, Tensor]:
        """(N,) fully labelled photos, and the (N, 2, 3) transforms of views of them that are `size` pixels wide."""
        photos = drawn(self.complete.float(), count, random)
        sides = self.pyramid.sizes[photos].float()
        # Fine scales hold most of a search.
        steps = 0.8 * (sides.amin(1) / size).clamp_min(1) ** (1.2 * random.uniform(0, 1, count) ** 1.5)
        rolls = torch.where(random.chance(0.25, count), random.uniform(-180, 180, count), 8 * random.normal(count))
        return photos, similarity.from_pose(sides * random.uniform(0.08, 0.92, count, 2), steps, rolls)

    def faces_in(self, photos: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
        """The (N, M, 2, 3) faces of (N,) photos as (N, 2, 3) views see them, and their precision, or 0 for padding."""
        places = torch.arange(min(max(self.counts[photos].tolist(), default=0) or 1, MAX_FACES), device=photos.device)
        rows = (self.firsts[photos, None] + places).clamp_max(len(self.transforms) - 1)
        seen = similarity.compose(similarity.invert(views)[:, None], self.transforms[rows])
        return seen, self.precision[rows] * (places < self.counts[photos, None])

    def whole(self, photos: Tensor) -> Tensor:
        """The (N, 4) regions that are all of each photo."""
        return F.pad(self.pyramid.sizes[photos], (2, 0)).float()

    def parts(self, photos: Tensor, regions: Tensor) -> tuple[Pyramid, Tensor]:
        """(N, 4) regions of photos as pictures of their own, which share their pixels, and their (N, 2) origins."""
        offset, stride, sizes, reduction = self.pyramid.table.view(-1, LEVELS, 5)[photos].split([1, 1, 2, 1], 2)
        origins = regions[:, :2].minimum(sizes[:, 0] - 1).clamp_min(0).int() // PART_GRID * PART_GRID
        first = (origins[:, None] // reduction).minimum(sizes - 1)
        last = (regions[:, None, 2:].int() // reduction).clamp(first + 1, sizes)
        table = torch.cat([offset + first[..., 1:] * stride + first[..., :1], stride, last - first, reduction], 2)
        return Pyramid(self.pyramid.pixels, table.flatten(0, 1), table.cpu().numpy()), origins.float()

    def cut(self, photos: Tensor, views: Tensor, size: int, regions: Tensor | None = None) -> Tensor:
        """(N, size, size) floats. Beyond a photo, or its region, the last pixels repeat."""
        pyramid = self.pyramid
        if regions is not None:
            pyramid, origins = self.parts(photos, regions)
            photos, views = torch.arange(len(photos), device=photos.device), views - F.pad(origins[..., None], (2, 0))

        def pixels(index: Tensor, transforms: Tensor) -> Tensor:
            return warp(pyramid, index, transforms, size, size).contiguous()

        return map_chunks(pixels, rows_per_chunk(views.device, 2 * size * size), photos, views)

    def on_photo(self, photos: Tensor, views: Tensor, size: int) -> Tensor:
        """(N, size, size): which pixels of the views lie on their photos."""
        x, y = _coordinates(views, size)
        across, down = self.pyramid.sizes[photos].T[..., None, None] / 2
        return (x.sub_(across).abs_() < across) & (y.sub_(down).abs_() < down)


def drawn(weights: Tensor, count: int, random: Random) -> Tensor:
    """(count,) indices, in proportion to their weights."""
    totals = weights.cumsum(0, dtype=torch.float64)
    return torch.searchsorted(totals, random.uniform(0, 1, count) * totals[-1], right=True).clamp_max(len(weights) - 1)


def log_uniform(low: float, high: float, count: int, random: Random) -> Tensor:
    return random.uniform(log(low), log(high), count).exp()


def altered(pixels: Tensor, squares: Tensor, random: Random, often: float = 1.0) -> Tensor:
    """(N, S, S) floats masked, covered, blurred, faded and relit, about (N, 2, 3) squares that count from the centre.

    Background gets the same, so that no change marks a face. `often` scales the shares of covers, blur and fading.
    """
    order, count = random.permutation(len(pixels)), len(pixels)
    masked, covered = (
        order[: round(MASKED * count)],
        order[round(MASKED * count) : round((MASKED + often * COVERED) * count)],
    )
    others = pixels.flip(1).roll((1, pixels.shape[2] // 3), (0, 2))
    pixels[masked] = _masked(pixels[masked], others[masked], squares[masked], random)
    pixels[covered] = _covered(pixels[covered], others[covered], squares[covered], random)
    for rows in random.permutation(count)[: round(often * BLURRED * count)].chunk(2):
        pixels[rows] = _blurred(pixels[rows], float(similarity.scale_of(squares[rows]).median()), random)
    contrast = torch.where(random.chance(often * FADED, count), log_uniform(0.1, 1, count, random), 1)[:, None, None]
    veil = (1 - contrast) * random.uniform(0, 255, count, 1, 1)
    return torch.addcmul(veil, relight(pixels, LIGHT, random).float(), contrast).round_()


def _coordinates(transforms: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The (N, size, size) x and y to which (N, 2, 3) transforms take a view's pixels."""
    ticks = torch.arange((1 - size) / 2, size / 2, device=transforms.device)
    across, down, shift = transforms[..., None, None].unbind(2)
    x, y = (across * ticks + (down * ticks[:, None] + shift)).unbind(1)
    return x, y


def _masked(pixels: Tensor, others: Tensor, squares: Tensor, random: Random) -> Tensor:
    """A mask peaks on the nose, and follows the jaw."""
    x, y = _coordinates(similarity.invert(squares), pixels.shape[2])
    nose, top, slope, wide, low, grey, pattern = random.uniform(0, 1, 7, len(pixels), 1, 1)
    sharpness = similarity.scale_of(squares)[:, None, None]
    below = y - (0.24 * top - 0.28) - 0.35 * slope * (x - 0.3 * (nose - 0.5)).abs()
    within = (1 - torch.hypot(x / (0.42 + 0.14 * wide), (y + 0.1) / (0.54 + 0.14 * low))) / 2
    cloth = (255 * grey.sqrt() + (others - others.mean((1, 2), keepdim=True)) * pattern**4).clamp(0, 255)
    return pixels.lerp(cloth, (below.minimum(within) * sharpness + 0.5).clamp(0, 1))


def _covered(pixels: Tensor, others: Tensor, squares: Tensor, random: Random) -> Tensor:
    """A disc or a rectangle of another picture hides an edge of the square."""
    x, y = _coordinates(similarity.invert(squares), pixels.shape[2])
    centre = F.normalize(random.normal(2, len(pixels), 1, 1), dim=0) * random.uniform(0.3, 0.7, len(pixels), 1, 1)
    reach = random.uniform(0.15, 0.55, 2, len(pixels), 1, 1)
    x, y = ((x - centre[0]) / reach[0]).square(), ((y - centre[1]) / reach[1]).square()
    return torch.where(torch.where(random.chance(0.6, len(pixels), 1, 1), x + y, x.maximum(y)) < 1, others, pixels)


def _blurred(pixels: Tensor, width: float, random: Random) -> Tensor:
    """As if faces of this width had been out of focus."""
    side = round(pixels.shape[2] * min(float(random.uniform(7, 17)) / width, 0.8))
    small = F.interpolate(pixels[:, None], (max(side, 2),) * 2, mode="bilinear", antialias=True)
    return F.interpolate(small, pixels.shape[1:], mode="bilinear")[:, 0]


def picture_edges(squares: Tensor, share: float, random: Random) -> Tensor:
    """(N, 4) regions, of which a share end close to their (N, 2, 3) square on some sides, or cut it."""
    count, widths = len(squares), similarity.scale_of(squares)[:, None]
    reach = random.uniform(0.12, 0.85, 2, count, 2)
    # Both sides together leave most of the face.
    reach = (reach + (0.7 - reach.sum(0)).clamp_min(0) / 2) * widths
    ends = random.chance(share, count, 1) & (random.uniform(0, 1, 2, count, 2) < random.uniform(0.2, 1.2, count, 1))
    before, after = torch.where(ends, reach, 1e6)
    return torch.cat([squares[..., 2] - before, squares[..., 2] + after], 1)
