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
    across, down, centre = (transforms.permute(2, 1, 0).contiguous() / reduction)[:, :, None].unbind()
    ticks = {
        n: torch.arange((1 - n) / 2, n / 2, dtype=step.dtype, device=step.device)[:, None] for n in {width, height}
    }
    rows = torch.addcmul(centre + (0.5 / reduction - 0.5), down, ticks[height])
    grid = torch.addcmul(rows[:, :, None], across[:, None], ticks[width]).clamp_min_(0).clamp_max_((sides - 1).float())
    column, row = grid.int().unbind()
    right, lower = grid.frac_().unbind()
    upper = column.addcmul_(row, stride).add_(offset)

    index, right, following = upper.view(-1), right.view(-1), pyramid.pixels[1:]

    def along_row() -> Tensor:
        return pyramid.pixels.index_select(0, index).float().lerp_(following.index_select(0, index).float(), right)

    above = along_row()
    upper.add_(stride)
    return above.lerp_(along_row(), lower.view(-1)).view_as(lower).permute(2, 0, 1)
