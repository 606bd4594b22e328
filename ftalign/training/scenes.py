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

# How often a photo is turned on its side or head, which makes it all background, but of people.
TURNED = 0.12
# How often a partly labelled photo is cut close to or through its face.
CROPPED = 0.3
# How often a background photo gets discs, like the badges, wheels and coins that pass for heads.
WITH_DISCS = 0.2


class Scene(NamedTuple):
    """An (H, W) uint8 picture and the (n, 2, 3) poses of its faces. If not `complete`, it may hold others."""

    picture: Tensor
    poses: Tensor
    complete: bool

    def background(self, boxes: Tensor, overlap: float) -> Tensor:
        """(N,): whether each of the (N, 4) boxes surely overlaps every face by less than `overlap`."""
        faces = similarity.to_boxes(self.poses)[:, None]
        clear = (box_overlap(faces, boxes) < overlap).all(0)
        if self.complete:
            return clear
        smaller = boxes[:, 2] - boxes[:, 0] < similarity.scale_of(self.poses)[:, None]
        return clear & (smaller & (box_overlap(faces, boxes, of_smaller=True) > 0.8)).any(0)

    def showing_faces(self, boxes: Tensor, shift: float, scale: float) -> Tensor:
        """(N,): whether each box is within `shift` widths and a factor of exp(`scale`) of a face."""
        sizes = similarity.scale_of(self.poses)[:, None]
        offset = ((boxes[:, :2] + boxes[:, 2:]) / 2 - self.poses[:, None, :, 2]).abs().amax(2) / sizes
        return ((offset < shift) & (((boxes[:, 2] - boxes[:, 0]) / sizes).log().abs() < scale)).any(0)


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
    for batch in islice(batches, count):
        kept.append(batch)
        if (total := total + len(batch[0])) >= count:
            break
    return [torch.cat(column) for column in zip(*kept, strict=True)]


def _alter(scene: Scene, config: DetectorConfig, random: Random) -> Scene:
    device = random.device
    zoom, flip, turn, crop, quarter, *margins = random.uniform(0, 1, 9).tolist()
    height, width = scene.picture.shape
    poses = scene.poses.to(device)
    region = torch.tensor([0.0, 0.0, width, height], device=device) - 0.5
    zoom = 2 ** (zoom - 0.7)
    if not scene.complete:
        # Only the labelled faces teach anything here, so they need not be large.
        size = float(similarity.scale_of(poses).min())
        zoom *= 2 * config.min_size / size
        if crop < CROPPED:
            reach = (torch.tensor(margins, device=device) * 0.55 - 0.15) * size
            region = similarity.to_boxes(poses)[0] + torch.cat([-reach[:2], reach[2:]])
    roll = random.normal(1) * config.roll
    width, height = (max(8, round(side * zoom)) for side in (region[2:] - region[:2]).tolist())
    to_source = similarity.from_pose((region[None, :2] + region[2:]) / 2, torch.full_like(roll, 1 / zoom), roll)
    pyramid = build_pyramid([scene.picture], device)
    pixels = warp(pyramid, torch.zeros(1, dtype=torch.long, device=device), to_source, height, width)
    if turn < TURNED or not len(poses):
        pixels = pixels.rot90(1 + int(3 * quarter) if len(poses) else int(4 * quarter), (1, 2)).contiguous()
        if crop < WITH_DISCS:
            pixels = _paste_discs(pixels[0], random)[None]
        return Scene(relight(pixels, config.augmentation, random)[0], poses[:0], True)
    picture = relight(pixels, config.augmentation, random)[0]

    poses = similarity.compose(similarity.invert(to_source), poses)
    if flip < 0.5:
        picture = picture.flip(1)
        poses = poses * torch.tensor([[1.0, -1.0, -1.0], [-1.0, 1.0, 1.0]], device=device)
    poses[..., 2] += torch.tensor([width - 1, height - 1], device=device) / 2
    return Scene(picture, poses, scene.complete)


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
