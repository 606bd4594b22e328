"""Greedy non-maximum suppression for many pictures at once."""

import torch
from torch import Tensor


def box_overlap(first: Tensor, second: Tensor, of_smaller: bool = False) -> Tensor:
    """Intersection over union, or over the smaller area, of (..., 4) boxes that broadcast together."""
    sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    shared = sides.clamp_min(0).prod(-1)
    areas = [(boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second)]
    return shared / (torch.minimum(*areas) if of_smaller else areas[0] + areas[1] - shared)


def suppress(boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float, of_smaller: bool = False) -> Tensor:
    """Indices of the (N, 4) boxes that overlap no better kept box of their group by more than `threshold`.

    They are sorted by group, then by falling score.
    """
    order = scores.argsort(descending=True, stable=True)
    order = order[groups[order].argsort(stable=True)]
    boxes = boxes[order]
    first, second = _pairs_that_share_columns(boxes, groups[order])
    clash = (box_overlap(boxes[first], boxes[second], of_smaller) > threshold).nonzero()[:, 0]
    better, worse = torch.minimum(first, second)[clash], torch.maximum(first, second)[clash]

    # A box is kept if no kept box beats it. Iterating that rule settles on the greedy result in a few rounds.
    kept = torch.ones_like(order)
    while True:
        settled = (torch.zeros_like(kept).index_add_(0, worse, kept[better]) == 0).long()
        if torch.equal(settled, kept):
            return order[kept.bool()]
        kept = settled


def _pairs_that_share_columns(boxes: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """A sweep from left to right, so that a crowd does not cost a full table of pairs."""
    # Groups are laid side by side, further apart than any coordinate.
    left, right = (boxes[:, side].double() + groups.double() * 2**26 for side in (0, 2))
    left, order = left.sort()
    position = torch.arange(len(order), device=boxes.device)
    counts = (torch.searchsorted(left, right[order]) - position - 1).clamp_min(0)
    first = torch.repeat_interleave(counts)
    second = torch.arange(len(first), device=boxes.device) + (position + 1 + counts - counts.cumsum(0))[first]
    return order[first], order[second]
