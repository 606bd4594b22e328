"""Noticing that colour, and not brightness, marks the points."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.data.dataset import Dataset
from ftalign.io.images import read_colour
from ftalign.kernels.pyramid import build_pyramid
from ftalign.kernels.warp import warp
from ftalign.shapes import similarity
from ftalign.training.samples import reach_of, starting_shape

LUMA = (0.299, 0.587, 0.114)
OBJECTS, POINTS, SIDE = 40, 32, 9
# A patch's width, in widths of the object.
EXTENTS = (0.06, 0.2)
# In grey levels squared: sensor noise, below which a colour channel is not quiet but empty.
NOISE = 4.0
# Brightness is kept unless the pattern round some points stands out this much more in colour, and hardly does in it.
CLEARLY, FAINT = 4.0, 0.25
# The share of the points that a projection is judged by: those that it shows worst.
WORST = 0.34


def learned_grey_weights(data: Dataset) -> tuple[float, float, float] | None:
    """As `Model.grey_weights`. None where brightness will do."""
    mean, data = starting_shape(data), data[:: 1 + len(data) // OBJECTS]
    transforms = similarity.fit(mean, data.completed)
    on_points = similarity.moved_to(transforms, similarity.apply(similarity.invert(transforms), data.completed))
    patches = []
    for row, frames in enumerate(on_points[:, :: 1 + len(mean) // POINTS]):
        planes = read_colour(data.images[row], data.name(row)).cpu().movedim(-1, -3).flatten(0, -3)
        if torch.equal(planes[0], planes[1]) and torch.equal(planes[1], planes[2]):
            return None
        pyramid = build_pyramid([(planes.flip(-1) if data.flipped[row] else planes).contiguous()], planes.device)
        index, steps = torch.arange(3).repeat(len(frames)), (2 * reach_of(mean) * extent / SIDE for extent in EXTENTS)
        patches.append(
            torch.stack([warp(pyramid, index, frames.repeat_interleave(3, 0), SIDE, SIDE, s) for s in steps])
        )
    candidates = torch.cat([torch.tensor([LUMA]), _directions()])
    clarity = _clarity(torch.stack(patches).flatten(3).unflatten(2, (-1, 3)), candidates)
    best = int(clarity.argmax())
    if clarity[0] > FAINT or clarity[best] < CLEARLY * clarity[0]:
        return None
    red, green, blue = (round(weight, 3) for weight in candidates[best].tolist())
    return red, green, blue


def _directions() -> Tensor:
    """(C, 3) weights all round half a sphere, whose absolute values sum to 1."""
    steps = torch.arange(-12.0, 13)
    grid = torch.cartesian_prod(steps, steps, steps[12:])
    return F.normalize(grid[grid.abs().sum(1) == 12], p=1)


def _clarity(patches: Tensor, weights: Tensor) -> Tensor:
    """(C,) for (N, E, P, 3, D) patches under (C, 3) weights: the variance that objects share, over the rest."""
    patches = patches - patches.mean(4, keepdim=True)
    shared = patches.mean(0)
    rest = ((patches - shared) @ (patches - shared).mT).sum(0) / (len(patches) - 1)
    signal, noise = (
        torch.einsum("ci,epij,cj->epc", weights, scatter, weights) / patches.shape[4]
        for scatter in (shared @ shared.mT - rest / len(patches), rest)
    )
    ratios = (signal.clamp_min(0) / (noise + NOISE)).amax(0)
    return ratios.topk(max(round(WORST * len(ratios)), 1), 0, largest=False).values.add(0.01).log().mean(0).exp()
