"""Sharing a CPU's cores between batches.

The kernels are too small to split well between threads, so each thread takes whole batches instead.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

Job = TypeVar("Job")
Done = TypeVar("Done")
# More threads than this would mostly wait for the GIL, which compiled code holds far less.
MOST_EAGER, MOST_COMPILED = 4, 16


def worker_count(device: torch.device, compiled: bool) -> int:
    """As many as torch may use threads. A card needs one."""
    return min(torch.get_num_threads(), MOST_COMPILED if compiled else MOST_EAGER) if device.type == "cpu" else 1


def map_workers(
    function: Callable[[Job], Done], jobs: Iterable[Job], workers: int, weight: Callable[[Job], int]
) -> Iterator[Done]:
    """As `map`. No job is taken while those in hand weigh more than the number of workers, which bounds memory."""
    if workers == 1:
        yield from map(function, jobs)
        return
    pool, waiting = _pool(workers, torch.get_num_threads()), deque[tuple[Future[Done], int]]()
    try:
        for job in jobs:
            waiting.append((pool.submit(function, job), weight(job)))
            while sum(own for _, own in waiting) > workers:
                yield waiting.popleft()[0].result()
        while waiting:
            yield waiting.popleft()[0].result()
    finally:
        for future, _ in waiting:
            future.cancel()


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
