"""Work on other threads, with its results in order.

A CPU's kernels are too small to split well between threads, so each thread takes whole batches instead.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import torch

from ftalign.backend.devices import cores_of_rank

# More threads than this would mostly wait for the GIL, which compiled code and decoders hold far less.
MOST_EAGER, MOST_COMPILED, MOST_DECODING = 4, 16, 16


@dataclass(frozen=True)
class Task[Result]:
    """Work that any thread may do, at any time. `weight` is in proportion to the memory that it holds."""

    work: Callable[[], Result]
    weight: int = 1


def ordered_map[Result](
    items: Iterable[Result | Task[Result]], pool: Executor | None, ahead: Callable[[], int]
) -> Iterator[Result]:
    """Each item, or its result if it is a task, in order. Without a pool, this thread does the tasks.

    The next item is taken early only after a task, and while those in hand weigh no more than `ahead()`.
    """
    if pool is None:
        yield from (item.work() if isinstance(item, Task) else item for item in items)
        return
    waiting, in_hand = deque[tuple[Future[Result], int]](), 0

    def down_to(limit: Callable[[], int]) -> Iterator[Result]:
        nonlocal in_hand
        while in_hand > limit():
            future, weight = waiting.popleft()
            in_hand -= weight
            yield future.result()

    try:
        for item in items:
            if isinstance(item, Task):
                waiting.append((pool.submit(item.work), item.weight))
                in_hand += item.weight
                yield from down_to(ahead)
            else:
                yield from down_to(lambda: 0)
                yield item
        yield from down_to(lambda: 0)
    finally:
        for future, _ in waiting:
            future.cancel()


def worker_count(device: torch.device, compiled: bool) -> int:
    """As many as torch may use threads. A GPU needs one."""
    return min(torch.get_num_threads(), MOST_COMPILED if compiled else MOST_EAGER) if device.type == "cpu" else 1


def worker_pool(workers: int) -> Executor | None:
    return _pool(workers, torch.get_num_threads()) if workers > 1 else None


def decoding_pool() -> Executor | None:
    """As many threads as torch may use, so that `torch.set_num_threads(1)` keeps a process on one core.

    Under torchrun it has its share of the cores, or one thread would have to feed a GPU.
    """
    threads = min(max(torch.get_num_threads(), cores_of_rank()), os.process_cpu_count() or 1, MOST_DECODING)
    return _plain_pool(threads) if threads > 1 else None


@cache
def _plain_pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "ftalign-decoding")


@cache
def _pool(workers: int, threads: int) -> ThreadPoolExecutor:
    """Workers that share `threads` of torch's between them."""
    pool, started = ThreadPoolExecutor(workers, "ftalign"), threading.Barrier(workers)

    def start(_: int) -> None:
        torch.get_num_threads()  # A thread's first use of torch would undo the next line.
        torch.set_num_threads(max(threads // workers, 1))
        started.wait()

    list(pool.map(start, range(workers)))
    torch.set_num_threads(threads)  # The workers' setting also became that of all later threads.
    return pool
