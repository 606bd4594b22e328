"""Decoding pictures in threads, ahead of the code that uses them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import torch

Done = TypeVar("Done")
MAX_THREADS = 16


class Later(NamedTuple):
    """Work that any thread may do, at any time."""

    work: Callable[[], object]


def read_ahead(items: Iterable[Done | Later], ahead: Callable[[], int]) -> Iterator[Done]:
    """Each item or its work's result, in order. Up to `ahead()` items are taken early, but only after `Later` ones.

    It uses as many threads as torch may, so `torch.set_num_threads(1)` keeps a process on one core.
    """
    threads = min(torch.get_num_threads(), MAX_THREADS)
    if threads == 1:
        yield from (item.work() if isinstance(item, Later) else item for item in items)  # type: ignore[misc]
        return
    waiting: deque[Future] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            if isinstance(item, Later):
                waiting.append(pool.submit(item.work))
            while len(waiting) > (ahead() if isinstance(item, Later) else 0):
                yield waiting.popleft().result()
            if not isinstance(item, Later):
                yield item
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
