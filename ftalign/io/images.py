"""Every kind of picture, to upright 8-bit pixels."""

from collections.abc import Iterable, ValuesView
from io import TextIOBase
from os import PathLike, fspath
from typing import IO, Any, NamedTuple, TypeGuard

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ftalign.backend.chunks import map_chunks, rows_per_chunk
from ftalign.backend.opencv import bands
from ftalign.backend.transfer import share
from ftalign.io.depth import scaled_to_bytes
from ftalign.io.folders import file_stamp
from ftalign.io.picture_files import Fetched, PictureError, decode_file, decode_image, file_size

Picture = str | PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Fetched | np.ndarray | Tensor | Image.Image

Weights = tuple[float, float, float]

# With weights in these steps, sums are exact in float32, so every device gives the same grey.
WEIGHT_STEPS = 2**15
# As OpenCV rounds 0.299, 0.587 and 0.114.
LUMA = (9798 / WEIGHT_STEPS, 19235 / WEIGHT_STEPS, 3735 / WEIGHT_STEPS)
# Resizing or sharpening a picture of floats overshoots its range a little.
FLOAT_OVERSHOOT = 0.25
CHANNELS = (1, 2, 3, 4)


class Reading(NamedTuple):
    """How colour becomes grey. `bgr` says that arrays and tensors are in OpenCV's order.

    `weights` for red, green and blue replace the usual ones. Their sizes sum to 1, and a negative one counts down
    from 255.
    """

    bgr: bool = False
    weights: Weights | None = None


def is_encoded(picture: Any) -> bool:
    """Whether this is a picture file's bytes, or an open file."""
    return isinstance(picture, bytes | bytearray | memoryview) or hasattr(picture, "read")


def take_encoded(picture: Any, name: str) -> Fetched:
    """A copy of the bytes, or all of an open file. That is left where it was if it can be, to serve again."""
    if not hasattr(picture, "read"):
        return Fetched(name, bytes(picture))
    name = own if isinstance(own := getattr(picture, "name", None), str) else name
    if isinstance(picture, TextIOBase):
        raise PictureError(f"{name}: is open as text; open it with the mode 'rb'")
    try:
        if not getattr(picture, "seekable", bool)():
            return Fetched(name, bytes(picture.read()))
        position, _ = picture.tell(), picture.seek(0)
        content, _ = picture.read(), picture.seek(position)
        return Fetched(name, bytes(content))
    except (OSError, ValueError, TypeError) as error:
        raise PictureError(f"{name}: cannot be read as an open file ({error})") from error


def listed(pictures: Iterable[Picture]) -> list[Picture]:
    """Each picture as it is when its turn comes, since a generator may refill one buffer for all."""
    if isinstance(pictures, list | tuple | ValuesView | np.ndarray | Tensor):
        return list(pictures)
    copies: list[Picture] = []
    stamps: dict[object, object] = {}
    previous = None
    for number, picture in enumerate(pictures):
        copy = picture
        if isinstance(picture, str | PathLike):
            if stamps.setdefault(picture, stamp := file_stamp(picture)) != stamp:
                raise PictureError(f"{picture}: was rewritten before it was read; `stream` reads each file in its turn")
        elif is_encoded(picture):
            copy = take_encoded(picture, f"images[{number}]")
        elif isinstance(picture, Image.Image):
            copy = Image.fromarray(decode_image(picture, f"images[{number}]", "RGB"))
        elif isinstance(picture, np.ndarray | Tensor):
            copy = picture.clone() if isinstance(picture, Tensor) else picture.copy()
        # A data set knows the objects of one picture by its identity.
        copies.append(copies[-1] if picture is previous and number and _equal(copy, copies[-1]) else copy)
        previous = picture
    return copies


def _equal(first: Picture, second: Picture) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return torch.equal(first, second)
    if isinstance(first, Fetched) and isinstance(second, Fetched):
        return first.content == second.content
    return np.array_equal(np.asarray(first), np.asarray(second))


def read_grey(picture: Picture, name: str = "image", bgr: bool = False, weights: Weights | None = None) -> Tensor:
    """(H, W) uint8, or (B, H, W) for a batched array or tensor, on the input's device. The options are `Reading`'s."""
    if weights is None and is_plain_array(picture):
        return share(grey_array(picture, Reading(bgr)))
    pixels = _pixels(picture, name, "L" if weights is None else "RGB")
    if pixels.shape[-1] >= 3:
        return _projected(pixels, Reading(bgr and isinstance(picture, np.ndarray | Tensor), weights))
    if weights is not None:
        name = fspath(picture) if isinstance(picture, str | PathLike) else name
        raise PictureError(f"{name}: is grey, but this model was trained on colour and needs it")
    return pixels[..., 0]


def grey_projection(weights: Weights | None) -> tuple[list[float], float]:
    """The rounded weights and the offset, of which grey is `floor(weights . rgb + offset)`."""
    rounded = [round(weight * WEIGHT_STEPS) / WEIGHT_STEPS for weight in weights or LUMA]
    return rounded, 0.5 - 255 * sum(min(weight, 0) for weight in rounded)


def _projected(pixels: Tensor, reading: Reading) -> Tensor:
    """(..., C) uint8 colours to (...) grey values."""
    weights, offset = grey_projection(reading.weights)
    first, second, third = weights[::-1] if reading.bgr else weights

    def project(rows: Tensor) -> Tensor:
        grey = rows[..., 0].float().mul_(first).add_(rows[..., 1], alpha=second).add_(rows[..., 2], alpha=third)
        return grey.add_(offset).short().byte()

    return map_chunks(project, rows_per_chunk(pixels.device, pixels.shape[1:].numel()), pixels)


