"""The grey pyramid of one picture, whose size is known only when the file runs."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.export.operators import constant, loop, operator, quotient, size_of
from ftalign.io.images import Weights, grey_projection
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.pyramid_plan import LEVELS, SHORTEST
from ftalign.kernels.warp import levels_of
from ftalign.models.model import Model
from ftalign.pipeline.neighbourhoods import LEEWAY

# A matrix product with only three columns is slow, so this many pixels go side by side.
PIXELS_AT_ONCE = 8


def whole_pyramid(model: Model, image: Tensor) -> Pyramid:
    """As `build_pyramid` makes of an (H, W, 3) uint8 picture."""
    size = _size(image)
    return _pyramid(model, image, torch.zeros(2, dtype=torch.int64), size, _most_halvings(size))


def neighbourhood(model: Model, image: Tensor, boxes: Tensor, reach: float) -> tuple[Pyramid, Tensor]:
    """The pyramid of only what fits can read, within `reach` widths of (N, 4) boxes, and that part's (2,) corner."""
    size, (corners, opposites) = _size(image), boxes.split(2, 1)
    widths, centres = (opposites - corners).prod(1, keepdim=True).sqrt(), (corners + opposites) / 2
    # The padding stands in where there are no boxes.
    bounds = torch.cat([reach * widths - centres, reach * widths + centres, widths], 1)
    before, most, widest = F.pad(bounds, (0, 0, 0, 1), value=-(2.0**30)).amax(0).split(2)
    top = levels_of(widest.clamp_min(1), LEEWAY / model.resolutions[0])[0].minimum(_most_halvings(size))
    unit = _reductions().index_select(0, top[None])
    # As `aligned_regions`, in whole pixels of the coarsest level.
    start = ((-before / unit - 1).clamp_min(0).minimum(quotient(size, unit) - 1)).long() * unit
    end = ((most / unit + 3).clamp_min(1).long() * unit).minimum(size).maximum(start + unit)
    return _pyramid(model, image, start, end, top), start.float()


def _size(image: Tensor) -> Tensor:
    return torch.cat([size_of(image, 1), size_of(image, 0)])


def _reductions() -> Tensor:
    return torch.tensor([1 << level for level in range(LEVELS)])


def _most_halvings(size: Tensor) -> Tensor:
    return (size.amin(0).minimum(quotient(size.amax(0), SHORTEST)) >= _reductions()[1:]).sum()


def _pyramid(model: Model, image: Tensor, start: Tensor, end: Tensor, top: Tensor) -> Pyramid:
    """Of the pixels from the (2,) `start` to before the `end`, down to the () level `top`."""
    width, height = (end - start).split(1)
    stride = quotient(width + (PIXELS_AT_ONCE - 1), PIXELS_AT_ONCE) * PIXELS_AT_ONCE
    # One copy cuts the part out, by negative amounts, and fills its rows.
    amounts = torch.cat([-start, start + torch.cat([stride, height]) - _size(image)])
    part = operator("Pad", image, amounts, None, torch.tensor([1, 0]), shape=[None, None, 3])
    grey = _to_grey(part, model.grey_weights)

    def halve(number: Tensor, level: Tensor, halvings: Tensor) -> tuple[Tensor, Tensor]:
        quarters, half = constant(np.full((1, 1, 2, 2), 0.25)), constant([0.5])
        level = operator("Conv", level.float(), quarters, half, shape=[1, 1, None, None], strides=[2, 2]).byte()
        return level, torch.cat([halvings, level.flatten()])

    finest = operator("Reshape", grey, F.pad(torch.cat([height, stride]), (2, 0), value=1), shape=[1, 1, None, None])
    _, halvings = loop(top, halve, [finest, torch.zeros(1, dtype=torch.uint8)], [[1, 1, None, None], [None]])
    # Reads with zero weight may pass the last pixel by a row and one more.
    spare = operator("Expand", torch.zeros(1, dtype=torch.uint8), stride + 1, shape=[None])

    reductions = _reductions()[:, None]
    sizes = quotient(torch.cat([stride, width, height]), reductions)
    areas = sizes[:, :1] * sizes[:, 2:]
    table = torch.cat([areas.cumsum(0) - areas, sizes, reductions], 1).index_select(
        0, torch.arange(LEVELS).minimum(top)
    )
    return Pyramid(torch.cat([grey, halvings[1:], spare]), table.int(), np.empty((1, 0, 5)))


def _to_grey(colours: Tensor, own_weights: Weights | None) -> Tensor:
    """(H, W, 3) uint8, with rows of whole runs, to (H * W,) uint8."""
    weights, offset = grey_projection(own_weights)
    runs = operator("Reshape", colours, torch.tensor([-1, 3 * PIXELS_AT_ONCE]), shape=[None, 3 * PIXELS_AT_ONCE])
    mixing = constant(np.kron(np.eye(PIXELS_AT_ONCE), weights).T)
    return torch.addmm(constant([offset] * PIXELS_AT_ONCE), runs.float(), mixing).byte().flatten()
