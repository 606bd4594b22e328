"""Similarity transforms as (N, 2, 3) matrices.

Products are written out by element: a matrix product may run in reduced precision on a GPU, which is too
coarse for pixel coordinates.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.spellings import primitive


def _matrix(a: Tensor, b: Tensor, shift: Tensor) -> Tensor:
    return torch.stack([a, -b, shift[..., 0], b, a, shift[..., 1]], -1).unflatten(-1, (2, 3))


@primitive
def from_pose(centre: Tensor, size: Tensor, roll: Tensor) -> Tensor:
    """From (N, 2) centres, (N,) scales and (N,) rolls in degrees, anticlockwise on screen."""
    radians = torch.deg2rad(roll)
    return _matrix(size * radians.cos(), -size * radians.sin(), centre)


def from_boxes(boxes: Tensor, roll: Tensor) -> Tensor:
    """Map the unit square about the origin to a square with each (N, 4) box's centre and area. A NaN roll is 0."""
    corner, opposite = boxes[:, :2], boxes[:, 2:]
    return from_pose((corner + opposite) / 2, (opposite - corner).prod(1).sqrt(), roll.nan_to_num(0))


def from_grid(transforms: Tensor, size: int, step: float) -> Tensor:
    """Map the x and y of a `size` x `size` grid, `step` apart and centred on each frame's origin."""
    linear = transforms[..., :2] * step
    return torch.cat([linear, transforms[..., 2:] - linear.sum(-1, keepdim=True) * ((size - 1) / 2)], -1)


def scaled(transforms: Tensor, factor: float) -> Tensor:
    """The same frames, `factor` times as large about their origins."""
    return torch.cat([transforms[..., :2] * factor, transforms[..., 2:]], -1)


def moved_to(transforms: Tensor, points: Tensor) -> Tensor:
    """(N, P, 2, 3): copies of (N, 2, 3) transforms with their origins on (N, P, 2) points of those frames."""
    linear = transforms[:, None, :, :2].expand(-1, points.shape[1], -1, -1)
    return torch.cat([linear, apply(transforms, points)[..., None]], 3)


def mirrored(transforms: Tensor) -> Tensor:
    """The (..., 2, 3) squares of a picture, once that is reflected about x = 0."""
    return transforms * transforms.new_tensor([[1.0, -1.0, -1.0], [-1.0, 1.0, 1.0]])


def reflected(transforms: Tensor, where: Tensor) -> Tensor:
    """The same (N, 2, 3) frames, with their x axes reversed `where` (N,) is true."""
    return torch.cat([transforms[..., :1] * torch.where(where, -1.0, 1.0)[:, None, None], transforms[..., 1:]], 2)


def is_reflection(transforms: Tensor) -> Tensor:
    """(N,)."""
    return transforms[:, 0, 0] * transforms[:, 1, 1] < transforms[:, 0, 1] * transforms[:, 1, 0]


def upright(transforms: Tensor) -> Tensor:
    """The same frames without their roll."""
    sizes = scale_of(transforms)
    return from_pose(transforms[..., 2], sizes, torch.zeros_like(sizes))


def to_boxes(transforms: Tensor) -> Tensor:
    """(N, 4) upright squares with the centre and size of the transformed unit square."""
    centre, half = transforms[..., 2], scale_of(transforms)[..., None] / 2
    return torch.cat([centre - half, centre + half], -1)


@primitive
def scale_of(transforms: Tensor) -> Tensor:
    return torch.hypot(transforms[..., 0, 0], transforms[..., 1, 0])


def roll_of(transforms: Tensor) -> Tensor:
    """(N,) degrees, anticlockwise on screen."""
    return torch.rad2deg(torch.atan2(transforms[..., 0, 1], transforms[..., 0, 0]))


