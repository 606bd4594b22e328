"""Moving data to a device without waiting for it."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from typing import cast

import numpy as np
import torch
from torch import Tensor


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """The values on `device`. On the CPU they share the array's memory."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    if tensor.device == device:
        return tensor
    if tensor.device.type == "cpu" and device.type == "cuda" and not tensor.requires_grad:
        # A copy from ordinary memory would wait for all the work that the GPU has been given.
        return torch.empty_like(tensor, pin_memory=True).copy_(tensor).to(device, non_blocking=True)
    return tensor.to(device)


class StreamCache[Result]:
    """An LRU cache for a function whose last argument is a device, and which returns tensors on it.

    Each CUDA stream has entries of its own. Another's might not be written yet, or be reused while this one reads.
    """

    def __init__(self, function: Callable[..., Result], size: int) -> None:
        self._kept = lru_cache(size)(lambda stream, *arguments: function(*arguments))
        self.cache_clear = self._kept.cache_clear

    def __call__(self, *arguments: Hashable) -> Result:
        device = cast(torch.device, arguments[-1])
        on_stream = device.type == "cuda" and torch.cuda.is_initialized()
        return self._kept(torch.cuda.current_stream(device) if on_stream else None, *arguments)


def share(array: np.ndarray | Tensor) -> Tensor:
    """As a tensor. torch shares no memory that is read-only or runs backwards, so that is copied."""
    if isinstance(array, Tensor):
        return array
    return torch.from_numpy(array if array.flags.writeable and min(array.strides) >= 0 else array.copy())


def pack(pieces: Sequence[Tensor | np.ndarray], out: Tensor) -> None:
    """Write tensors of any shapes, from any devices, one after the other into the flat `out`."""
    flat = [share(piece).reshape(-1) for piece in pieces]
    devices = {piece.device for piece in flat}
    if devices == {out.device}:
        torch.cat(flat, out=out)
    elif devices == {torch.device("cpu")}:
        # One upload, not one a picture.
        out.copy_(torch.cat(flat, out=torch.empty_like(out, device="cpu", pin_memory=True)), non_blocking=True)
    else:
        torch.cat([upload(piece, out.device) for piece in flat], out=out)


def upload_aside(pieces: list[Tensor], user: torch.cuda.Stream) -> list[Tensor]:
    """Host tensors of one type on the GPU of the stream that will use them, without holding that stream up.

    This waits for the copy, so it is for a helper thread. Tensors are left as they are if any is on a GPU.
    """
    if any(piece.device.type != "cpu" for piece in pieces):
        return pieces
    sizes, stream = [piece.numel() for piece in pieces], _side_stream(user.device)
    with torch.cuda.stream(stream):
        pack(pieces, flat := torch.empty(sum(sizes), dtype=pieces[0].dtype, device=user.device))
    stream.synchronize()
    flat.record_stream(user)  # Otherwise its memory could be reused while `user` still reads it.
    return [part.view(piece.shape) for part, piece in zip(flat.split(sizes), pieces, strict=True)]


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Always the same, since torch keeps freed memory apart for each stream."""
    return torch.cuda.Stream(device)
