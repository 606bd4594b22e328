"""Generalised distance transforms, and the dynamic programme that fits a tree of parts with them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ftalign.kernels.primitives import argmin, materialise, take

OFF_THE_MAP = 1e9


def spring_costs(offsets: Tensor, mean: Tensor, precision: Tensor) -> Tensor:
    """Equation 9 of the part-based paper: (..., 2) offsets to (...) costs, given (2,) mean and (2, 2) precision."""
    x, y = (offsets - mean).unbind(-1)
    return precision[0, 0] * x * x + 2 * precision[0, 1] * x * y + precision[1, 1] * y * y


def distance_transform(costs: Tensor, offsets: Tensor, penalties: Tensor) -> Tensor:
    """For each cell of (N, h, w) `costs`, the least cost plus penalty among its neighbours.

    out[x] = min over m of costs[x + offsets[m]] + penalties[m].

    `offsets` (M, 2) are the neighbours' x and y, and `penalties` is (M,). Unlike the separable transform, this
    is exact for a full covariance. Neighbours off the map count as the nearest cell on it, at a great cost.
    """
    _, rows, columns = costs.shape
    y, x = (torch.arange(side, device=costs.device) for side in (rows, columns))
    index, outside = _neighbours(x[None, :], y[:, None], offsets[:, None, None], rows, columns)
    reached = take(materialise(costs.flatten(1).T), index).add_((outside + penalties[:, None, None])[..., None])
    return materialise(reached.amin(0)).permute(2, 0, 1)


def _neighbours(x: Tensor, y: Tensor, offsets: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """The flat cells at (..., 2) offsets from others, and the costs for leaving the map. All three broadcast."""
    x, y = x + offsets[..., 0], y + offsets[..., 1]
    inner_x, inner_y = x.clamp(0, columns - 1), y.clamp(0, rows - 1)
    across, down = (materialise(off.float() * OFF_THE_MAP) for off in (x != inner_x, y != inner_y))
    return materialise((inner_y * columns).int()) + materialise(inner_x.int()), across + down


def fit_tree(costs: Tensor, parents: Sequence[int], offsets: Tensor, penalties: Tensor) -> Tensor:
    """Equation 7 of the part-based paper: the (N, P, 2) cells, x and y, of least summed cost.

    `costs` is (N, P, h, w). Part 0 is the root and parents come before their children. Part p may lie at
    `offsets[p]` (M, 2) from its parent, at the price `penalties[p]` (M,).
    """
    rows, columns = costs.shape[2:]
    subtrees = list(costs.unbind(1))
    for part in range(len(parents) - 1, 0, -1):
        parent = parents[part]
        subtrees[parent] = subtrees[parent] + distance_transform(subtrees[part], offsets[part], penalties[part])
    cells = [argmin(subtrees[0].flatten(1))[:, 0]]
    for part in range(1, len(parents)):
        parent_cells = cells[parents[part]][:, None]
        index, outside = _neighbours(parent_cells % columns, parent_cells // columns, offsets[part], rows, columns)
        index = index.long()
        best = argmin(subtrees[part].flatten(1).gather(1, index) + penalties[part] + outside)
        cells.append(index.gather(1, best)[:, 0])
    flat = torch.stack(cells, 1)
    return torch.stack([flat % columns, flat // columns], 2)
