"""Running steps as compiled code, switched on for the length of a call."""

import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

from torch import Tensor

from ftalign.backend.builder import BuildError, Job
from ftalign.backend.chunks import columns_of
from ftalign.backend.code_cache import library_for

# For each argument of a step, the dimensions whose sizes differ from call to call. None of those may be 1.
Dynamic = tuple[tuple[int, ...], ...]

TRACING: ContextVar[bool] = ContextVar("tracing", default=False)
_COMPILING: ContextVar[bool] = ContextVar("compiling", default=False)
_STEPS: dict[Hashable, Callable[..., Any] | None] = {}
_FIRST_CALLS = threading.Lock()


@contextmanager
def compiling(on: bool) -> Iterator[None]:
    token = _COMPILING.set(on)
    try:
        yield
    finally:
        _COMPILING.reset(token)


def is_compiling() -> bool:
    """Whether this call wants its steps compiled."""
    return _COMPILING.get()


def is_tracing() -> bool:
    """Whether the operations are being recorded for the compiler, on tensors that hold no values."""
    return TRACING.get()


def run_compiled[Table](step: Callable[..., Table], identity: str, dynamic: Dynamic, *tables: Any) -> Table:
    """`step(*tables)` as compiled code, which is built on first need unless the cache has it.

    `step` must pickle. Its `identity` begins with its name, and tells it from every step that would give other results
    for the same tables. So weights must be among the tables. Those that `dynamic` lists come first, and are tensors.
    The very first holds pixels, or sums of them.
    """
    columns = columns_of(tables)
    shapes: list[Any] = [None if column is None else (column.dtype, *column.shape) for column in columns]
    for place, dims in enumerate(dynamic):
        shapes[place] = tuple(None if dim in dims else size for dim, size in enumerate(shapes[place], -1))
    tensors = [column.contiguous() for column in columns if column is not None]
    if (key := (identity, tensors[0].device, *shapes)) not in _STEPS:
        with _FIRST_CALLS:
            if key not in _STEPS:
                _STEPS[key] = _load(Job(step, dynamic, tables), identity, repr(shapes))
    library = _STEPS[key]
    return step(*tables) if library is None else library(tensors)


def compilable[Result](*dynamic: tuple[int, ...]) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Under `compiling`, compile a function of tensors and then keyword settings. See `Dynamic`."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        @wraps(function)
        def run(*tensors: Tensor, **settings: int) -> Result:
            sizes = (tensor.shape[dim] for tensor, dims in zip(tensors, dynamic, strict=False) for dim in dims)
            if not is_compiling() or min(sizes) < 2:
                return function(*tensors, **settings)
            identity = f"{function.__name__} {function.__module__} {settings}"
            return run_compiled(partial(_uncompiled, run, settings), identity, dynamic, *tensors)

        return run

    return decorate


def _uncompiled[Result](function: Callable[..., Result], settings: dict[str, int], *tensors: Tensor) -> Result:
    with compiling(False):
        return function(*tensors, **settings)


def _load(job: Job, identity: str, shapes: str) -> Callable[..., Any] | None:
    name = identity.partition(" ")[0]
    try:
        return library_for(job, name, identity + shapes)
    except BuildError as error:
        warnings.warn(f"the step {name} runs uncompiled, since {error}", RuntimeWarning, stacklevel=2)
        return None
