"""Altered copies of training pictures, cut around their objects."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.chunks import map_chunks, rows_per_chunk
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.warp import warp
from ftalign.shapes import similarity
from ftalign.shapes.distribution import normalise
from ftalign.training.config import Augmentation, Starts
from ftalign.training.covers import cover
from ftalign.training.random import Random

# In box widths, degrees and logarithms.
FAR_SHIFT, FAR_ROLL, FAR_SCALE = 0.6, 80, 0.7


class Copies(NamedTuple):
    """N uint8 `pictures`, in stacks, with (N, K, 2) `points`, (N, K) which are `hidden`, and (N, 2, 3) ways back."""

    pictures: list[Tensor]
    points: Tensor
    hidden: Tensor
    to_source: Tensor


def random_starts(
    shapes: Tensor, mean: Tensor, settings: Starts, random: Random, usual: Tensor | None = None
) -> Tensor:
    """(N, 2, 3) transforms for upright (N, K, 2) shapes, as careless boxes would give them.

    Half lie round the (N, 2, 3) `usual` starts instead, unless those are too far off to learn from. On a shape that
    bends or turns, a least-squares frame is far from any box.
    """
    count = len(shapes)
    transforms, normalised = normalise(shapes, mean)
    transforms, spread = similarity.compose(transforms, similarity.to_outline(mean, normalised)), shapes.new_ones(count)
    if usual is not None:
        off = similarity.compose(similarity.invert(transforms), usual)
        near = (off[..., 2].norm(dim=1) < FAR_SHIFT) & (similarity.roll_of(off).abs() < FAR_ROLL)
        chosen = near & (similarity.scale_of(off).log().abs() < FAR_SCALE) & random.chance(0.5, count)
        transforms, spread = torch.where(chosen[:, None, None], usual, transforms), 1 - 0.6 * chosen
    jitter = similarity.from_pose(
        random.normal(count, 2) * settings.shift * spread[:, None],
        ((random.normal(count) * settings.scale + settings.growth) * spread).exp(),
        random.normal(count) * settings.roll * spread,
    )
    return similarity.compose(transforms, jitter)


def render(
    pyramid: Pyramid,
    image_index: Tensor,
    transforms: Tensor,
    shapes: Tensor,
    size: int,
    box_size: float,
    settings: Augmentation,
    random: Random,
) -> Copies:
    """A (size, size) copy of each of the pictures `image_index` (N,).

    `transforms` (N, 2, 3) are the objects' frames, which may mirror, and `shapes` (N, K, 2) their points in
    those frames. A frame's unit square becomes upright, and mostly a little over `box_size` pixels wide.
    """
    count, device = len(transforms), transforms.device
    # An octave of sizes, so that views meet every phase of the pyramid.
    octaves = random.uniform(-0.25, 0.75, count) - random.chance(settings.low_resolution, count) * 1.25
    widths = box_size * octaves.exp2()
    strain = torch.eye(2, device=device) + random.normal(count, 2, 2).clamp(-2, 2) * settings.stretch
    to_frame = strain / widths[:, None, None]
    to_source = torch.cat([transforms[..., :2] @ to_frame, transforms[..., 2:]], 2)
    rows = rows_per_chunk(device, size * size // 4)
    pixels = map_chunks(
        lambda images, chunk: warp(pyramid, images, chunk, size, size).contiguous(), rows, image_index, to_source
    )
    to_copy = F.pad(torch.linalg.inv(to_frame), (0, 1), value=(size - 1) / 2)
    pixels, hidden = cover(pixels, pixels.roll((1, size // 3), (0, 1)).mT, shapes, to_copy, settings, random)
    points, to_source = similarity.apply(to_copy, shapes), similarity.from_grid(to_source, size, 1)
    return Copies([relight(pixels, settings, random)], points, hidden, to_source)


def covered(
    pyramid: Pyramid, image_index: Tensor, transforms: Tensor, shapes: Tensor, settings: Augmentation, random: Random
) -> Copies:
    """As `render`, but the whole pictures as they are, apart from covers. That is far cheaper for large objects."""
    made = []
    for row, image in enumerate(image_index.tolist()):
        pixels, one = pyramid.level([image], 0), slice(row, row + 1)
        made.append(cover(pixels, pixels.flip(1, 2), shapes[one], transforms[one], settings, random.branch(row)))
    pictures, hidden = zip(*made, strict=True)
    unmoved = torch.eye(2, 3, device=transforms.device).expand_as(transforms)
    return Copies(list(pictures), similarity.apply(transforms, shapes), torch.cat(hidden), unmoved)


def relight(pixels: Tensor, settings: Augmentation, random: Random) -> Tensor:
    """(N, H, W) floats from 0 to 255 to uint8, with new gamma, exposure, side light and noise."""
    count, height, width = pixels.shape

    def side_light(size: int) -> Tensor:
        ramp = torch.linspace(-2.4, 2.4, size, device=pixels.device).tanh()
        return (random.normal(count, 1) * settings.light * ramp).exp()

    gamma = (random.normal(count, 1, 1) * settings.light).exp()
    exposure = 255 * (-random.normal(count, 1).abs() * settings.light).exp()
    lit = (pixels / 255).add_(1e-3).log_().mul_(gamma).exp_()
    lit.mul_(side_light(width)[:, None]).mul_((side_light(height) * exposure)[..., None])
    # A few noise fields serve the whole batch: drawing them is the dearest step.
    fields = min(count, 8)
    noise = random.normal(fields, height, width)[random.integers(fields, count)]
    strength = random.uniform(0, 1, count, 1, 1).pow(3) * settings.noise
    return lit.addcmul_(noise, strength).add_(0.5).clamp_(0, 255).byte()
