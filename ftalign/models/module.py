"""The base of every model."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, ClassVar, Self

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
        vars(self).pop("derived", None)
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
        vars(self).pop("derived", None)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Copies work out their cached properties anew, from their own buffers."""
        kind = type(self)
        state = super().__getstate__().items()
        return {name: value for name, value in state if not isinstance(getattr(kind, name, None), cached_property)}

    @cached_property
    def derived(self) -> dict[Hashable, Any]:
        """Whatever others have worked out from this module. It is dropped when the module moves or a field is set."""
        return {}
