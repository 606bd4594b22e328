"""The base of every model."""

from collections.abc import Callable
from typing import Any, Self

from torch import Tensor, nn


class BufferModule(nn.Module):
    """A module written as a dataclass: tensor fields become buffers, and lists of modules children.

    The fields are all there is to a model, so one reader and one writer serve every model file.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        nn.Module.__init__(module)
        return module

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor):
            self.register_buffer(name, value.contiguous())
        else:
            super().__setattr__(name, nn.ModuleList(value) if isinstance(value, list) else value)
        # Otherwise each read goes through `Module.__getattr__`, which costs as much as a small kernel.
        for held in (self._buffers, self._modules):
            if name in held:
                vars(self)[name] = held[name]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        vars(self).update(self._buffers)
        return self
