"""Hiding parts of training pictures."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from ftalign.backend.transfer import upload
from ftalign.shapes import similarity
from ftalign.training.config import Augmentation
from ftalign.training.random import Random

CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
# Shares of the plain covers: those that are tilted, those of four bars like fingers, and those of one grey.
TILTED, FINGERS, FLAT = 0.5, 0.2, 0.25
# In box widths: how far a drawn cover's corners stray from their points.
STRAY = 0.012
# Of OpenCV's lines, in pixels.
THICKEST = 32767


class Cover(NamedTuple):
    """(V, 2) `polygons` in box widths, grown by `margin`. A negative `grey` stands for a piece of another picture."""

    polygons: list[np.ndarray]
    margin: float
    grey: float


def cover(
    pixels: Tensor, other: Tensor, shapes: Tensor, transforms: Tensor, settings: Augmentation, random: Random
) -> tuple[Tensor, Tensor]:
    """(N, H, W) pictures with some parts hidden, and (N, K) which points are.

    The (N, K, 2) `shapes` lie under (N, 2, 3) `transforms`. `other` (N, H, W) gives the covers their texture.
    """
    draws, (_, height, width) = np.random.default_rng(random.branch("covers").seed), pixels.shape
    # 0 is uncovered, 1 the other picture, and the rest greys. OpenCV draws the outlines, so this is on the host.
    paint = np.zeros(pixels.shape, np.uint8)
    for plane, shape, transform in zip(paint, shapes.cpu().numpy(), transforms.cpu().numpy(), strict=True):
        for polygons, margin, grey in _covers(shape, settings, draws):
            colour = (1 if grey < 0 else max(round(grey), 2),)
            thickness = min(max(round(2 * margin * np.hypot(*transform[:, 0])), 1), THICKEST)
            for polygon in polygons:
                corners = np.rint(polygon @ transform[:, :2].T + transform[:, 2]).astype(np.int32)
                cv2.polylines(cv2.fillPoly(plane, [corners], colour), [corners], True, colour, thickness)
    painted, (x, y) = upload(paint, pixels.device), similarity.apply(transforms, shapes).round().long().unbind(2)
    hidden = painted.flatten(1).gather(1, y.clamp(0, height - 1) * width + x.clamp(0, width - 1)) > 0
    return torch.where(painted == 0, pixels, torch.where(painted == 1, other, painted)), hidden


def _covers(shape: np.ndarray, settings: Augmentation, draws: np.random.Generator) -> Iterator[Cover]:
    for drawn in settings.drawn_covers:
        if draws.random() < drawn.share:
            if (most := max(map(max, drawn.outlines))) >= len(shape):
                raise ValueError(f"a drawn cover lies on point {most}, but the shapes have {len(shape)} points")
            places = shape + draws.normal(0, STRAY, shape.shape) - (0, drawn.lift)
            grey = -1 if draws.random() < drawn.textured else draws.uniform(*drawn.grey)
            yield Cover([places[outline] for outline in drawn.outlines], draws.uniform(*drawn.margin), grey)
    if draws.random() < settings.cover:
        sides, centre = draws.uniform(*settings.cover_size, 2), draws.uniform(-0.45, 0.45, 2)
        angle = draws.uniform(0, np.pi) * (draws.random() < TILTED)
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        bars, margin = [CORNERS], 0.0
        if draws.random() < FINGERS:
            bars, margin = [CORNERS * (0, 1) + (x, draws.normal(0, 0.1)) for x in (-0.45, -0.15, 0.15, 0.45)], 0.13
        grey = draws.uniform(0, 255) if draws.random() < FLAT else -1
        yield Cover([(bar * sides) @ turn + centre for bar in bars], margin * sides[0], grey)
