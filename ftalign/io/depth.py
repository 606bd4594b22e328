"""Pixels of more than 8 bits, to 8."""

from math import gcd

import torch
from torch import Tensor

SAMPLES = 1 << 15
# Values are outliers if they lie beyond the range that leaves out this share at each end, by the second share of it.
TAIL, FENCE = 0.001, 0.5
# Up to this share of a picture may hold its least or its greatest value, and still be a marker or padding.
SATURATED = 0.15
# The whites of pictures that were exported for viewing, as opposed to a sensor's counts.
WHITES = (255, 65535)


def scaled_to_bytes(pixels: Tensor, whites: tuple[int, ...] = WHITES) -> Tensor:
    """(..., H, W, C) numbers as uint8, each picture from its darkest to its brightest value, outliers aside.

    A picture that fills the range from 0 to one of the `whites` keeps its tones. NaN is black.
    """
    values = pixels.flatten(-3).to(torch.float32, copy=True)
    low, high = _robust_range(values)
    for white in whites:
        fills = (low >= -0.01 * white) & (low < white / 4) & (high > white / 2) & (high <= 1.01 * white)
        low, high = low.masked_fill(fills, 0), high.masked_fill(fills, white)
    scaled = values.sub_(low).mul_(255 / (high - low)).nan_to_num_(0)
    return scaled.round_().clamp_(0, 255).byte().view(pixels.shape)


def _robust_range(values: Tensor) -> tuple[Tensor, Tensor]:
    """The (..., 1) least and greatest of (..., M) values that are not outliers."""
    step = values.shape[-1] // SAMPLES + 1
    while gcd(step, values.shape[-1]) > 1:  # Otherwise the samples might keep to a few columns or one channel.
        step += 1
    ordered = values[..., ::step].nan_to_num(torch.nan, torch.nan, torch.nan).sort().values
    count = ordered.isfinite().sum(-1, keepdim=True).clamp_min(1)
    darkest, brightest = (
        (ordered == end).sum(-1, keepdim=True) for end in (ordered[..., :1], ordered.gather(-1, count - 1))
    )
    below, above = (
        torch.where(tied < SATURATED * count, tied, 0) + (TAIL * count).long() for tied in (darkest, brightest)
    )
    low, high = ordered.gather(-1, below.minimum(count - 1)), ordered.gather(-1, (count - 1 - above).clamp_min(0))
    # A drawing on a flat ground consists of what would be outliers.
    reach = torch.where(high > low, FENCE * (high - low), torch.finfo(values.dtype).max)
    kept = (values >= low - reach) & (values <= high + reach)
    return values.where(kept, torch.inf).amin(-1, keepdim=True), values.where(kept, -torch.inf).amax(-1, keepdim=True)
