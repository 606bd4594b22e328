"""Spending a step on only the faces that need it."""

from collections.abc import Callable

from torch import Tensor

from ftalign.backend.chunks import map_columns, take_rows
from ftalign.backend.spellings import primitive


@primitive
def revise[Results, Inputs](
    results: Results, chosen: Tensor, step: Callable[[Inputs], Results], inputs: Inputs
) -> Results:
    """The table `results`, in which the (N,) `chosen` rows are what `step` makes of those rows of `inputs`."""
    rows = chosen.nonzero()[:, 0]
    if not len(rows):
        return results
    if len(rows) == len(chosen):
        return step(inputs)
    return map_columns(lambda old, new: old.index_copy(0, rows, new), results, step(take_rows(inputs, rows)))
