"""Whole photos with their faces marked, and an endless supply of altered copies."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.kernels.pyramid import Pyramid, build_pyramid
from ftalign.kernels.suppression import box_overlap
from ftalign.kernels.warp import warp
from ftalign.shapes import similarity
from ftalign.training.augment import relight
from ftalign.training.config import DetectorConfig
from ftalign.training.random import Random

# How often a photo is turned on its side or head, which makes its faces background.
TURNED = 0.12
# In degrees: a face is to be found up to the first roll, and is background beyond the second.
UPRIGHT, ON_ITS_SIDE = 50, 70
# How often a partly labelled photo is cut close to or through its face.
CROPPED = 0.35
# Larger copies are cut to this many pixels a side.
MAX_SIDE = 640


class CannotBoost(ValueError):
    """The pictures give a detector too little to learn from."""


class Scene(NamedTuple):
    """An (H, W) uint8 picture and the (n, 2, 3) transforms of its faces. If not `complete`, it may hold others."""

    picture: Tensor
    transforms: Tensor
    complete: bool

    def background(self, boxes: Tensor, overlap: float) -> Tensor:
        """(N,): whether each of the (N, 4) boxes surely overlaps every face by less than `overlap`."""
        faces = similarity.to_boxes(self.transforms)[:, None]
        clear = (box_overlap(faces, boxes) < overlap).all(0)
        if self.complete:
            return clear
        smaller = boxes[:, 2] - boxes[:, 0] < similarity.scale_of(self.transforms)[:, None]
        return clear & (smaller & (box_overlap(faces, boxes, of_smaller=True) > 0.8)).any(0)

    def showing_faces(self, boxes: Tensor, shift: float, scale: float) -> Tensor:
        """(N,): whether each box is within `shift` widths and a factor of exp(`scale`) of an upright face."""
        sizes = similarity.scale_of(self.transforms)[:, None]
        offset = ((boxes[:, :2] + boxes[:, 2:]) / 2 - self.transforms[:, None, :, 2]).abs().amax(2) / sizes
        near = (offset < shift) & (((boxes[:, 2] - boxes[:, 0]) / sizes).log().abs() < scale)
        return (near & (similarity.roll_of(self.transforms).abs() < UPRIGHT)[:, None]).any(0)


def altered_scenes(scenes: Sequence[Scene], config: DetectorConfig, random: Random) -> Iterator[tuple[Scene, Pyramid]]:
    """Altered copies without end, each with the pyramid of its picture.

    Faces and background go through the same changes, so that no learner can tell them apart by the changes.
    """
    while True:
        for index in random.permutation(len(scenes)).tolist():
            scene = _alter(scenes[index], config, random)
            yield scene, build_pyramid([scene.picture], random.device)


def mining_scenes(scenes: Sequence[Scene], config: DetectorConfig, random: Random) -> Iterator[tuple[Scene, Pyramid]]:
    """As `altered_scenes`, but with few of the partly labelled photos, which hold little sure background."""
    return altered_scenes([scene for scene in scenes if scene.complete or random.chance(0.25)], config, random)


def collect(batches: Iterator[tuple[Tensor, ...]], count: int) -> list[Tensor]:
    """Join batches of parallel tensors until they hold `count` rows, or prove too scarce to."""
    kept, total = [], 0
    for batch in islice(batches, 100 + count // 3):
        kept.append(batch)
        if (total := total + len(batch[0])) >= count:
            break
    if not kept:
        raise CannotBoost("the pictures hold no windows for a detector to learn from")
    return [torch.cat(column) for column in zip(*kept, strict=True)]


def _alter(scene: Scene, config: DetectorConfig, random: Random) -> Scene:
    device, transforms = random.device, scene.transforms.to(random.device)
    flip, turn, quarter, blur, cover, discs = random.uniform(0, 1, 6).tolist()
    to_source, height, width = _viewpoint(scene, config, random)
    pyramid = build_pyramid([scene.picture], device)
    pixels = warp(pyramid, torch.zeros(1, dtype=torch.long, device=device), to_source, height, width)[0]
    transforms, complete = similarity.compose(similarity.invert(to_source), transforms), scene.complete
    if turn < TURNED or not len(transforms):
        quarters = 1 + int(3 * quarter) if len(transforms) else int(4 * quarter)
        pixels, complete = pixels.rot90(quarters).contiguous(), True
        turning = similarity.from_pose(
            transforms.new_zeros(1, 2), transforms.new_ones(1), transforms.new_full((1,), 90 * quarters)
        )
        transforms = similarity.compose(turning, transforms)
    if flip < 0.5 and config.mirror:
        pixels = pixels.flip(1)
        transforms = similarity.mirrored(transforms)
    transforms[..., 2] += (torch.tensor(pixels.shape[::-1], device=device) - 1) / 2
    # Faces on their sides are covered and blurred too, so that neither change marks a face.
    size = float(similarity.scale_of(transforms).median()) if len(transforms) else 2 * config.min_size
    if cover < config.augmentation.cover:
        pixels = _cover_faces(pixels, transforms, random)
    transforms = transforms[similarity.roll_of(transforms).abs() < ON_ITS_SIDE]
    if discs < config.discs and not len(transforms):
        pixels = _paste_discs(pixels, random)
    if blur < config.augmentation.low_resolution:
        pixels = _blur(pixels, min(size, 3 * config.min_size) / float(random.uniform(8, 20)))
    return Scene(relight(pixels[None], config.augmentation, random)[0], transforms, complete)


def _viewpoint(scene: Scene, config: DetectorConfig, random: Random) -> tuple[Tensor, int, int]:
    """A copy's (1, 2, 3) transform from its centre to the picture, its height and its width."""
    device, transforms = random.device, scene.transforms.to(random.device)
    zoom, crop, pick, *margins = random.uniform(0, 1, 7).tolist()
    corner = torch.tensor(scene.picture.shape[::-1], device=device) - 0.5
    region = torch.cat([torch.full_like(corner, -0.5), corner])
    zoom, roll = 2 ** (zoom - 0.7), random.normal(1) * config.roll
    chosen = transforms[int(pick * len(transforms)) :][:1]
    if not scene.complete:
        # Only the labelled faces teach anything here, so they need not be large.
        size = float(similarity.scale_of(chosen))
        zoom *= 2 * config.min_size / size
        if crop < CROPPED:
            reach = (torch.tensor(margins, device=device) * 0.7 - 0.25) * size
            region = similarity.to_boxes(chosen)[0] + torch.cat([-reach[:2], reach[2:]])
    centre, sides = (region[None, :2] + region[2:]) / 2, (region[2:] - region[:2]) * zoom
    if len(chosen) and (config.any_roll or sides.max() > MAX_SIDE):
        sides = sides.clamp_max(MAX_SIDE)
        centre = chosen[..., 2] + random.uniform(-0.25, 0.25, 2) * sides / zoom
        roll += similarity.roll_of(chosen) * config.any_roll
    width, height = (max(8, round(side)) for side in sides.tolist())
    return similarity.from_pose(centre, torch.full_like(roll, 1 / zoom), roll), height, width


