"""A module's weights as arguments of compiled code, so that models of one structure share it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# No step reads these fields of its module.
UNREAD = ("provenance", "detector")
# In elements: each buffer starts on a cache line.
ALIGNMENT = 64


class Slot(NamedTuple):
    """Where a buffer lies, in which `shape`, and whether that is its transpose."""

    block: int
    start: int
    shape: torch.Size
    transposed: bool

    def read(self, blocks: Sequence[Tensor]) -> Tensor:
        values = blocks[self.block][self.start : self.start + self.shape.numel()].view(self.shape)
        return values.T if self.transposed else values


class PackedModule:
    """The buffers lie in `blocks`, one for each type, with the terms of each sum of `matrices` side by side.

    One face spends most of its time reading those, so `narrow` keeps in half precision the ones that lose nothing.
    `structure` is equal for modules that differ only in the values of their blocks.
    """

    def __init__(self, module: nn.Module, narrow: bool) -> None:
        self.module, self.slots = module, []
        pieces: dict[torch.dtype, list[Tensor]] = defaultdict(list)
        for owner, name, buffer in _buffers(module):
            matrix = name in getattr(owner, "matrices", ())
            if matrix and narrow and torch.equal(buffer.half().float(), buffer):
                buffer = buffer.half()
            stored = buffer.T if (transposed := matrix and buffer.ndim == 2) else buffer
            start = sum(map(Tensor.numel, block := pieces[stored.dtype]))
            self.slots.append(Slot(list(pieces).index(stored.dtype), start, stored.shape, transposed))
            block.append(F.pad(stored.flatten(), (0, -stored.numel() % ALIGNMENT)))
        self.blocks = tuple(torch.cat(block) for block in pieces.values())
        self.structure = repr((_described(module), list(pieces), self.slots))

    def reading(self, blocks: Sequence[Tensor]) -> nn.Module:
        """A copy of the module whose buffers are views of blocks like its own."""
        unread: dict[int, Any] = {id(getattr(self.module, name, None)): None for name in UNREAD}
        copy = deepcopy(self.module, unread | {id(buffer): buffer for buffer in self.module.buffers()})
        for (owner, name, _), slot in zip(list(_buffers(copy)), self.slots, strict=True):
            vars(owner)[name] = owner._buffers[name] = slot.read(blocks)
        return copy


def _buffers(module: nn.Module) -> Iterator[tuple[nn.Module, str, Tensor]]:
    for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
        yield module, name, buffer
    for name, child in module._modules.items():
        if child is not None and name not in UNREAD:
            yield from _buffers(child)


def _described(value: Any) -> object:
    if isinstance(value, Tensor):
        return value.shape
    if isinstance(value, nn.ModuleList):
        return list(map(_described, value))
    if not is_dataclass(value):
        return value
    names = [field.name for field in fields(value) if field.name not in UNREAD]
    return type(value).__name__, [_described(getattr(value, name)) for name in names]
