"""`ftalign.crop`."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, Literal, cast, get_args

import numpy as np
import torch
from torch import Tensor

from ftalign.backend.chunks import rows_per_chunk
from ftalign.backend.devices import computing
from ftalign.backend.transfer import upload
from ftalign.crops.framing import Framing
from ftalign.crops.sampling import Colours, Cuts, Grid, cut_floats, cut_on_device, cut_on_host, extents, inside_pictures
from ftalign.faces import Faces
from ftalign.io.images import Reading, is_plain_array, read_colour
from ftalign.pipeline.pictures import Pictures

Border = Literal["black", "replicate", "reflect"]


def crop(
    images: Any,
    faces: Faces,
    size: int | tuple[int, int] = 112,
    margin: float = 0.0,
    bgr: bool = False,
    *,
    template: Any = None,
    border: Border = "black",
    dtype: torch.dtype = torch.uint8,
) -> tuple[Tensor, Tensor]:
    """(N, 3, height, width) RGB crops on the faces' device, and the (N, 2, 3) transforms back to the pictures.

    `images` are those that gave `faces`. `size` is a side, or a width and a height. `template` is None for the
    layout's own, "ffhq", or (5, 2) points in the crop. `margin` adds that share of the view on every side. `border`
    says what lies outside a picture. `bgr` says that colour arrays and tensors are in OpenCV's order.
    A float `dtype` gives values from 0 to 1, and passes gradients to pictures that are float tensors.

    >>> crops, transforms = ftalign.crop(portrait, aligner(portrait), size=64)
    >>> crops.shape
    torch.Size([1, 3, 64, 64])
    """
    if not isinstance(faces, Faces):
        raise ValueError(
            f"faces must be the Faces that an aligner returns, got {type(faces).__name__}; pass `faces`, not "
            "`faces.points`. For points of your own, pass dataclasses.replace(faces, points=points)"
        )
    framing, faces = Framing.of(size, margin, template), faces.to(faces.boxes.device)
    if border not in get_args(Border):
        raise ValueError(f"border must be 'black', 'replicate' or 'reflect', got {border!r}")
    if not isinstance(dtype, torch.dtype) or not (dtype == torch.uint8 or dtype.is_floating_point):
        raise ValueError(f"dtype must be torch.uint8 or a float type of torch's, got {dtype!r}")
    pictures = Pictures(images, Reading(bgr), partial(read_colours, floats=dtype.is_floating_point))
    if len(pictures) != faces.num_images:
        raise ValueError(f"faces come from {faces.num_images} images, but {len(pictures)} were given")
    device, grid = faces.boxes.device, Grid(framing.width, framing.height, border == "reflect")
    with_gradients = torch.is_grad_enabled()
    with computing(device), torch.set_grad_enabled(with_gradients):
        transforms = framing.transforms(faces)
        if not len(faces):
            return torch.empty(0, 3, grid.height, grid.width, dtype=dtype, device=device), transforms
        index, matrices = faces.image_index.cpu().numpy(), transforms.cpu().numpy().astype(np.float64)
        if not (finite := np.isfinite(matrices).all((1, 2))).all():
            raise ValueError(f"face {finite.argmin()} cannot be cropped, since its points hold NaN or infinity")
        sizes, order = np.array(faces.image_sizes)[index], index.argsort(stable=True)
        cuts = Cuts.plan(index, matrices, sizes, grid).take(order)
        pieces = list(_pieces(pictures, faces.image_sizes, cuts, grid, dtype, device))
        crops = pieces[0] if len(pieces) == 1 else torch.cat(pieces)
        crops = crops[upload(order.argsort(), device)] if (np.diff(index) < 0).any() else crops
        return _blackened(crops, matrices, sizes) if border == "black" else crops, transforms


def read_colours(picture: Any, name: str, reading: Reading, floats: bool = False) -> Colours:
    """(B, H, W, 3) RGB, as a view where that can be. With `floats`, pictures of floats stay as they are."""
    if is_plain_array(picture) and picture.ndim == 3:
        return picture[None, ..., 2::-1] if reading.bgr else picture[None, ..., :3]
    pixels = read_colour(picture, name, reading.bgr, floats)
    return pixels if pixels.ndim == 4 else pixels[None]


def cut_bytes(stacks: Sequence[Colours], cuts: Cuts, grid: Grid, device: torch.device) -> Tensor:
    return cut_on_host(stacks, cuts, grid) if device.type == "cpu" else cut_on_device(stacks, cuts, grid, device)


def _pieces(
    pictures: Pictures,
    sizes: Sequence[tuple[int, int]],
    cuts: Cuts,
    grid: Grid,
    dtype: torch.dtype,
    device: torch.device,
) -> Iterator[Tensor]:
    """The crops of one run of pictures after another."""
    for batch in pictures.batches(device):
        first = batch.first
        # Pictures of bytes are cut together, and each stack of floats on its own.
        for floats, run in groupby(cast(list[Colours], batch.stacks), _is_float):
            for stacks in ([stack] for stack in run) if floats else [list(run)]:
                found = [(stack.shape[2], stack.shape[1]) for stack in stacks for _ in range(len(stack))]
                if found != list(sizes[first : first + len(found)]) or (
                    len(found) > len(stacks) and not pictures.stacked
                ):
                    raise ValueError("the images are not of the sizes of those that gave the faces")
                some, first = cuts.within(first, len(found)), first + len(found)
                if not len(some.levels):
                    continue
                if floats:
                    stack = upload(stacks[0], device)
                    yield cut_floats(stack.to(torch.promote_types(stack.dtype, torch.float32)), some, grid).to(dtype)
                else:
                    crops = cut_bytes(stacks, some, grid, device)
                    yield crops.to(dtype).div_(255) if dtype.is_floating_point else crops


def _is_float(stack: Colours) -> bool:
    return isinstance(stack, Tensor) and stack.is_floating_point()


def _blackened(crops: Tensor, transforms: np.ndarray, sizes: np.ndarray) -> Tensor:
    """The same crops, with nothing beyond the edges of their pictures."""
    height, width = crops.shape[2:]
    least, most = extents(transforms, width, height)
    crossing, step = (
        np.flatnonzero(((least < 0) | (most > sizes - 1)).any(1)),
        rows_per_chunk(crops.device, width * height),
    )
    for start in range(0, len(crossing), step):
        rows = crossing[start : start + step]
        index, matrices, sides = (
            upload(a, crops.device) for a in (rows, transforms[rows].astype(np.float32), sizes[rows])
        )
        crops.index_copy_(0, index, crops.index_select(0, index).mul_(inside_pictures(matrices, sides, width, height)))
    return crops
