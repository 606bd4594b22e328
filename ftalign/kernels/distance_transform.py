"""Generalised distance transforms, and the dynamic programme that fits a tree of parts with them."""

from collections.abc import Sequence

import torch
from torch import Tensor

OFF_THE_MAP = 1e9


def spring_costs(offsets: Tensor, mean: Tensor, precision: Tensor) -> Tensor:
    """Equation 9 of the part-based paper: (..., 2) offsets to (...) costs, given (2,) mean and (2, 2) precision."""
    x, y = (offsets - mean).unbind(-1)
    return precision[0, 0] * x * x + 2 * precision[0, 1] * x * y + precision[1, 1] * y * y


def distance_transform(costs: Tensor, offsets: Tensor, penalties: Tensor) -> Tensor:
    """For each cell of (N, h, w) `costs`, the least cost plus penalty among its neighbours.

    `offsets` (M, 2) are the neighbours' x and y, and `penalties` is (M,). Unlike the separable transform, this
    is exact for a full covariance. Neighbours off the map count as the nearest cell on it, at a great cost.
    """
    count, rows, columns = costs.shape
    cells = torch.arange(rows * columns, device=costs.device)
    index, outside = _neighbours(cells, offsets, rows, columns)
    reached = costs.flatten(1).T.contiguous().index_select(0, index.T.flatten()).view(len(offsets), -1, count)
    return reached.add_((penalties + outside).T[..., None]).amin(0).T.reshape(costs.shape)


def _neighbours(cells: Tensor, offsets: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """(C, M) flat neighbours of (C,) flat cells, and (C, M) costs for leaving the map."""
    x, y = cells[:, None] % columns + offsets[:, 0], cells[:, None] // columns + offsets[:, 1]
    inner_x, inner_y = x.clamp(0, columns - 1), y.clamp(0, rows - 1)
    return inner_y * columns + inner_x, ((x != inner_x) | (y != inner_y)) * OFF_THE_MAP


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
    cells = [subtrees[0].flatten(1).argmin(1)]
    for part in range(1, len(parents)):
        index, outside = _neighbours(cells[parents[part]], offsets[part], rows, columns)
        best = (subtrees[part].flatten(1).gather(1, index) + penalties[part] + outside).argmin(1, keepdim=True)
        cells.append(index.gather(1, best)[:, 0])
    flat = torch.stack(cells, 1)
    return torch.stack([flat % columns, flat // columns], 2)
