"""Filling a pyramid's buffer. Each pixel of a level is the mean of four of the one before, rounded half up."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.opencv import bands
from ftalign.backend.transfer import pack, upload
from ftalign.kernels.pyramid_plan import RUN, Plan


def fill_on_host(stacks: Sequence[Tensor | np.ndarray], plan: Plan) -> Tensor:
    """A picture at a time, while it is in the cache."""
    pixels = np.empty(plan.size, np.uint8)  # NumPy asks for huge pages, which are several times quicker to fault in.
    arrays = (stack.cpu().numpy() if isinstance(stack, Tensor) else stack for stack in stacks)
    pictures = (picture for array in arrays for picture in (array if array.ndim == 3 else (array,)))
    for picture, blocks in zip(pictures, plan.blocks.transpose(1, 0, 2).tolist(), strict=True):
        while not blocks[-1][1]:
            blocks.pop()
        for halvings, (offset, stride, width, height) in enumerate(blocks):
            place = np.ndarray((height, width), np.uint8, pixels, offset, (stride, 1)) if stride else None
            if halvings:
                picture = halved(picture, place)
            elif place is not None:
                place[:], picture = picture, place
    return torch.from_numpy(pixels)


def halved(picture: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """(H, W, ...) uint8 to (H // 2, W // 2, ...)."""
    height, width = picture.shape[0] // 2, picture.shape[1] // 2
    out = np.empty((height, width, *picture.shape[2:]), np.uint8) if out is None else out
    for top, bottom in bands(height, width):
        source = picture[2 * top : 2 * bottom, : 2 * width]
        cv2.resize(source, (width, bottom - top), out[top:bottom], interpolation=cv2.INTER_AREA)
    return out


def fill_on_device(stacks: Sequence[Tensor | np.ndarray], plan: Plan, device: torch.device) -> Tensor:
    """A level of all pictures at a time."""
    pixels, blocks = torch.empty(plan.size, dtype=torch.uint8, device=device), plan.blocks
    offset, stride, _, height = blocks[0, -1].tolist()
    pack(stacks, pixels[: offset + stride * height])
    if (blocks[..., 1:] == blocks[:, :1, 1:]).all():
        levels = [
            pixels.as_strided((blocks.shape[1], height, width), (stride * height, stride, 1), offset)
            for offset, stride, width, height in blocks[:, 0].tolist()
        ]
        for source, out in pairwise(levels):
            out.copy_(_means(source))
    elif len(blocks) > 1:
        lengths = (blocks[1:, :, 1] * blocks[1:, :, 3]).sum(1)
        sources = _source_runs(blocks, device).split((2 * lengths // RUN).tolist())
        for starts, offset, length in zip(sources, blocks[1:, 0, 0].tolist(), lengths.tolist(), strict=True):
            runs = pixels.unfold(0, 2 * RUN, 1).index_select(0, starts)
            pixels[offset : offset + length] = _means(runs[None]).view(-1)
    return pixels


def _means(planes: Tensor) -> Tensor:
    """Of (B, H, W) uint8, with a half added. Half precision holds them exactly."""
    return F.avg_pool2d(planes.half(), 2).add_(0.5)


def _source_runs(blocks: np.ndarray, device: torch.device) -> Tensor:
    """(2R,): where the upper and the lower source of each run of the halved levels begin."""
    stored = blocks[1:, :, 1] > 0
    (offsets, strides, _, _), (_, own_strides, _, heights) = blocks[:-1][stored].T, blocks[1:][stored].T
    counts = heights * (across := own_strides // RUN)
    table = upload(np.array([counts.cumsum() - counts, across, offsets, strides], np.int32), device)
    runs = torch.arange(int(counts.sum()), dtype=torch.int32, device=device)
    first, runs_a_row, offset, stride = table.index_select(1, torch.searchsorted(table[0], runs, right=True) - 1)
    number = runs - first
    upper = offset.addcmul(number // runs_a_row, stride, value=2).add_(number % runs_a_row, alpha=2 * RUN)
    return torch.stack([upper, upper + stride], 1).view(-1)
