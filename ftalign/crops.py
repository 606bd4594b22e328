"""Aligned colour crops."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ftalign.backend.chunks import rows_per_chunk
from ftalign.backend.devices import computing
from ftalign.backend.transfer import upload
from ftalign.faces import Faces
from ftalign.io.images import Reading
from ftalign.kernels.pyramid import Pyramid, build_pyramid
from ftalign.kernels.warp import level_for, warp
from ftalign.pipeline.pictures import Pictures, colour_planes
from ftalign.shapes import similarity

# Where ArcFace-style recognisers expect the eyes, the tip of the nose and the corners of the mouth.
TEMPLATE = ((38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041))
TEMPLATE_SIZE = 112
# The share of a crop that another layout's mean shape spans.
SHAPE_SPAN = 0.8
MAX_SIZE = 4096


def crop(images: Any, faces: Faces, size: int = 112, margin: float = 0.0, bgr: bool = False) -> tuple[Tensor, Tensor]:
    """(N, 3, size, size) uint8 RGB crops on the faces' device, and the (N, 2, 3) transforms back to the pictures.

    `images` are those that gave `faces`. `margin` adds that share of the view on every side. Outside a picture a
    crop is black. `bgr` says that colour arrays and tensors are in OpenCV's order.

    >>> crops, transforms = ftalign.crop(portrait, aligner(portrait), size=64)
    >>> crops.shape
    torch.Size([1, 3, 64, 64])
    """
    if not isinstance(faces, Faces):
        raise ValueError(
            f"faces must be the Faces that an aligner returns, got {type(faces).__name__}; pass `faces`, not "
            "`faces.points`. For points of your own, pass dataclasses.replace(faces, points=points)"
        )
    check_framing(size, margin)
    pictures, faces = Pictures(images, Reading(bgr), colour_planes), faces.to(faces.boxes.device)
    if len(pictures) != faces.num_images:
        raise ValueError(f"faces come from {faces.num_images} images, but {len(pictures)} were given")
    device = faces.boxes.device
    with computing(device):
        transforms = _transforms(faces, size, margin)
        crops = torch.empty(len(faces), 3, size, size, dtype=torch.uint8, device=device)
        _, spans = _spans(transforms, faces, size)
        for stacks, first in pictures.batches(device) if len(faces) else ():
            regions, origins, last = [], [], first
            for planes in cast(list[Tensor], stacks):
                images_here = slice(last, last := last + len(planes) // 3)
                if set(faces.image_sizes[images_here]) != {(planes.shape[2], planes.shape[1])}:
                    raise ValueError("the images are not of the sizes of those that gave the faces")
                (left, top), (right, bottom) = (
                    spans[images_here, :2].min(0).tolist(),
                    spans[images_here, 2:].max(0).tolist(),
                )
                regions.append(planes[:, top : max(bottom, top + 1), left : max(right, left + 1)])
                origins += [(left, top, *faces.image_sizes[images_here.start])] * (last - images_here.start)
            if len(rows := ((faces.image_index >= first) & (faces.image_index < last)).nonzero()[:, 0]):
                pyramid, places = build_pyramid(regions, device), upload(np.array(origins, np.float32), device)
                for chunk in rows.split(rows_per_chunk(device, 2 * size * size)):
                    index = faces.image_index[chunk] - first
                    crops[chunk] = _cut(pyramid, index, transforms[chunk], places[index], size)
    return crops, transforms


def check_framing(size: int, margin: float) -> None:
    if not isinstance(size, int) or not 1 <= size <= MAX_SIZE:
        raise ValueError(f"size must be a whole number of pixels from 1 to {MAX_SIZE}, got {size!r}")
    if not -0.5 < margin < torch.inf:
        raise ValueError(f"margin must be a share of the crop above -0.5, got {margin}")


def _transforms(faces: Faces, size: int, margin: float) -> Tensor:
    """(N, 2, 3) from a crop's pixels to its picture's."""
    points = faces.points
    if not points.shape[1] or faces.mean_shape is None:
        to_picture = similarity.scaled(similarity.from_boxes(faces.boxes, faces.angles), 1 / SHAPE_SPAN)
    else:
        if faces.layout.five_points:
            points = faces.layout.five_point_means(points)
            template = points.new_tensor(TEMPLATE) / TEMPLATE_SIZE - 0.5
        else:
            corner, opposite = similarity.bounding_boxes(faces.mean_shape).view(2, 2)
            template = (faces.mean_shape - (corner + opposite) / 2) * SHAPE_SPAN / (opposite - corner).max()
        # Fitted in this direction, as the recognisers' training crops were.
        to_picture = similarity.invert(similarity.fit(points, template))
    linear = to_picture[..., :2] * ((1 + 2 * margin) / size)
    return torch.cat([linear, to_picture[..., 2:] - linear.sum(2, keepdim=True) * (size / 2)], 2)


def _spans(transforms: Tensor, faces: Faces, size: int) -> tuple[int, np.ndarray]:
    """The coarsest level that a crop needs, and the (B, 4) part of each picture that its crops need.

    Most of a photo is not in any crop. Parts start on that level's pixels, so that they halve as the whole would.
    """
    matrices, index = transforms.cpu().numpy().astype(np.float64), faces.image_index.cpu().numpy()
    matrices, sides = np.nan_to_num(matrices), np.array(faces.image_sizes, np.int64).reshape(-1, 2)
    level = level_for(1.01 * np.hypot(*matrices[..., 0].T).max(initial=0))
    centres = matrices @ ((size - 1) / 2, (size - 1) / 2, 1)
    # A pyramid has no level of fewer than 16 pixels.
    reach = (np.abs(matrices[..., :2]).sum(2) * size / 2).clip(16 << level) + (2 << level)
    starts, ends = sides - 1, np.zeros_like(sides)
    np.minimum.at(starts, index, np.minimum(centres - reach, sides[index] - (32 << level)).clip(0).astype(np.int64))
    np.maximum.at(ends, index, (centres + reach).clip(32 << level, 2**31).astype(np.int64))
    return level, np.concatenate([starts >> level << level, ends], 1)


def _cut(pyramid: Pyramid, image_index: Tensor, transforms: Tensor, places: Tensor, size: int) -> Tensor:
    """From a pyramid that holds three colours of a part of each picture in a row.

    `places` (N, 4) are the x and y at which each face's part starts, and the width and height of its picture.
    """
    ticks = torch.arange(size, dtype=torch.float32, device=transforms.device)
    centred = similarity.moved_to(transforms, ticks.new_full((len(transforms), 3, 2), (size - 1) / 2))
    centred[..., 2] -= places[:, None, :2]
    planes = (3 * image_index[:, None] + torch.arange(3, device=ticks.device)).flatten()
    pixels = warp(pyramid, planes, centred.flatten(0, 1), size, size).add_(0.5).short().byte().unflatten(0, (-1, 3))
    across, down, corner = transforms[..., None].unbind(2)
    spots = (across * ticks)[:, :, None] + (down * ticks + corner + 0.5)[..., None]
    inside = (spots >= 0) & (spots <= places[:, 2:, None, None])
    return pixels.contiguous().mul_(inside[:, :1] & inside[:, 1:])
