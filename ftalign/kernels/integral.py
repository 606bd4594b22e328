"""Integral images."""

from math import isqrt

import torch
import torch.nn.functional as F
from torch import Tensor

# A GPU sums each column with one thread, so planes of more rows than this are summed in bands, all at once.
TALL = 1024


def integral_image(values: Tensor, dtype: torch.dtype = torch.int32) -> Tensor:
    """(..., H, W) to (..., H + 1, W + 1), where entry (y, x) sums all values above and left of it.

    Integers may wrap around: a box sum is still exact whenever the sum itself fits `dtype`.
    """
    if (rows := values.shape[-2] + 1) <= TALL:
        return F.pad(values.to(dtype), (1, 0, 1, 0)).cumsum_(-1).cumsum_(-2)
    band = isqrt(rows)
    bands = F.pad(values.to(dtype), (1, 0, 1, -rows % band)).cumsum_(-1).unflatten(-2, (-1, band)).cumsum_(-2)
    bands[..., 1:, :, :].add_(bands[..., :-1, -1:, :].cumsum(-3, dtype=dtype))
    return bands.flatten(-3, -2)[..., :rows, :].contiguous()
