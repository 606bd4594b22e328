"""Moving data to a device without waiting for it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """The values on `device`. On the CPU they share the array's memory."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    if tensor.device.type == "cpu" and device.type == "cuda":
        # A copy from ordinary memory would wait for all the work that the card has been given.
        return torch.empty_like(tensor, pin_memory=True).copy_(tensor).to(device, non_blocking=True)
    return tensor.to(device)


def pack(pieces: Sequence[Tensor], out: Tensor) -> None:
    """Write tensors of any shapes, from any devices, one after the other into the flat `out`."""
    flat, devices = [piece.reshape(-1) for piece in pieces], {piece.device for piece in pieces}
    if devices == {out.device}:
        torch.cat(flat, out=out)
    elif devices == {torch.device("cpu")}:
        # One upload, not one a picture.
        out.copy_(torch.cat(flat, out=torch.empty_like(out, device="cpu", pin_memory=True)), non_blocking=True)
    else:
        torch.cat([upload(piece, out.device) for piece in flat], out=out)
