"""Head poses as angles and as rotation matrices.

With x right, y down and z away, the head's rotation is Rx(-pitch) Ry(yaw) Rz(roll).
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def from_angles(poses: Tensor) -> Tensor:
    """(..., 3) pitch, yaw and roll in degrees to (..., 3, 3) matrices."""
    radians = poses.deg2rad()
    (cp, cy, cr), (sp, sy, sr) = radians.cos().unbind(-1), radians.sin().unbind(-1)
    first = cy * cr, -cy * sr, sy
    second = cp * sr - sp * sy * cr, cp * cr + sp * sy * sr, sp * cy
    third = -sp * sr - cp * sy * cr, cp * sy * sr - sp * cr, cp * cy
    return torch.stack([*first, *second, *third], -1).unflatten(-1, (3, 3))


def to_angles(matrices: Tensor, noise: float = 1e-4) -> Tensor:
    """(..., 3) degrees, of the rotation nearest to the first two rows of (..., 2 or 3, 3) matrices.

    Pitch stays within 90 degrees, and yaw may pass them. Near a profile, pitch and roll turn about one axis, so pitch
    falls to 0 where the `noise` of the entries hides it.
    """
    first, second = F.normalize(matrices[..., :2, :], dim=-1).unbind(-2)
    # Their sum and difference are at right angles, so neither row is favoured.
    both, between = F.normalize(torch.stack([first + second, first - second], -2), dim=-1).mul_(0.5**0.5).unbind(-2)
    first, second = both + between, both - between
    third = torch.linalg.cross(first, second)
    pitch = torch.atan(second[..., 2:] * third[..., 2:] / (third[..., 2:].square() + noise**2))
    cos, sin = pitch.cos(), pitch.sin()
    second, third = cos * second - sin * third, sin * second + cos * third
    yaw, roll = torch.atan2(first[..., 2:], third[..., 2:]), torch.atan2(second[..., :1], second[..., 1:2])
    return torch.cat([pitch, yaw, roll], -1).rad2deg()


def mirrored(poses: Tensor) -> Tensor:
    """(..., 3) angles of the same heads in a mirror."""
    return torch.cat([poses[..., :1], -poses[..., 1:]], -1)
