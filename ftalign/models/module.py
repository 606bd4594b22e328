"""The base of every model."""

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
