"""How much to compute at once: a cacheful on a CPU, enough to fill the chip on a GPU."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_exporting

CPU_ELEMENTS = 1 << 18
GPU_ELEMENTS = 1 << 26


def rows_per_chunk(device: torch.device, elements_per_row: int) -> int:
    budget = CPU_ELEMENTS if device.type == "cpu" else GPU_ELEMENTS
    return max(1, budget // max(1, elements_per_row))


def rows_per_cache(device: torch.device, elements_per_row: int) -> int:
    """As `rows_per_chunk`, for work within a chunk, which a GPU does all at once."""
    return rows_per_chunk(device, elements_per_row) if device.type == "cpu" else sys.maxsize


def map_columns[Table](function: Callable[..., Any], *tables: Table) -> Table:
    """Apply `function` to like columns of tables. A table is a tensor, None, or a named tuple of tables."""
    first: Any = tables[0]
    if tables[0] is None:
        return tables[0]
    if isinstance(first, Tensor):
        return function(*tables)
    return first._make([map_columns(function, *columns) for columns in zip(*tables, strict=True)])


def columns_of(table: Any) -> list[Tensor | None]:
    """Those of a table, or of a tuple of tables, in order."""
    if not isinstance(table, tuple):
        return [table]
    return [column for part in table for column in columns_of(part)]


def with_columns(table: Any, columns: Iterator[Tensor]) -> Any:
    """A table, or a tuple of tables, with these in the place of its columns that are not None."""
    if not isinstance(table, tuple):
        return None if table is None else next(columns)
    return getattr(table, "_make", tuple)([with_columns(part, columns) for part in table])


def cat_rows[Table](tables: Iterable[Table]) -> Table:
    return map_columns(lambda *columns: torch.cat(columns), *tables)


def take_rows[Table](table: Table, rows: Tensor) -> Table:
    return map_columns(lambda column: column.index_select(0, rows), table)


def first_column(table: Any) -> Tensor:
    return table if isinstance(table, Tensor) else first_column(table[0])


def map_chunks[Table](function: Callable[..., Table], rows: int | list[int], *tables: Any) -> Table:
    """Apply `function` to `rows` rows of every table at a time, or to chunks of these lengths, and join the results.

    Compiled code is given chunks that suit it already, and keeps few values in memory.
    """
    if is_exporting():
        return function(*tables)
    count = first_column(tables).shape[0]
    ends = list(accumulate(rows) if isinstance(rows, list) else range(rows, count + rows, rows))
    if len(ends) < 2:
        return function(*tables)
    chunks = (itemgetter(slice(start, end)) for start, end in pairwise([0, *ends]))
    return cat_rows([function(*(map_columns(chunk, table) for table in tables)) for chunk in chunks])
