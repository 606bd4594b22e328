"""Greedy non-maximum suppression for many pictures at once."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ftalign.backend.chunks import map_chunks, rows_per_chunk
from ftalign.backend.spellings import primitive
from ftalign.kernels.primitives import take

# Each box is first compared with up to this many before it. A search for its neighbours takes more steps.
WIDEST_BAND = 128
# A chunk's elements that a pair of boxes counts for.
PAIR_COST = 28
# Most suppressions settle in this many rounds, so a GPU is only asked after each so many.
ROUNDS = 4

# From (N,) whether each box is kept, to (N,) whether a kept one beats it.
type Beaten = Callable[[Tensor], Tensor]
type Rule = Callable[[Tensor, Tensor, Tensor], Tensor]


def box_overlap(first: Tensor, second: Tensor, of_smaller: bool = False) -> Tensor:
    """Intersection over union, or over the smaller area, of (..., 4) boxes that broadcast together."""
    sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    shared = sides.clamp_min(0).prod(-1)
    areas = [(boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second)]
    return shared / (torch.minimum(*areas) if of_smaller else areas[0] + areas[1] - shared)


def clashes(one: Tensor, other: Tensor, gap: Tensor, threshold: float, of_smaller: bool, easing: float) -> Tensor:
    """Whether `batched_nms` keeps only one of two (..., 4) boxes, whose scores differ by the (...) `gap`."""
    overlap = box_overlap(one, other, of_smaller)
    return (overlap + gap.abs().mul_(easing).clamp_max_(threshold / 2) if easing else overlap) > threshold


@primitive
def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor,
    threshold: float,
    of_smaller: bool = False,
    easing: float = 0.0,
    wanted: Tensor | None = None,
) -> Tensor:
    """Indices of the (N, 4) boxes that overlap no better kept box of their group by more than `threshold`.

    That limit falls by `easing` for each unit by which the scores differ, down to a half of it. Only those take part
    that are `wanted` (N,). The indices are sorted by group, then by falling score.
    """
    wanted = torch.ones_like(scores, dtype=torch.bool) if wanted is None else wanted
    if (count := len(scores)) < 2:
        return wanted.nonzero()[:, 0]
    order = scores.argsort(descending=True, stable=True)
    groups, by_group = take(groups, order).sort(stable=True)
    order = take(order, by_group)
    boxes, scores, wanted = (take(column, order) for column in (boxes, scores, wanted))
    rule = partial(clashes, threshold=threshold, of_smaller=of_smaller, easing=easing)
    band = min(count - 1, WIDEST_BAND, rows_per_chunk(boxes.device, PAIR_COST * count))
    too_wide = (groups[band + 1 :] == groups[: count - band - 1]).any()
    rows = _survivors(_beaten_within(band, rule, boxes, scores, groups), wanted, too_wide)
    if rows is None:
        rows = _survivors(_beaten_nearby(rule, boxes, scores, groups), wanted, ~too_wide)
    assert rows is not None
    return take(order, rows)


def _survivors(beaten: Beaten, wanted: Tensor, is_void: Tensor) -> Tensor | None:
    """Their rows, or None if the () `is_void` holds, which is read in the same wait for the device."""
    # A box is kept if no kept box beats it. Iterating that rule settles on the greedy result in a few rounds.
    kept = wanted
    while True:
        for _ in range(ROUNDS):
            before, kept = kept, wanted > beaten(kept)
        void, changes, count = torch.stack([is_void.long(), (before != kept).sum(), kept.sum()]).tolist()
        if void or not changes:
            return None if void else kept.byte().argsort(descending=True, stable=True)[:count]


def _beaten_within(band: int, rule: Rule, boxes: Tensor, scores: Tensor, groups: Tensor) -> Beaten:
    """By one of the `band` boxes before it."""
    places = torch.arange(-band, len(scores) - 1, device=boxes.device).unfold(0, band, 1)
    index = places.clamp_min(0)
    clash = rule(boxes[:, None], take(boxes, index), scores[:, None] - take(scores, index))
    clash &= (places >= 0) & (groups[:, None] == take(groups, index))
    return lambda kept: (clash & kept[index]).any(1)


def _beaten_nearby(rule: Rule, boxes: Tensor, scores: Tensor, groups: Tensor) -> Beaten:
    """By any box before it."""

    def pairs_clash(one: Tensor, other: Tensor) -> Tensor:
        return rule(take(boxes, one), take(boxes, other), take(scores, one) - take(scores, other))

    first, second = _nearby_pairs(boxes, groups)
    clash = map_chunks(pairs_clash, rows_per_chunk(boxes.device, 4), first, second).nonzero()[:, 0]
    better, worse = torch.minimum(first, second)[clash], torch.maximum(first, second)[clash]
    return lambda kept: torch.zeros_like(kept, dtype=torch.int32).index_add_(0, worse, kept[better].int()) > 0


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
