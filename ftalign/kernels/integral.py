"""Integral images."""

import torch
import torch.nn.functional as F
from torch import Tensor


def integral_image(values: Tensor, dtype: torch.dtype = torch.int32) -> Tensor:
    """(..., H, W) to (..., H + 1, W + 1), where entry (y, x) sums all values above and left of it.

    Integers may wrap around: a box sum is still exact whenever the sum itself fits `dtype`.
    """
    return F.pad(values.to(dtype), (1, 0, 1, 0)).cumsum_(-1).cumsum_(-2)
