"""Choosing a device, and making a process safe and quick to run on."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from tqdm import tqdm

_IMPORTED_BY = os.getpid()


def pick_device(device: torch.device | str | None) -> torch.device:
    """The device named, or CUDA if there is a card, or else the CPU. Under torchrun each process has its own card."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda" and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        device = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    try:
        chosen = torch.device(device)
    except RuntimeError:
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device {device!r} is not available: torch sees {torch.cuda.device_count()} CUDA cards")
    return chosen


@cache
def _keep_freed_memory() -> None:
    # glibc returns freed memory to the system, to fault it in again at several times the cost of the
    # arithmetic, until it has seen one large block freed (M_MMAP_THRESHOLD in mallopt(3)).
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


@contextmanager
def computing(device: torch.device) -> Iterator[None]:
    """Full precision and no autograd, whatever the caller has switched on."""
    if os.getpid() != _IMPORTED_BY and torch.get_num_threads() > 1:
        # OpenMP's threads do not survive a fork, and a child that waits for them hangs.
        torch.set_num_threads(1)
    _keep_freed_memory()
    casting = torch.is_autocast_enabled(device.type)
    with torch.no_grad(), torch.autocast(device.type, enabled=False) if casting else nullcontext():
        yield


def progress_bar(hidden: bool = False, **options: Any) -> tqdm:
    """A bar that shows in a terminal or a notebook, and not in a log file."""
    return tqdm(disable=hidden or (False if "ipykernel" in sys.modules else None), **options)
