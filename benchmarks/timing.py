"""Timing rivals side by side."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

import cv2
import torch


@contextmanager
def on_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def one_core() -> Iterator[None]:
    """For this thread, and for the threads and processes that it starts. Only Linux can hold those to a core."""
    with on_threads(1), ExitStack() as stack:
        cv2.setNumThreads(1)
        stack.callback(cv2.setNumThreads, -1)
        if sys.platform == "linux":
            stack.callback(os.sched_setaffinity, 0, cores := os.sched_getaffinity(0))
            os.sched_setaffinity(0, {max(cores)})
        yield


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
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
