"""`ftalign.paste`."""

from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.chunks import rows_per_chunk
from ftalign.backend.devices import computing
from ftalign.backend.transfer import share, upload
from ftalign.crops.cutting import cut_bytes, read_colours
from ftalign.crops.sampling import Colours, Cuts, Grid, extents, inside_pictures, positions
from ftalign.io.images import Reading, read_colour
from ftalign.pipeline.boxes import check_index
from ftalign.pipeline.pictures import Pictures

# Grey levels by which a crop may differ from its picture's own through rounding alone.
ROUNDING = 1
# In pixels of a crop: how far round a change its pixels are pasted too.
CHANGE_REACH = 3


def paste(
    images: Any, crops: Any, transforms: Any, image_index: Any, *, feather: float = 0.1, bgr: bool = False
) -> list[Tensor]:
    """A (3, H, W) uint8 RGB copy of each picture, on the crops' device, with edited crops put back in their order.

    `crops` (N, 3, height, width) and `transforms` (N, 2, 3) are as `crop` gave them, and `image_index` (N,) is the
    faces'. A crop fades out over the share `feather` of its shorter side. Where it was not edited, the picture keeps
    its own pixels. `bgr` says that the pictures' arrays and tensors are in OpenCV's order.

    >>> faces = aligner(portrait)
    >>> crops, transforms = ftalign.crop(portrait, faces)
    >>> ftalign.paste(portrait, 255 - crops, transforms, faces.image_index)[0].shape
    torch.Size([3, 600, 512])
    """
    pictures, crops = Pictures(images, Reading(bgr), read_colours), share(crops)
    if crops.ndim != 4 or crops.shape[1] not in (1, 3):
        raise ValueError(f"crops must be (N, 3, height, width), as `crop` gives them, got shape {tuple(crops.shape)}")
    if not 0 <= feather <= 0.5:
        raise ValueError(f"feather must be a share of the crop from 0 to 0.5, got {feather}")
    matrices, index = _checked(transforms, len(crops)), check_index(image_index, len(crops), len(pictures), "crops")
    device, grid, pasted = crops.device, Grid(crops.shape[3], crops.shape[2], False), list[Tensor]()
    rows = np.split(index.argsort(stable=True), np.bincount(index, minlength=len(pictures)).cumsum())
    with computing(device):
        stacks = (stack for batch in pictures.batches(device) for stack in cast(list[Colours], batch.stacks))
        for picture, own in zip((picture for stack in stacks for picture in stack), rows, strict=False):
            pixels, sizes = upload(share(picture), device), np.array([picture.shape[1::-1]])
            pasted.append(canvas := pixels.movedim(2, 0).clone(memory_format=torch.contiguous_format))
            for row in own.tolist():
                cuts = Cuts.plan(np.zeros(1, np.int64), matrices[row, None], sizes, grid)
                edited = read_colour(crops[row], f"crops[{row}]").movedim(2, 0)[None].float()
                layers = _layers(edited, cut_bytes([pixels[None]], cuts, grid, device), matrices[row], sizes)
                _blend(canvas, layers, matrices[row], feather)
    return pasted


def _checked(transforms: Any, count: int) -> np.ndarray:
    matrices = np.asarray(transforms.detach().cpu() if isinstance(transforms, Tensor) else transforms, np.float64)
    if matrices.shape != (count, 2, 3):
        raise ValueError(f"transforms must be ({count}, 2, 3), one for each crop, got shape {matrices.shape}")
    if not np.isfinite(matrices).all() or not np.linalg.det(matrices[..., :2]).all():
        raise ValueError("transforms must be finite and must not flatten a crop, as those from `crop` are")
    return matrices


def _layers(edited: Tensor, original: Tensor, transform: np.ndarray, sizes: np.ndarray) -> Tensor:
    """(1, 5, h, w): a crop's colours and where it has changed, both times the last, which is 1 inside the picture.

    So the border that a crop shows beyond its picture does not bleed into it.
    """
    there = (upload(array.astype(np.float32), edited.device) for array in (transform[None], sizes))
    inside = inside_pictures(next(there), next(there), edited.shape[3], edited.shape[2]).float()
    changed = ((edited - original).abs_().amax(1, keepdim=True) > ROUNDING) * inside
    for window, padding in (
        ((1, 2 * CHANGE_REACH + 1), (0, CHANGE_REACH)),
        ((2 * CHANGE_REACH + 1, 1), (CHANGE_REACH, 0)),
    ):
        changed = F.max_pool2d(changed, window, 1, padding)
    return torch.cat([edited, changed, inside], 1).mul_(inside)


def _blend(canvas: Tensor, layers: Tensor, transform: np.ndarray, feather: float) -> None:
    """Draw `_layers` on a (3, H, W) picture."""
    (height, width), bounds = layers.shape[2:], canvas.shape[:0:-1]
    (left, top), (right, bottom) = (
        np.ceil(corner[0]).clip(0, bounds).astype(int).tolist() for corner in extents(transform[None], width, height)
    )
    if (step := np.hypot(*transform[:, 0])) < 1:
        smaller = max(1, round(height * step)), max(1, round(width * step))
        layers = F.interpolate(layers, smaller, mode="bicubic", antialias=True)
    # To where the crop spans -1 to 1.
    to_crop = np.array([[2 / width, 0, 1 / width - 1], [0, 2 / height, 1 / height - 1]])
    to_crop = to_crop @ np.linalg.inv(np.vstack([transform, (0, 0, 1)]))
    fade, rows = max(feather * min(width, height), 1e-3), rows_per_chunk(canvas.device, 2 * (right - left))
    for first in range(top, bottom if right > left else top, rows):
        part = canvas[:, first : min(first + rows, bottom), left:right]
        matrix = (to_crop @ ((1, 0, left), (0, 1, first), (0, 0, 1))).astype(np.float32)
        spots = positions(upload(matrix[None], canvas.device), part.shape[2], part.shape[1])
        samples = F.grid_sample(layers, spots.movedim(1, 3), "bicubic", "border", align_corners=False)[0]
        colours, changed = (samples[:4] / samples[4].clamp_min(1e-3)).split(3)
        x, y = (1 - spots[0].abs()).unbind()
        ramp = (x * (width / 2 / fade)).clamp_(0, 1) * (y * (height / 2 / fade)).clamp_(0, 1)
        part.copy_(
            part.float().lerp_(colours, ramp.square() * (3 - 2 * ramp) * changed.clamp_(0, 1)).add_(0.5).clamp_(0, 255)
        )
