"""Similarity transforms as (N, 2, 3) matrices.

Products are written out by element: a matrix product may run in reduced precision on a GPU, which is too
coarse for pixel coordinates.
"""

import torch
from torch import Tensor


def _matrix(a: Tensor, b: Tensor, shift: Tensor) -> Tensor:
    return torch.stack([a, -b, shift[..., 0], b, a, shift[..., 1]], -1).unflatten(-1, (2, 3))


def from_pose(centre: Tensor, size: Tensor, roll: Tensor) -> Tensor:
    """From (N, 2) centres, (N,) scales and (N,) rolls in degrees, anticlockwise on screen."""
    radians = torch.deg2rad(roll)
    return _matrix(size * radians.cos(), -size * radians.sin(), centre)


def from_boxes(boxes: Tensor, roll: Tensor) -> Tensor:
    """Map the unit square about the origin to a square with each (N, 4) box's centre and area."""
    corner, opposite = boxes[:, :2], boxes[:, 2:]
    return from_pose((corner + opposite) / 2, (opposite - corner).prod(1).sqrt(), roll)


def from_grid(transforms: Tensor, size: int, step: float) -> Tensor:
    """Map the x and y of a `size` x `size` grid, `step` apart and centred on each frame's origin."""
    linear = transforms[..., :2] * step
    return torch.cat([linear, transforms[..., 2:] - linear.sum(-1, keepdim=True) * ((size - 1) / 2)], -1)


def scaled(transforms: Tensor, factor: float) -> Tensor:
    """The same frames, `factor` times as large about their origins."""
    return torch.cat([transforms[..., :2] * factor, transforms[..., 2:]], -1)


def moved_to(transforms: Tensor, points: Tensor) -> Tensor:
    """(N, P, 2, 3): copies of (N, 2, 3) frames with their origins on (N, P, 2) points of those frames."""
    linear = transforms[:, None, :, :2].expand(-1, points.shape[1], -1, -1)
    return torch.cat([linear, apply(transforms, points)[..., None]], 3)


def upright(transforms: Tensor) -> Tensor:
    """The same frames without their roll."""
    sizes = scale_of(transforms)
    return from_pose(transforms[..., 2], sizes, torch.zeros_like(sizes))


def to_boxes(transforms: Tensor) -> Tensor:
    """(N, 4) upright squares with the centre and size of the transformed unit square."""
    centre, half = transforms[..., 2], scale_of(transforms)[:, None] / 2
    return torch.cat([centre - half, centre + half], 1)


def scale_of(transforms: Tensor) -> Tensor:
    return torch.hypot(transforms[..., 0, 0], transforms[..., 1, 0])


def roll_of(transforms: Tensor) -> Tensor:
    """(N,) degrees, anticlockwise on screen."""
    return torch.rad2deg(torch.atan2(transforms[..., 0, 1], transforms[..., 0, 0]))


def apply(transforms: Tensor, points: Tensor) -> Tensor:
    """Transform (N, K, 2) or (K, 2) points. Any affine matrix works."""
    x, y = points[..., None, :, 0], points[..., None, :, 1]
    moved = (transforms[..., 0:1] * x).add_(transforms[..., 1:2] * y).add_(transforms[..., 2:3])
    return moved.mT.contiguous()


def compose(outer: Tensor, inner: Tensor) -> Tensor:
    """The transforms that apply `inner`, then `outer`. Any affine matrices work."""
    product = (outer[..., 0:1] * inner[..., 0:1, :]).add_(outer[..., 1:2] * inner[..., 1:2, :])
    product[..., 2] += outer[..., 2]
    return product


def invert(transforms: Tensor) -> Tensor:
    linear = transforms[..., :2].mT / scale_of(transforms).square().clamp_min(1e-12)[..., None, None]
    return torch.cat([linear, -(linear * transforms[..., None, :, 2]).sum(-1, keepdim=True)], -1)


def fit(source: Tensor, target: Tensor) -> Tensor:
    """The least-squares similarities from `source` to `target`, each (N, K, 2) or (K, 2)."""
    source_centre, target_centre = source.mean(-2), target.mT.mean(-1)
    centred = source - source_centre[..., None, :]
    along = centred / centred.square().sum((-2, -1), keepdim=True).clamp_min(1e-12)
    across = torch.stack([-along[..., 1], along[..., 0]], -1)
    a, b = (target * along).sum((-2, -1)), (target * across).sum((-2, -1))
    x, y = source_centre.unbind(-1)
    return _matrix(a, b, target_centre - torch.stack([a * x - b * y, b * x + a * y], -1))


def bounding_boxes(points: Tensor) -> Tensor:
    """(N, K, 2) points to (N, 4) boxes."""
    return torch.cat([points.amin(-2), points.amax(-2)], -1)