@primitive
def apply(transforms: Tensor, points: Tensor) -> Tensor:
    """Transform (N, K, 2) or (K, 2) points. Any affine matrix works."""
    across, down, shift = transforms[..., None].unbind(-2)
    x, y = points.unsqueeze(-3).unbind(-1)
    return torch.addcmul(shift, across, x).addcmul_(down, y).mT.contiguous()


@primitive
def compose(outer: Tensor, inner: Tensor) -> Tensor:
    """The transforms that apply `inner`, then `outer`. Any affine matrices work."""
    across, down, shift = outer[..., None].unbind(-2)
    x, y = inner.unsqueeze(-3).unbind(-2)
    return torch.addcmul(F.pad(shift, (2, 0)), across, x).addcmul_(down, y)


@primitive
def invert(transforms: Tensor) -> Tensor:
    first, second, _ = transforms.unbind(-1)
    linear = transforms[..., :2].mT / torch.addcmul(first * first, second, second).clamp_min_(1e-12)[..., None]
    return torch.cat([linear, (linear * transforms[..., None, :, 2]).sum(-1, keepdim=True).neg_()], -1)


def fitter(source: Tensor) -> Tensor:
    """(..., 2, 3, 2K): the linear map from a flat shape to its least-squares similarity from a (..., K, 2) source."""
    centre = source.mean(-2, keepdim=True)
    centred = source - centre
    along = centred / centred.square().sum((-2, -1), keepdim=True).clamp_min(1e-12)
    a, b = along.flatten(-2), torch.stack([-along[..., 1], along[..., 0]], -1).flatten(-2)
    x, y = centre.unbind(-1)
    mean_x, mean_y = torch.eye(2, dtype=a.dtype, device=a.device).repeat(1, source.shape[-2]) / source.shape[-2]
    return torch.stack([a, -b, mean_x - a * x + b * y, b, a, mean_y - b * x - a * y], -2).unflatten(-2, (2, 3))


@primitive
def fit_with(weights: Tensor, target: Tensor) -> Tensor:
    """The similarities to (..., K, 2) shapes from the source of which `fitter` made the `weights`."""
    return (weights * target.reshape(*target.shape[:-2], 1, 1, weights.shape[-1])).sum(-1)


def fit(source: Tensor, target: Tensor) -> Tensor:
    """The least-squares similarities from `source` to `target`, each (N, K, 2) or (K, 2)."""
    return fit_with(fitter(source), target)


def fit_or_reflect(source: Tensor, target: Tensor) -> Tensor:
    """As `fit` from a (K, 2) source to (N, K, 2) shapes, but a reflection where that suits twice as well."""
    plain, other = fit(source, target), fit(torch.stack([-source[:, 0], source[:, 1]], 1), target)
    other = torch.cat([-other[..., :1], other[..., 1:]], 2)
    plain_misfit, other_misfit = ((apply(one, source) - target).flatten(1).norm(dim=1) for one in (plain, other))
    return torch.where((2 * other_misfit < plain_misfit)[:, None, None], other, plain)


def unreflected(transforms: Tensor) -> Tensor:
    """(N, 2, 3) similarities with the centre, size and downward axis of these, which may be reflections."""
    return reflected(transforms, is_reflection(transforms))


def to_outline(mean: Tensor, shapes: Tensor) -> Tensor:
    """(N, 2, 3) upright similarities that give a (K, 2) mean the centre and longer side of each (N, K, 2) shape.

    A box follows the outline, whereas a least-squares fit shrinks on a profile and lies to the side of its features.
    """
    (low, high), (corner, opposite) = (bounding_boxes(points).chunk(2, -1) for points in (mean, shapes))
    sizes = (opposite - corner).amax(1) / (high - low).amax(0)
    return _matrix(sizes, torch.zeros_like(sizes), (corner + opposite - sizes[:, None] * (low + high)) / 2)


def bounding_boxes(points: Tensor) -> Tensor:
    """(N, K, 2) points to (N, 4) boxes."""
    return torch.cat([points.amin(-2), points.amax(-2)], -1)
