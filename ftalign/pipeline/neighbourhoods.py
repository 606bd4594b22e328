"""Pyramids of only those parts and levels of large pictures that fits from boxes can read."""

from collections.abc import Sequence
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch

from ftalign.backend.transfer import upload
from ftalign.kernels.pyramid import Pyramid, build_pyramid
from ftalign.kernels.pyramid_plan import LEVELS, most_halvings
from ftalign.kernels.warp import MIN_STEP
from ftalign.models.hybrid import FeatureMap
from ftalign.models.model import FitResults, FitStarts, Model
from ftalign.pipeline.batches import Stack, single_pictures
from ftalign.pipeline.regions import aligned_regions, joined_regions

# Levels are kept for faces that are the first times smaller than their boxes, or the second times larger.
LEEWAY, GROWTH = 1.5, 3
# In widths of the object: how far a fit may move, and the least width that is assumed for its views.
WANDER, VIEW = 0.7, 1.85
# Neighbourhoods are this much wider again, since the views of a fit from a tight box grow with it.
SLACK = 1.3
# A picture of no more pixels is quicker to take whole. So is any on a GPU.
SMALL_PICTURE = 600_000

_REACHES = WeakKeyDictionary[Model, float]()


def is_worth_cutting(stacks: Sequence[Stack], device: torch.device) -> bool:
    return device.type == "cpu" and any(stack.shape[-2] * stack.shape[-1] > SMALL_PICTURE for stack in stacks)


class Neighbourhoods(NamedTuple):
    """`pyramid` holds the part of each picture, from its (B, 2) `corners`, that any of N boxes needs.

    `windows` has a picture for each box, which starts at its (N, 2) `origins`, and shows just what that box needs.
    So even a fit that runs away does not depend on the other boxes.
    """

    pyramid: Pyramid
    corners: np.ndarray
    windows: Pyramid
    origins: np.ndarray

    @classmethod
    def of(cls, model: Model, stacks: Sequence[Stack], index: np.ndarray, boxes: np.ndarray, coarsest: float) -> Self:
        """For (N, 4) boxes in the (N,) pictures, whose `coarsest` view has that many pixels across a box."""
        pictures, device = single_pictures(stacks), torch.device("cpu")
        sizes = np.array([picture.shape[::-1] for picture in pictures])[index]
        widths = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1, keepdims=True))
        steps = widths * (1 / LEEWAY / model.resolutions[1], GROWTH / coarsest) / MIN_STEP
        levels, centres = np.log2(np.maximum(steps, 1)).astype(np.int64), (boxes[:, :2] + boxes[:, 2:]) / 2
        reaches, small = widths * (SLACK * reach(model)), sizes.prod(1) <= SMALL_PICTURE
        levels[small], reaches[small] = (0, LEVELS), np.inf
        levels = np.minimum(levels, np.minimum(most_halvings(sizes), LEVELS - 1)[:, None])
        own = aligned_regions(centres - reaches, centres + reaches, levels[:, 1], sizes)
        shared, spans = joined_regions(own, levels, index, len(pictures))
        parts = [picture[y1:y2, x1:x2] for picture, (x1, y1, x2, y2) in zip(pictures, shared.tolist(), strict=True)]
        pyramid = build_pyramid(parts, device, spans.tolist())

        nearest = np.minimum(np.maximum(np.arange(LEVELS), levels[:, :1]), levels[:, 1:])
        table = pyramid.host_table[index[:, None], nearest]
        x, y = ((own[:, axis] - shared[index, axis])[:, None] >> nearest for axis in (0, 1))
        table[..., 0] += y * table[..., 1] + x
        table[..., 2:4] = (own[:, None, 2:] - own[:, None, :2]) >> nearest[..., None]
        windows = Pyramid(pyramid.pixels, upload(table.reshape(-1, 5), device), table)
        return cls(pyramid, shared[:, :2], windows, own[:, :2].astype(np.float32))

    def fit(self, model: Model, starts: FitStarts, near: bool = False) -> FitResults:
        """As the model's own results on the whole pictures, for the boxes that these were made for."""
        origins = torch.from_numpy(self.origins)
        moved = FitStarts(
            torch.arange(len(origins), device=origins.device), starts.boxes - origins.repeat(1, 2), starts.angles
        )
        fits = model.fit(self.windows, moved, near)
        fits.transforms[..., 2] += origins
        return fits._replace(points=fits.points + origins[:, None])


def reach(model: Model) -> float:
    """In box widths: how far from its box's centre a fit reads, along either axis and at any roll."""
    if model not in _REACHES:
        width = 2 * max(0.5, float(model.landmarks.mean.abs().max()))
        views = (module.width for module in model.modules() if isinstance(module, FeatureMap))
        _REACHES[model] = WANDER * width + max(VIEW * width, *views, 0) / 2**0.5
    return _REACHES[model]
