"""Anti-aliased bilinear sampling from a pyramid. Outside a picture its edge pixels repeat."""

import torch
from torch import Tensor

from ftalign.kernels.pyramid import Pyramid

# Samples come from the level on which neighbours lie between this and twice this many pixels apart.
MIN_STEP = 0.8


def warp(pyramid: Pyramid, image_index: Tensor, transforms: Tensor, height: int, width: int) -> Tensor:
    """(N, height, width) patches, from 0 to 255.

    `transforms` (N, 2, 3) map a pixel's offset from the patch's centre to its place in the picture.
    The patches lie innermost in memory, so that even small ones are worked on in long runs.
    """
    step = torch.hypot(transforms[:, 0, 0], transforms[:, 1, 0]) / MIN_STEP
    level = step.log2_().clamp_(0, pyramid.table.shape[1] - 1).long()
    levels = pyramid.table[image_index, level].T.contiguous()
    offset, stride, sides, reduction = levels[0], levels[1], levels[2:4, None, None], levels[4].float()
    across, down, centre = (transforms.permute(2, 1, 0).contiguous() / reduction)[:, :, None]
    xs, ys = (torch.arange((1 - side) / 2, side / 2, dtype=step.dtype, device=step.device) for side in (width, height))
    rows = torch.addcmul(centre + (0.5 / reduction - 0.5), down, ys[:, None])
    grid = torch.addcmul(rows[:, :, None], across[:, None], xs[:, None]).clamp_min_(0).clamp_max_((sides - 1).float())
    column, row = grid.int()
    right, lower = grid.frac_()
    upper = column.addcmul_(row, stride).add_(offset)

    def along_row(index: Tensor) -> Tensor:
        first, second = (pyramid.pixels[shift:].index_select(0, index.view(-1)).view_as(index) for shift in (0, 1))
        return first.float().lerp_(second.float(), right)

    return along_row(upper).lerp_(along_row(upper.add_(stride)), lower).permute(2, 0, 1)
