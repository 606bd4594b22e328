"""Choosing a device, and making a process safe and quick to run on."""

import multiprocessing
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import torch

from ftalign.backend.precision import full_precision

_IMPORTED_BY = os.getpid()


def pick_device(device: torch.device | str | None) -> torch.device:
    """The device named, or CUDA if there is a GPU, or else the CPU. Under torchrun each process has its own GPU."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if str(device) == "cuda" and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        device = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    try:
        chosen = torch.device(device)
    except RuntimeError:
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device {device!r} is not available: torch sees {torch.cuda.device_count()} GPUs")
    return chosen


def has_gpu_to_itself(device: torch.device | str | None) -> bool:
    """Whether `pick_device` gives each of torchrun's processes on this machine another GPU."""
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return processes <= (torch.cuda.device_count() if str(device or "cuda") == "cuda" else 1)


def cores_of_rank() -> int:
    """This process's share of the cores if torchrun started it, which sets `OMP_NUM_THREADS` to 1. Otherwise 1."""
    # A rank's own workers inherit its environment.
    if "LOCAL_WORLD_SIZE" not in os.environ or multiprocessing.parent_process() or os.getpid() != _IMPORTED_BY:
        return 1
    return max(1, (os.process_cpu_count() or 1) // int(os.environ["LOCAL_WORLD_SIZE"]))


@cache
def _prepare_process() -> None:
    if multiprocessing.parent_process() is not None:
        torch.set_num_threads(1)  # However a pool starts its workers, each would otherwise take every core.
    # glibc returns freed memory to the system, to fault it in again at several times the cost of the
    # arithmetic, until it has seen one large block freed (M_MMAP_THRESHOLD in mallopt(3)).
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


@contextmanager
def computing(device: torch.device) -> Iterator[None]:
    """Full precision and no autograd, whatever the caller has switched on."""
    if os.getpid() != _IMPORTED_BY and torch.get_num_threads() > 1:
        # OpenMP's threads do not survive a fork, and a child that waits for them hangs.
        torch.set_num_threads(1)
    _prepare_process()
    casting = torch.is_autocast_enabled(device.type)
    with full_precision(), torch.no_grad(), torch.autocast(device.type, enabled=False) if casting else nullcontext():
        yield
