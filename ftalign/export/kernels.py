"""The kernels that the fits use, spelled in the operators that ONNX runtimes are quick at."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.export.operators import constant, operator
from ftalign.kernels.orientation import OCTANTS
from ftalign.kernels.primitives import blend
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.warp import levels_of


def integers(values: tuple, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.int32)


def apply(transforms: Tensor, points: Tensor) -> Tensor:
    return F.pad(points, (0, 1), value=1) @ transforms.mT


def compose(outer: Tensor, inner: Tensor) -> Tensor:
    return outer @ (F.pad(inner, (0, 0, 0, 1)) + constant(np.diag([0, 0, 1])))


def from_pose(centre: Tensor, size: Tensor, roll: Tensor) -> Tensor:
    radians = roll.deg2rad()[:, None, None]
    turned = radians.cos() * constant(np.eye(2)) + radians.sin() * constant([[0, 1], [-1, 0]])
    return torch.cat([turned * size[:, None, None], centre[..., None]], 2)


def scale_of(transforms: Tensor) -> Tensor:
    return transforms[..., 0].norm(dim=-1)


def invert(transforms: Tensor) -> Tensor:
    linear, shift = transforms.split(2, -1)
    linear = linear.mT / (linear * linear).sum(-1, keepdim=True).clamp_min(1e-12)
    return torch.cat([linear, -(linear @ shift)], -1)


def fit_with(weights: Tensor, target: Tensor) -> Tensor:
    """From a single source."""
    return (target.flatten(-2) @ weights.view(6, weights.shape[-1]).T).unflatten(-1, (2, 3))


def warp(
    pyramid: Pyramid, image_index: Tensor, transforms: Tensor, height: int, width: int, spacing: float = 1.0
) -> Tensor:
    """From the one picture."""
    count = transforms.shape[0]
    row = pyramid.table.index_select(0, levels_of(scale_of(transforms), spacing))[..., None]
    offset, stride, size, reduction = row.split([1, 1, 2, 1], 1)
    down, across = (np.indices((height, width)).reshape(2, -1).T - [(height - 1) / 2, (width - 1) / 2]).T * spacing
    half = constant(np.array([0, 0, 0.5]))
    places = ((transforms + half) / reduction.float() - half) @ constant(np.stack([across, down, np.ones_like(down)]))
    places = places.relu().minimum(size.float() - 1)
    whole = places.floor()
    (x, y), (right, lower) = whole.int().split(1, 1), (places - whole).split(1, 1)
    corners = (
        offset
        + stride * integers(((0,), (1,), (0,), (1,)), row.device)
        + integers(((0,), (0,), (1,), (1,)), row.device)
    )
    index = (x + y * stride + corners).flatten()
    pixels = operator("GatherElements", pyramid.pixels, index, shape=index.shape).float().view(count, 4, -1)
    left_side, right_side = pixels.split(2, 1)
    above, below = blend(left_side, right_side, right).split(1, 1)
    return blend(above, below, lower).view(count, height, width)


def octant_channels(images: Tensor, cell: int, mixing: Tensor) -> Tensor:
    """A bin takes the lesser of a gradient's parts along its direction, as split with either neighbour, if positive."""
    angles = np.arange(OCTANTS) * (step := 2 * np.pi / OCTANTS)
    dx, dy = np.zeros((2, 3, 3))
    dx[1], dy[:, 1] = (-1, 0, 1), (-1, 0, 1)
    first, second = (
        (np.multiply.outer(np.sin(angles + turn), dx) - np.multiply.outer(np.cos(angles + turn), dy)) / np.sin(turn)
        for turn in (step, -step)
    )
    # max(0, min(a, b)) = relu(relu(a) - relu(a - b))
    parts = F.conv2d(images[:, None], constant(np.concatenate([first, first - second])[:, None])).relu()
    lesser = F.conv2d(parts, constant(np.kron([cell**2, -(cell**2)], np.eye(OCTANTS))[..., None, None])).relu()
    return F.avg_pool2d(lesser, cell)


def pool_and_pad(maps: Tensor, level: int, border: int) -> Tensor:
    planes = maps.permute(0, 3, 1, 2)
    planes = F.avg_pool2d(planes, 1 << level) if level else planes
    return F.pad(planes, [border] * 4).permute(0, 2, 3, 1)


def point_descriptors(maps: Tensor, points: Tensor, grid: int, floor: float) -> Tensor:
    (count, size, _, _), reach = maps.shape, (maps.shape[1] - grid) / 2
    offsets = np.indices((grid, grid))[::-1].reshape(2, -1).T.flatten() - (grid - 1) / 2
    centres = points.flatten(0, 1).clamp(-reach, reach - 1e-3)
    places = torch.addmm(constant(offsets * 2 / size), centres, constant(np.tile(np.eye(2), grid * grid) * 2 / size))
    cells = F.grid_sample(maps.permute(0, 3, 1, 2), places.view(count, -1, grid * grid, 2), align_corners=False)
    values = cells.permute(0, 2, 3, 1).flatten(2)
    return values / (operator("ReduceL2", values, torch.tensor([2]), shape=[*values.shape[:2], 1]) + floor)
