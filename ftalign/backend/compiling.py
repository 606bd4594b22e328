"""`torch.compile` for the kernels, switched on for the length of a call."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ftalign.backend.chunks import first_column, map_columns

_COMPILING: ContextVar[bool] = ContextVar("fusing", default=False)
_CONSTANT: list[Callable[..., Any]] = []
_FIRST_CALLS, _LOOK_UP = threading.Lock(), threading.Lock()
OPTIONS: dict[str, dict[str, Any]] = {
    # A C++ wrapper lets go of the GIL, so threads can share the cores, each with pictures of its own.
    "cpu": {"cpp_wrapper": True, "cpp.threads": 1, "cpp.enable_floating_point_contract_flag": "fast"},
    "cuda": {},
}
# `take` keeps indices in range, and `materialise` says what to keep in memory.
SHARED_OPTIONS: dict[str, Any] = {
    "assert_indirect_indexing": False,
    "size_asserts": False,
    "realize_acc_reads_threshold": 32,
    "realize_opcount_threshold": 200,
    "unroll_reductions_threshold": 9,
}


@contextmanager
def compiling(on: bool) -> Iterator[None]:
    token = _COMPILING.set(on)
    try:
        yield
    finally:
        _COMPILING.reset(token)


def is_compiling() -> bool:
    return _COMPILING.get()


def compilable[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Under `compiling`, compile a kernel whose first argument is a tensor. See `mark_dynamic`."""

    @wraps(function)
    def run(*arguments: Any) -> Result:
        if is_dynamo_compiling() or not _COMPILING.get():
            return function(*arguments)
        # The compiler would make another kernel for each dimension that happens to be 1.
        if any(isinstance(argument, Tensor) and 1 in argument.shape for argument in arguments):
            return function(*arguments)
        identity = tuple(argument for argument in arguments if not isinstance(argument, Tensor))
        with _LOOK_UP:
            kernel = _compiled(function, arguments[0].device, identity, _tensor_guards, False)
        return kernel(*arguments)

    return run


def mark_dynamic(tensor: Tensor, *dims: int) -> Tensor:
    """Tell the compiler that these dimensions differ from call to call, so that one kernel serves them all."""
    if not is_dynamo_compiling() and _COMPILING.get():
        _compiler().maybe_mark_dynamic(tensor, dims)
    return tensor


def constant[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Have the compiler call this function instead of tracing it. Its result must be plain Python."""

    def call(*arguments: Any) -> Result:
        return function(*arguments)

    _CONSTANT.append(call)
    return call


def run_graph[Table](function: Callable[..., Table], identity: object, *arguments: Any) -> Table:
    """`function` compiled whole, and on a GPU replayed as a CUDA graph. The last argument must be a table.

    Arguments with one `identity` must differ only in their tensors' values and in `mark_dynamic` dimensions.
    Nothing else is checked, since that would cost a third as much as fitting a face.
    """
    device = first_column(arguments[-1]).device
    # torch 2.11 replays graphs only on the thread that imported them. A replay overwrites the last one's results.
    replayed = device.type == "cuda" and threading.current_thread() is threading.main_thread()
    with _LOOK_UP:
        graph = _compiled(function, device, identity, _size_guards, replayed)
    results = graph(*arguments)
    return map_columns(Tensor.clone, results) if replayed else results


def check_compiler(device: torch.device) -> None:
    """Raise `OSError` unless kernels can be compiled for this device."""
    _compiler()
    try:
        with torch.inference_mode(), compiling(True):
            _trial(torch.ones(2, dtype=torch.float32, device=device))
    except torch._dynamo.exc.TorchDynamoException as error:
        needs = "a C++ compiler, such as g++" if device.type == "cpu" else "Triton and a C compiler, such as gcc"
        cause = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
        raise OSError(
            f"compiling needs {needs}, and Python's headers; install them, or run without compiling ({cause})"
        ) from error


@compilable
def _trial(values: Tensor) -> Tensor:
    return values + 1


@cache
def _compiler() -> Any:
    """Imported late, because it takes longer than torch itself."""
    import_module("torch._inductor.inductor_prims")
    # It would say for each of the hierarchy's solves that it calls the library, as it should.
    logging.getLogger("torch._inductor.ir").addFilter(lambda record: "c-shim" not in str(record.msg))
    for function in _CONSTANT:
        torch.compiler.assume_constant_result(function)
    return import_module("torch._dynamo")


@cache
def _compiled(
    function: FunctionType, device: torch.device, identity: object, guards: Callable[..., list[bool]], replayed: bool
) -> Callable[..., Any]:
    # torch.compile keeps only a few variants of a code object, so each use gets one of its own.
    copy = FunctionType(function.__code__.replace(), function.__globals__, None, None, function.__closure__)
    options: dict[str, Any] = {**SHARED_OPTIONS, **OPTIONS[device.type], "triton.cudagraphs": replayed}
    compiled = torch.compile(copy, fullgraph=True, dynamic=False, options=options | {"guard_filter_fn": guards})
    ready = False

    def run(*arguments: Any) -> Any:
        nonlocal ready
        # Threads that came together would each compile it.
        with nullcontext() if ready else _FIRST_CALLS:
            result, ready = compiled(*arguments), True
        return result

    return run


def _size_guards(guards: Sequence[Any]) -> list[bool]:
    return [guard.guard_type == "SHAPE_ENV" for guard in guards]


def _tensor_guards(guards: Sequence[Any]) -> list[bool]:
    return [guard.guard_type in ("SHAPE_ENV", "TENSOR_MATCH") for guard in guards]
