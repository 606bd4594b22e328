"""The network detector's primitives, spelled for one picture."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.export.operators import loop, operator, quotient, size_of
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.suppression import clashes
from ftalign.models.detector.canvas import HOLDS_ANY_FACE, NARROWEST, Cells, Look
from ftalign.models.detector.convnet import CELL, VARIANCE_FLOOR


def find_cells(look: Look, threshold: float, pyramid: Pyramid, level: int, span: int) -> Cells:
    """Each level is a canvas of its own."""
    table = pyramid.table[level:].long()
    sides = table[:, 2:4].amin(1) * CELL
    wanted = (sides[1:] >= NARROWEST * span) & (table[1:, 4] > table[:-1, 4]) & (sides[:-1] > HOLDS_ANY_FACE * span)

    def search(number: Tensor, found: Tensor) -> list[Tensor]:
        offset, stride, width, height, reduction = table.index_select(0, number[None]).unbind(1)
        pixels = operator("Slice", pyramid.pixels, offset, offset + stride * height, shape=[None])
        pixels = operator("Reshape", pixels, held := torch.cat([height, stride]), shape=[None, None])
        pixels, inside = _canvas(pixels, held, torch.cat([height, width]), span)
        outputs = look(normalised(pixels, inside), None)
        places = (outputs[..., 0] > threshold).nonzero()
        outputs = operator("GatherND", outputs, places, shape=[places.shape[0], 5])
        places = torch.cat([places, reduction.expand(places.shape[0], 1)], 1)
        return [torch.cat([found, torch.cat([places.float(), outputs], 1)])]

    levels = wanted.sum() + (sides[0] >= NARROWEST * span).long()
    (found,) = loop(levels, search, [torch.zeros(1, 9)], [[None, 9]])
    views, rows, columns, reduction = found[1:, :4].unbind(1)
    corners = torch.stack([columns, rows], 1) * span
    return Cells(torch.zeros_like(views).long(), corners, reduction, views.long(), found[1:, 4:])


def _canvas(level: Tensor, held: Tensor, size: Tensor, span: int) -> tuple[Tensor, Tensor]:
    """As `draw_canvas`, for a level of the (2,) shape `held`, of which `size` is the picture's."""
    cells = quotient(size + (span - 1 - (span > CELL)), span)
    rows, columns = cells.tolist()
    torch._check(rows > 0)
    torch._check(columns > 0)
    pixels = operator("Pad", level, F.pad(cells * span - held, (2, 0)), shape=[span * rows, span * columns]).float()
    if span > CELL:
        shape = [CELL * rows, CELL * columns]
        pixels = operator("Resize", pixels, None, None, cells * CELL, shape=shape, mode="linear")
    down, across = (torch.arange(CELL * count).float().add(0.5) * (span / CELL) + 0.5 for count in (rows, columns))
    inside = (down <= size[0]).float()[:, None] * (across <= size[1]).float()
    return pixels[None], inside[None]


def normalised(pixels: Tensor, inside: Tensor) -> Tensor:
    """As `normalise_locally`, where every cell is occupied."""
    pixels = pixels * inside
    sums = F.avg_pool2d(torch.stack([inside, pixels, pixels * pixels], 1), CELL)
    count, moments = F.avg_pool2d(F.avg_pool2d(sums, 3, 1, 1), 3, 1, 1).split([1, 2], 1)
    mean, mean_square = (moments / count).split(1, 1)
    deviation = (mean_square - mean * mean + VARIANCE_FLOOR).sqrt()
    mean, deviation = F.interpolate(torch.cat([mean, deviation], 1), scale_factor=CELL).split(1, 1)
    return (pixels - mean) * inside / deviation


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor,
    threshold: float,
    of_smaller: bool = False,
    easing: float = 0.0,
    wanted: Tensor | None = None,
) -> Tensor:
    """By falling score alone. The rules that ONNX lacks are only used across a whole picture, so take no groups."""
    if wanted is not None:
        rows = wanted.nonzero()[:, 0]
        boxes, scores, groups = (column.index_select(0, rows) for column in (boxes, scores, groups))
        return rows.index_select(0, batched_nms(boxes, scores, groups, threshold, of_smaller, easing))
    if not of_smaller and not easing:
        # Each group is moved clear of the others.
        boxes = boxes + groups[:, None] * F.pad(2 * boxes.abs().flatten(), (0, 1)).max()
        limits = size_of(scores, 0), torch.tensor([threshold])
        kept = operator(
            "NonMaxSuppression", boxes[None], scores[None, None], *limits, shape=[None, 3], dtype=torch.int64
        )
        return kept[:, 2]

    # One loop of vector operations for each box that is kept, where all pairs of a crowd would not fit in memory.
    def keep_best(number: Tensor, going: Tensor, left: Tensor, kept: Tensor) -> list[Tensor]:
        others, ranks = boxes.index_select(0, left), scores.index_select(0, left)
        best = operator("ArgMax", ranks, shape=[1], dtype=torch.int64)
        gaps = ranks.index_select(0, best) - ranks
        apart = ~clashes(others.index_select(0, best), others, gaps, threshold, of_smaller, easing)
        best = left.index_select(0, best)
        left = operator("Compress", left, apart & (left != best), shape=[None], axis=0)
        return [size_of(left, 0)[0] > 0, left, torch.cat([kept, best])]

    count = size_of(scores, 0)[0]
    state = count > 0, torch.arange(scores.shape[0]), torch.zeros(1, dtype=torch.int64)
    return loop(count, keep_best, state, [[], [None], [None]], while_first=True)[2][1:]