def is_plain_array(picture: Any) -> TypeGuard[np.ndarray]:
    """Whether this is one grey or colour uint8 picture in NumPy, which needs no more checks."""
    is_bytes = isinstance(picture, np.ndarray) and picture.dtype == np.uint8 and picture.size > 0
    return is_bytes and (picture.ndim == 2 or picture.shape[2:] in ((3,), (4,)))


def grey_array(pixels: np.ndarray, reading: Reading) -> np.ndarray:
    """(H, W) for a plain array, which is itself if it is grey."""
    if pixels.ndim == 2:
        return pixels
    if reading.weights is not None:
        return _projected(share(pixels), reading).numpy()
    grey, bgr = np.empty(pixels.shape[:2], np.uint8), reading.bgr
    if pixels.strides[2] < 0 and pixels.shape[2] == 3:  # OpenCV would copy a `[..., ::-1]`, slowly.
        pixels, bgr = pixels[..., ::-1], not bgr
    for top, bottom in bands(*pixels.shape[:2]):
        cv2.cvtColor(pixels[top:bottom], cv2.COLOR_BGR2GRAY if bgr else cv2.COLOR_RGB2GRAY, grey[top:bottom])
    return grey


def read_colour(picture: Picture, name: str = "image", bgr: bool = False, floats: bool = False) -> Tensor:
    """(H, W, 3) uint8 RGB, or (B, H, W, 3) for a batched array or tensor. `floats` may stay as they are."""
    pixels = _pixels(picture, name, "RGB", floats)
    if pixels.shape[-1] < 3:
        return pixels[..., :1].expand(*pixels.shape[:-1], 3)
    return pixels[..., :3].flip(-1) if bgr and isinstance(picture, np.ndarray | Tensor) else pixels[..., :3]


def read_picture(picture: Picture, bgr: bool = False) -> Tensor:
    """Any picture as the (3, H, W) uint8 RGB tensor that a call takes, upright.

    >>> ftalign.read_picture(portrait).shape
    torch.Size([3, 600, 512])
    """
    return read_colour(picture, bgr=bgr).movedim(-1, -3).contiguous()


def picture_size(picture: Picture, name: str = "image") -> tuple[int, int]:
    """The upright width and height."""
    if isinstance(picture, str | PathLike | Fetched):
        return file_size(picture)
    height, width = read_grey(picture, name).shape[-2:]
    return width, height


def _pixels(picture: Picture, name: str, mode: str, floats: bool = False) -> Tensor:
    """(H, W, C) or (B, H, W, C) uint8. Files and PIL images are decoded to `mode`."""
    if isinstance(picture, str | PathLike | Fetched):
        picture = decode_file(picture, mode)
    elif is_encoded(picture):
        picture = decode_file(take_encoded(picture, name), mode)
    elif isinstance(picture, Image.Image):
        picture = decode_image(picture, name, mode)
    if isinstance(picture, np.ndarray):
        pixels = _from_array(picture, name)
    elif isinstance(picture, Tensor):
        pixels = _from_tensor(picture, name)
    else:
        raise PictureError(
            f"{name}: expected a path, bytes, open file, array, tensor or PIL image, got {type(picture).__name__}"
        )
    if 0 in pixels.shape[-3:]:
        raise PictureError(f"{name}: has no pixels, its shape is {tuple(picture.shape)}")
    return pixels if floats and pixels.is_floating_point() else _to_uint8(pixels.detach(), name)


def _from_array(array: np.ndarray, name: str) -> Tensor:
    if array.ndim not in (2, 3, 4) or (array.ndim > 2 and array.shape[-1] not in CHANNELS):
        raise PictureError(
            f"{name}: an array must be (H, W), (H, W, C) or (B, H, W, C) with 1 to 4 channels, got shape {array.shape}"
        )
    if array.dtype.kind not in "uif":
        raise _wrong_type(name, array.dtype)
    array = array.astype(np.float32 if array.dtype.kind == "f" else array.dtype.newbyteorder("="), copy=False)
    return share(array[..., None] if array.ndim == 2 else array)


def _from_tensor(tensor: Tensor, name: str) -> Tensor:
    if tensor.ndim == 2:
        return tensor[..., None]
    if tensor.ndim in (3, 4) and tensor.shape[-3] in CHANNELS:
        return tensor.movedim(-3, -1)
    advice = ""
    if tensor.ndim in (3, 4) and tensor.shape[-1] in CHANNELS:
        advice = f"; for channels last, use .permute({'2, 0, 1' if tensor.ndim == 3 else '0, 3, 1, 2'})"
    raise PictureError(
        f"{name}: a tensor must be (H, W), (C, H, W) or (B, C, H, W) with 1 to 4 channels, "
        f"got shape {tuple(tensor.shape)}{advice}"
    )


def _wrong_type(name: str, dtype: object) -> PictureError:
    return PictureError(f"{name}: pixels must be uint8, uint16 or floats from 0 to 1, got {dtype}")


def _to_uint8(pixels: Tensor, name: str) -> Tensor:
    if pixels.dtype == torch.uint8:
        return pixels
    if pixels.dtype != torch.uint16 and not pixels.is_floating_point():
        raise _wrong_type(name, str(pixels.dtype).removeprefix("torch."))
    pixels = pixels[..., : 3 if pixels.shape[-1] >= 3 else 1]  # Alpha says nothing of the range.
    if not pixels.numel():
        return pixels.byte()
    if pixels.dtype == torch.uint16:
        return scaled_to_bytes(pixels)
    values = pixels.float()
    low, high = map(float, values.aminmax())
    if not -FLOAT_OVERSHOOT <= low <= high <= 1 + FLOAT_OVERSHOOT:
        raise PictureError(f"{name}: float pixels must be from 0 to 1, got {low:g} to {high:g}")
    return (values * 255).round_().clamp_(0, 255).byte()
