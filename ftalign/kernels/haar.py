"""Haar features: listing them, evaluating them on integral images, and reading their look-up tables.

A feature is a row of seven integers: channel, top, left, the height and width of one rectangle, and the number
of rectangles down and across. Rectangles alternate in sign, starting with plus at the top left. Unlike Viola
and Jones's, a feature may be one rectangle, which is informative on normalised gradient channels.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.kernels.primitives import materialise, take, weighted_takes

# Rectangles down and across. These need at most six reads each.
EDGES = ((1, 1), (1, 2), (2, 1))
ALL_KINDS = (*EDGES, (1, 3), (3, 1), (2, 2))


def list_haar(channels: int, height: int, width: int, kinds: Sequence[tuple[int, int]] = ALL_KINDS) -> Tensor:
    """(F, 7): every feature of these kinds that fits a window."""
    found = []
    for down, across in kinds:
        ranges = [torch.arange(channels), torch.arange(height), torch.arange(width)]
        ranges += [torch.arange(1, height // down + 1), torch.arange(1, width // across + 1)]
        rows = torch.cartesian_prod(*ranges, torch.tensor([down]), torch.tensor([across]))
        found.append(rows[(rows[:, 1] + down * rows[:, 3] <= height) & (rows[:, 2] + across * rows[:, 4] <= width)])
    return torch.cat(found)


def haar_corners(features: Tensor) -> tuple[Tensor, Tensor]:
    """The integral image reads of (F, 7) features: (P, F, 3) channel, y and x, and their (P, F) weights.

    P is at least 6, so that sets of `EDGES` can be joined. Spare reads have a weight of zero.
    """
    channel, top, left, height, width, down, across = features.unbind(1)
    reads = (down + 1) * (across + 1)
    read = torch.arange(max(6, int(reads.max())), device=features.device)[:, None]
    row, column = (read // (across + 1)).minimum(down), read % (across + 1)

    def edge_weight(edge: Tensor, rectangles: Tensor) -> Tensor:
        return (1 - 2 * (edge % 2)) * (2 - (edge == 0).long() - (edge == rectangles).long())

    weights = edge_weight(row, down) * edge_weight(column, across) * (read < reads)
    return torch.stack([channel.expand_as(row), top + row * height, left + column * width], 2), weights


def corner_offsets(corners: Tensor, integral: Tensor) -> Tensor:
    """(P, F, 3) corners as (P, F) offsets into a contiguous (..., C, H, W) integral image."""
    channel, y, x = corners.int().unbind(2)
    return x.add(y, alpha=integral.shape[-1]).add_(channel, alpha=integral.shape[-2] * integral.shape[-1])


def haar_features(integral: Tensor, origins: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """(F, N) values for windows whose top left corners lie at the (N,) positions `origins` of a flat integral.

    value[f, n] = sum over p of weights[p, f] * integral[origins[n] + offsets[p, f]].

    `offsets` and `weights` are (P, F). The result has the integral's type, and is exact if it fits that type.
    An integral of shape (T, B) holds B pictures side by side, and gives (F, N, B) for little more than a copy.
    """
    return weighted_takes(integral, offsets[..., None] + origins, weights)


def quantise(values: Tensor, low: Tensor, scale: Tensor, bins: int) -> Tensor:
    """(..., F, N) values to int32 bins, which start at `low` (..., F) and are 1 / `scale` (..., F) wide."""
    return values.float().sub_(low[..., None]).mul_(scale[..., None]).clamp_(0, bins - 1).int()


def strong_classifier(tables: Tensor, values: Tensor, low: Tensor, scale: Tensor, interpolate: bool = False) -> Tensor:
    """Equation 1 of the hierarchy paper: the sum over f of tables[f, bin(values[f])], with bins as in `quantise`.

    `tables` is (*B, F, bins), `values` (*B, F, ...), `low` and `scale` (*B, F), and the result (*B, ...). To
    `interpolate` between the bins' middles keeps rounding from making a sum jump. Without it, `values` is (*B, F, N).
    """
    starts = torch.arange(0, tables.numel(), bins := tables.shape[-1], dtype=torch.int32, device=tables.device)
    shape = *low.shape, *[1] * (values.ndim - low.ndim)
    if not interpolate:
        return take(tables.flatten(), quantise(values, low, scale, bins) + starts.view(shape)).sum(tables.ndim - 2)
    positions = torch.addcmul((-0.5 - low * scale).view(shape), values, scale.view(shape)).clamp_(0, bins - 1)
    entries, slopes = positions.int() + starts.view(shape), F.pad(tables.diff(), (0, 1))
    votes = take(tables.flatten(), entries).addcmul_(take(materialise(slopes).flatten(), entries), positions.frac_())
    return votes.sum(tables.ndim - 2)
