"""Keeping products in full float32, where the caller has let torch round them to TF32 or bfloat16.

torch has only settings for the whole process. So the first thread to enter changes them, and the last puts them back.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import NamedTuple

import torch

# cuDNN's convolutions are not here, since ours say that they want no TF32.
SETTINGS = attrgetter("cuda.matmul", "mkldnn.matmul", "mkldnn.conv")(torch.backends)
FULL = {"none", "ieee"}


class Saved(NamedTuple):
    """Each of `SETTINGS`, and the older setting, which torch wants to agree with them."""

    precisions: list[str]
    matmul_precision: str


class _Pin:
    def __init__(self) -> None:
        self.lock, self.holders = threading.Lock(), 0
        self.saved: Saved | None = None


_PIN = _Pin()
if sys.platform != "win32":
    os.register_at_fork(before=_PIN.lock.acquire, after_in_parent=_PIN.lock.release, after_in_child=_PIN.lock.release)


@contextmanager
def full_precision() -> Iterator[None]:
    with _PIN.lock:
        _PIN.saved, _PIN.holders = _pinned() or _PIN.saved, _PIN.holders + 1
    try:
        yield
    finally:
        with _PIN.lock:
            _PIN.holders -= 1
            if not _PIN.holders and _PIN.saved:
                _restore(_PIN.saved)
                _PIN.saved = None


def _pinned() -> Saved | None:
    """What had to be changed, if anything."""
    if FULL.issuperset(precisions := [setting.fp32_precision for setting in SETTINGS]):
        return None
    for setting in SETTINGS:
        setting.fp32_precision = "ieee"
    saved = Saved(precisions, torch.get_float32_matmul_precision())  # Until now, asking could raise.
    torch.set_float32_matmul_precision("highest")
    return saved


def _restore(saved: Saved) -> None:
    torch.set_float32_matmul_precision(saved.matmul_precision)
    for setting, precision in zip(SETTINGS, saved.precisions, strict=True):
        setting.fp32_precision = "none"  # One that followed `torch.backends.fp32_precision` must go on doing so.
        if setting.fp32_precision != precision:
            setting.fp32_precision = precision
