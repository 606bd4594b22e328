"""Greedy non-maximum suppression for many pictures at once."""

import torch
from torch import Tensor

from ftalign.backend.chunks import map_chunks, rows_per_chunk
from ftalign.backend.spellings import primitive
from ftalign.kernels.primitives import take

# Up to this many are compared all against all, which takes far fewer steps.
FEW_BOXES = 96


def box_overlap(first: Tensor, second: Tensor, of_smaller: bool = False) -> Tensor:
    """Intersection over union, or over the smaller area, of (..., 4) boxes that broadcast together."""
    sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    shared = sides.clamp_min(0).prod(-1)
    areas = [(boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second)]
    return shared / (torch.minimum(*areas) if of_smaller else areas[0] + areas[1] - shared)


def clashes(one: Tensor, other: Tensor, gap: Tensor, threshold: float, of_smaller: bool, easing: float) -> Tensor:
    """Whether `batched_nms` keeps only one of two (..., 4) boxes, whose scores differ by the (...) `gap`."""
    return box_overlap(one, other, of_smaller) + gap.abs().mul_(easing).clamp_max_(threshold / 2) > threshold


@primitive
def batched_nms(
    boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float, of_smaller: bool = False, easing: float = 0.0
) -> Tensor:
    """Indices of the (N, 4) boxes that overlap no better kept box of their group by more than `threshold`.

    That limit falls by `easing` for each unit by which the scores differ, down to a half of it. The indices are
    sorted by group, then by falling score.
    """
    order = scores.argsort(descending=True, stable=True)
    order = order[groups[order].argsort(stable=True)]
    boxes, scores, groups = boxes[order], scores[order], groups[order]

    rule = threshold, of_smaller, easing

    if len(order) <= FEW_BOXES:
        clash = clashes(boxes[:, None], boxes, scores[:, None] - scores, *rule) & (groups[:, None] == groups)
        better, worse = clash.triu_(1).nonzero().unbind(1)
    else:
        first, second = _nearby_pairs(boxes, groups)

        def pairs_clash(one: Tensor, other: Tensor) -> Tensor:
            return clashes(take(boxes, one), take(boxes, other), take(scores, one) - take(scores, other), *rule)

        clash = map_chunks(pairs_clash, rows_per_chunk(boxes.device, 4), first, second).nonzero()[:, 0]
        better, worse = torch.minimum(first, second)[clash], torch.maximum(first, second)[clash]

    # A box is kept if no kept box beats it. Iterating that rule settles on the greedy result in a few rounds.
    kept = torch.ones_like(order)
    while True:
        settled = (torch.zeros_like(kept).index_add_(0, worse, kept[better]) == 0).long()
        if torch.equal(settled, kept):
            return order[kept.bool()]
        kept = settled


def _ranges(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """For every value of the ranges with these (N,) starts and lengths, its range's number and the value."""
    owner = torch.repeat_interleave(counts)
    return owner, (starts + counts - counts.cumsum(0)).index_select(0, owner).add_(
        torch.arange(len(owner), device=owner.device)
    )


def _nearby_pairs(boxes: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """Every pair of one group that overlaps, and some more. A crowd must not cost a full table of pairs."""
    # Each box joins the horizontal bands that it touches, and each band is swept from left to right.
    height = 4 * (boxes[:, 3] - boxes[:, 1]).nanmedian()
    top, bottom = ((boxes[:, side] / height).floor().long() for side in (1, 3))
    box, band = _ranges(top, bottom - top + 1)
    lane = (groups[box].long() * 2**32 + band).unique(return_inverse=True)[1]
    # Lanes are laid side by side, further apart than any coordinate.
    left, right = (boxes[box, side].double() + lane.double() * 2**26 for side in (0, 2))
    left, order = left.sort()
    following = torch.arange(1, len(order) + 1, device=boxes.device)
    first, second = _ranges(following, (torch.searchsorted(left, right[order]) - following).clamp_min(0))
    return box[order].index_select(0, first), box[order].index_select(0, second)
