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


def to_angles(matrices: Tensor) -> Tensor:
    """(..., 3) degrees, of the rotation nearest to the first two rows of (..., 2 or 3, 3) matrices."""
    first, second = F.normalize(matrices[..., :2, :], dim=-1).unbind(-2)
    # Their sum and difference are at right angles, so neither row is favoured.
    both, between = F.normalize(torch.stack([first + second, first - second], -2), dim=-1).unbind(-2)
    (a, b, c), (d, e, f) = ((both + sign * between).mul_(0.5**0.5).unbind(-1) for sign in (1, -1))
    opposite, adjacent = torch.stack([f, c, -b], -1), torch.stack([a * e - b * d, (a * a + b * b).sqrt(), a], -1)
    return torch.atan2(opposite, adjacent).rad2deg()


def mirrored(poses: Tensor) -> Tensor:
    """(..., 3) angles of the same heads in a mirror."""
    return torch.cat([poses[..., :1], -poses[..., 1:]], -1)
