"""Choosing a device, and making a process safe and quick to run on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

_IMPORTED_BY = os.getpid()


def pick_device(device: torch.device | str | None) -> torch.device:
    """The device named, or CUDA if there is a card, or else the CPU."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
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
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield
