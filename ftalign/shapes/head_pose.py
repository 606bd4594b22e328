"""Head poses as angles and as rotations.

With x right, y down and z away, a head's rotation is Rx(-pitch) Ry(yaw) Rz(roll).
"""

import torch
from torch import Tensor


def to_rotations(poses: Tensor) -> Tensor:
    """(..., 3) pitch, yaw and roll in degrees to (..., 3, 3) matrices."""
    radians = poses.deg2rad()
    (cp, cy, cr), (sp, sy, sr) = radians.cos().unbind(-1), radians.sin().unbind(-1)
    top = cy * cr, -cy * sr, sy
    middle = cp * sr - sp * sy * cr, cp * cr + sp * sy * sr, sp * cy
    bottom = -sp * sr - cp * sy * cr, cp * sy * sr - sp * cr, cp * cy
    return torch.stack([*top, *middle, *bottom], -1).unflatten(-1, (3, 3))


def to_poses(rotations: Tensor) -> Tensor:
    """The reverse of `to_rotations`, with a yaw from -90 to 90."""
    xx, xy, xz, _, _, yz, _, _, zz = rotations.flatten(-2).unbind(-1)
    return torch.stack([yz, xz, -xy], -1).atan2(torch.stack([zz, xx.hypot(xy), xx], -1)).rad2deg()
