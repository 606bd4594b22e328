"""ONNX's own operators, branches and loops, for code that is being traced.

torch traces a straight line. So a branch or a loop leaves a marker at each of its ends, and `nesting` later moves what
lies between them into a graph of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.onnx.ops import symbolic, symbolic_multi_out

from ftalign.backend.chunks import columns_of, first_column, take_rows, with_columns

MARKERS = "ftalign"
OPSET = 20

# None is a size that only a run will tell.
type Shape = Sequence[int | None]

_scopes = count()


def operator(
    name: str, *inputs: Tensor | None, shape: Shape, dtype: torch.dtype | None = None, **settings: Any
) -> Tensor:
    """The output of a standard operator, which by default has the type of its first input."""
    assert inputs[0] is not None
    output = symbolic(name, inputs, settings, dtype=dtype or inputs[0].dtype, shape=_stand_in(shape), version=OPSET)
    return _sized(output, shape)


def constant(values: ArrayLike) -> Tensor:
    """As float32. NumPy can work one out without being traced."""
    return torch.from_numpy(np.array(values, np.float32, order="C"))


def quotient(numerator: Tensor, denominator: Tensor | int) -> Tensor:
    """`//` for integers that are not negative, in one operator."""
    denominator = torch.as_tensor(denominator)
    return operator("Div", numerator, denominator, shape=torch.broadcast_shapes(numerator.shape, denominator.shape))


def size_of(tensor: Tensor, dim: int) -> Tensor:
    """(1,) int64."""
    return operator("Shape", tensor, shape=[1], dtype=torch.int64, start=dim, end=dim + 1)


def highest(values: Tensor, most: int) -> Tensor:
    """The places of the `most` highest of (N,) values, or of all, from the highest down."""
    inputs, shape = [values, size_of(values, 0).clamp_max(most)], _stand_in([None])
    outputs = symbolic_multi_out("TopK", inputs, dtypes=[values.dtype, torch.int64], shapes=[shape] * 2, version=OPSET)
    return _sized(outputs[1], [None])


def branch[Results, Inputs](
    condition: Tensor, step: Callable[[Inputs], Results], inputs: Inputs, otherwise: Results
) -> Results:
    """The table that `step` makes of the table `inputs`. It runs only if the (1,) `condition` holds."""
    scope, given, old = next(_scopes), _columns(inputs), _columns(otherwise)
    new = _columns(step(with_columns(inputs, _marker("Then", scope, given, given))))
    return with_columns(otherwise, _marker("If", scope, [condition, *new, *old], old))


def loop(
    times: Tensor,
    step: Callable[..., Sequence[Tensor]],
    state: Sequence[Tensor],
    shapes: Sequence[Shape] | None = None,
    while_first: bool = False,
) -> list[Tensor]:
    """`state = step(number, *state)`, for each () number below () `times`. The state has these `shapes` throughout.

    With `while_first`, its first tensor is a () bool that ends the loop once it is false. OpenVINO refuses a state
    that starts as an empty constant, so a list that grows must start with a stand-in.
    """
    scope, shapes = next(_scopes), shapes or [tensor.shape for tensor in state]
    number, *before = _marker("Do", scope, [times, times > 0, *state], [times, *state], [(), *shapes])
    after = step(number, *before)
    return list(_marker("Loop", scope, [number, *after], state, shapes, while_first=while_first))


def map_rows[Results, Inputs](step: Callable[[Inputs], Results], table: Inputs) -> Results:
    """`step` on one row of the table at a time. All its shapes are then fixed, and its memory is that of one row."""
    scope, first = next(_scopes), first_column(table)
    times = size_of(first, 0)[0]
    (number,) = _marker("Do", scope, [times, times > 0], [times])
    results = step(take_rows(table, number[None]))
    rows = [column[0] for column in _columns(results)]
    shapes = [(first.shape[0], *row.shape) for row in rows]
    columns = _marker("Loop", scope, [number, *rows], rows, shapes, while_first=False)
    # After a loop of no steps, OpenVINO gives the rows of its last run.
    cut = (operator("Slice", column, torch.tensor([0]), times[None], shape=column.shape) for column in columns)
    return with_columns(results, cut)


def named(name: str, tensor: Tensor) -> Tensor:
    """The same tensor, which will have this name in the file."""
    return next(_marker("Named", next(_scopes), [tensor], [tensor], label=name))


def _marker(
    kind: str,
    scope: int,
    inputs: Sequence[Tensor],
    like: Sequence[Tensor],
    shapes: Sequence[Shape] | None = None,
    **settings: Any,
) -> Iterator[Tensor]:
    """Its outputs have the types of `like`, and by default their shapes."""
    shapes, dtypes = shapes or [tensor.shape for tensor in like], [tensor.dtype for tensor in like]
    settings["scope"], stand_ins = scope, [_stand_in(shape) for shape in shapes]
    outputs = symbolic_multi_out(f"{MARKERS}::{kind}", inputs, settings, dtypes=dtypes, shapes=stand_ins, version=1)
    return map(_sized, outputs, shapes, strict=True)


def _stand_in(shape: Shape) -> list[int]:
    return [2 if size is None else size for size in shape]


def _sized(tensor: Tensor, shape: Shape) -> Tensor:
    """With a new symbol for each unknown size. torch can only make one from the value of a tensor."""
    if all(size is not None for size in shape):
        return tensor
    sizes: list[Any] = [size_of(tensor, dim).item() if size is None else size for dim, size in enumerate(shape)]
    for size in sizes:
        torch._check(size >= 0)
    return symbolic(f"{MARKERS}::Sized", [tensor], dtype=tensor.dtype, shape=sizes, version=1)


def _columns(table: Any) -> list[Tensor]:
    return [column for column in columns_of(table) if column is not None]
