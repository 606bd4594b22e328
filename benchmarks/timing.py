"""Timing rivals side by side."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median

import torch


@contextmanager
def one_core() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def rates(items: int, *jobs: Callable[[], object], rounds: int = 9) -> list[float]:
    """Each job's median items a second. Jobs take turns, so that a busy moment slows them all."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(1 + rounds):
        for job, times in zip(jobs, seconds, strict=True):
            start = time.perf_counter()
            job()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
    return [items / median(times[1:]) for times in seconds]


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
