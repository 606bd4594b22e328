"""Primitives, which an export may spell in another way."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

type Spellings = Mapping[Callable[..., Any], Callable[..., Any]]

_SPELLINGS: ContextVar[Spellings | None] = ContextVar("spellings", default=None)


def primitive[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Lets `respelled` stand in for a function. Its `__wrapped__` is always the usual spelling."""

    @wraps(function)
    def spelled(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        spellings = _SPELLINGS.get()
        return (function if spellings is None else spellings.get(spelled, function))(*args, **kwargs)

    return spelled


@contextmanager
def respelled(spellings: Spellings) -> Iterator[None]:
    """Run these in the place of their primitives, in this thread alone."""
    token = _SPELLINGS.set(spellings)
    try:
        yield
    finally:
        _SPELLINGS.reset(token)