def _blur(pixels: Tensor, factor: float) -> Tensor:
    """(H, W) floats as if they had been enlarged by `factor`, as faces that are out of focus look."""
    reduced = [max(2, round(side / factor)) for side in pixels.shape]
    small = F.interpolate(pixels[None, None], reduced, mode="bilinear", antialias=True)
    return F.interpolate(small, pixels.shape, mode="bicubic")[0, 0].clamp_(0, 255)


def _cover_faces(pixels: Tensor, transforms: Tensor, random: Random) -> Tensor:
    """Hide an edge of each face in (H, W) floats behind an ellipse of another part of the picture."""
    height, width = pixels.shape
    sizes = similarity.scale_of(transforms)[:, None]
    centres = transforms[..., 2] + F.normalize(random.normal(len(transforms), 2), dim=1) * 0.5 * sizes
    radii = random.uniform(0.2, 0.5, len(transforms), 2) * sizes
    across, down = (
        ((torch.arange(side, device=pixels.device) - centres[:, axis, None]) / radii[:, axis, None]).square()
        for axis, side in enumerate((width, height))
    )
    return torch.where((down[:, :, None] + across[:, None] < 1).any(0), pixels.flip(0).roll(width // 3, 1), pixels)


def _paste_discs(pixels: Tensor, random: Random) -> Tensor:
    """Cover (H, W) floats with a grid of rimmed discs, filled from the same picture at half its size."""
    height, width = pixels.shape
    period = int(random.uniform(60, 130))
    ys, xs = (torch.arange(side, device=pixels.device) for side in (height, width))
    draws = random.uniform(0, 1, 5, height // period + 1, width // period + 1)
    size, rim, rim_grey, grey, contrast = draws[:, ys // period][:, :, xs // period]
    distance = torch.hypot((ys % period / period - 0.5)[:, None], xs % period / period - 0.5)
    inside = (0.3 + 0.2 * size - distance) * period
    small = F.avg_pool2d(pixels[None], 2, ceil_mode=True)[0].flip(0).repeat(2, 2)[:height, :width]
    filling = (255 * grey + (small - small.mean()) * (2.4 * contrast - 1.2)).clamp(0, 255)
    disc = torch.lerp(255 * rim_grey, filling, (inside - rim * period / 12).clamp(0, 1))
    return pixels.lerp(disc, inside.clamp(0, 1))
