"""The base of every model."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import is_dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn


class BufferModule(nn.Module):
    """A module written as a dataclass: tensor fields become buffers, and lists of modules children.

    The fields are all there is to a model, so one reader and one writer serve every model file.
    """

    matrices: ClassVar[tuple[str, ...]] = ()
    """The fields that are only read by `product`: as its right matrix, or as its left batch of matrices."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        nn.Module.__init__(module)
        return module

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor):
            self._buffers[name] = value.contiguous()
        else:
            super().__setattr__(name, nn.ModuleList(value) if isinstance(value, list) else value)
        # Otherwise each read goes through `Module.__getattr__`, which costs as much as a small kernel.
        for held in (self._buffers, self._modules):
            if name in held:
                vars(self)[name] = held[name]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        vars(self).update(self._buffers)
        for derived in ("structure", "_arranged"):
            vars(self).pop(derived, None)
        return self

    @cached_property
    def structure(self) -> str:
        """Equal for modules that differ only in the values of their buffers, and so can share compiled code."""
        return repr([(name, type(module).__name__, _settings(module)) for name, module in self.named_modules()])

    def arranged(self, narrow: bool) -> Self:
        """A copy for compiled code, in whose `matrices` the terms of each sum lie side by side.

        One face spends most of its time reading them, so `narrow` keeps in half precision those that lose nothing.
        """
        copies = vars(self).setdefault("_arranged", {})
        if narrow not in copies:
            copy = deepcopy(self, {id(copies): {}} | {id(buffer): buffer for buffer in self.buffers()})
            vars(copy).pop("structure", None)
            for module in copy.modules():
                for name in getattr(module, "matrices", ()):
                    if (matrix := getattr(module, name)) is not None:
                        vars(module)[name] = module._buffers[name] = _arrange(matrix, narrow)
            copies[narrow] = copy
        return copies[narrow]


def _settings(module: nn.Module) -> list[object]:
    values = (
        value
        for name, value in vars(module).items()
        if not name.startswith("_") and name not in ("provenance", "resolutions")
    )
    return [_described(value) for value in values if not isinstance(value, nn.Module)]


def _described(value: object) -> object:
    if isinstance(value, Tensor):
        return value.shape, value.dtype
    return vars(value) if is_dataclass(value) else value  # A layout's own repr is only a summary.


def _arrange(matrix: Tensor, narrow: bool) -> Tensor:
    matrix = matrix.half() if narrow and torch.equal(matrix.half().float(), matrix) else matrix
    return matrix.T.contiguous().T if matrix.ndim == 2 else matrix
