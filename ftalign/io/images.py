"""Every kind of picture, to upright 8-bit pixels."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from math import gcd
from os import PathLike, fspath
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from torch import Tensor

from ftalign.io.atomic import write_whole
from ftalign.kernels.chunks import map_chunks, rows_per_chunk
from ftalign.kernels.pyramid import Grey, Reduced


class Fetched(NamedTuple):
    """A picture file's bytes, not yet decoded."""

    name: str
    content: bytes


Picture = str | PathLike[str] | Fetched | np.ndarray | Tensor | Image.Image

LUMA = (0.299, 0.587, 0.114)
# Sensors write these depths into 16-bit files without scaling them.
BIT_DEPTHS = (8, 10, 12, 14, 16)
# Resizing or sharpening a picture of floats overshoots its range a little.
FLOAT_OVERSHOOT = 0.25
DEEP_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N", "F")
CHANNELS = (1, 2, 3, 4)
JPEG_LEVELS = 3
MAX_FETCHED = 1 << 26
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class PictureError(ValueError):
    """An input that cannot be used as a picture. The message names the input and the cause."""


def fetch(path: str | PathLike[str]) -> Picture:
    """The file's bytes as they are now. A huge or unreadable one stays a path, for the decoder to judge."""
    try:
        return Fetched(fspath(path), Path(path).read_bytes()) if Path(path).stat().st_size <= MAX_FETCHED else path
    except (OSError, ValueError):
        return path


def read_grey(picture: Picture, name: str = "image", bgr: bool = False) -> Tensor:
    """(H, W) uint8, or (B, H, W) for a batched array or tensor, on the input's device."""
    if isinstance(picture, np.ndarray) and picture.dtype == np.uint8 and picture.ndim == 2 and picture.size:
        return _share(picture)  # The checks below would add a twentieth to the cost of a face.
    pixels = _pixels(picture, name, "L")
    if pixels.shape[-1] < 3:
        return pixels[..., 0]
    first, second, third = LUMA[::-1] if bgr else LUMA

    def luma(rows: Tensor) -> Tensor:
        colour = rows.float()
        grey = torch.add(colour[..., 0], colour[..., 1], alpha=second / first).add_(colour[..., 2], alpha=third / first)
        return grey.mul_(first).add_(0.5).short().byte()

    return map_chunks(luma, rows_per_chunk(pixels.device, pixels.shape[1:].numel()), pixels)


def read_reduced(file: str | PathLike[str] | Fetched, level: int) -> Grey:
    """As `read_grey`, but a JPEG is halved up to `level` times by its decoder, which then has less to do."""
    if level:
        with _opened(file) as image:
            # Only whole pixels, so that the picture lies in the same place after any EXIF turn.
            level = min(level, JPEG_LEVELS, gcd(*image.size, 1 << level).bit_length() - 1)
            if level and isinstance(image, JpegImageFile):
                image.draft("L", (image.width >> level, image.height >> level))
                return Reduced(_share(_decode(image, "L")), level)
    return read_grey(file)


def read_colour(picture: Picture, name: str = "image", bgr: bool = False) -> Tensor:
    """(H, W, 3) uint8 RGB, or (B, H, W, 3) for a batched array or tensor."""
    pixels = _pixels(picture, name, "RGB")
    if pixels.shape[-1] < 3:
        return pixels[..., :1].expand(*pixels.shape[:-1], 3)
    return pixels[..., :3].flip(-1) if bgr and isinstance(picture, np.ndarray | Tensor) else pixels[..., :3]


def read_picture(picture: Picture, bgr: bool = False) -> Tensor:
    """Any picture as the (3, H, W) uint8 RGB tensor that a call takes, upright."""
    return read_colour(picture, bgr=bgr).movedim(-1, -3).contiguous()


def picture_size(picture: Picture, name: str = "image") -> tuple[int, int]:
    """The upright width and height."""
    if isinstance(picture, str | PathLike):
        with _opened(picture) as image:
            # Other formats may be turned by their decoders, or keep their orientation after the pixels.
            if image.format == "JPEG":
                return image.size[::-1] if image.getexif().get(ExifTags.Base.Orientation) in range(5, 9) else image.size
    height, width = read_grey(picture, name).shape[-2:]
    return width, height


def _pixels(picture: Picture, name: str, mode: str) -> Tensor:
    """(H, W, C) or (B, H, W, C) uint8. Files and PIL images are decoded to `mode`."""
    if isinstance(picture, str | PathLike | Fetched):
        name, content = picture if isinstance(picture, Fetched) else (fspath(picture), None)
        with _opened(picture) as image:
            image.draft(mode, None)  # A JPEG then skips its colour planes, if grey is wanted.
            deep_colour = image.mode not in DEEP_MODES and any(";16" in str(tile.args) for tile in image.tile)
            picture = _decode(image, mode)
            if deep_colour and image.format in ("PNG", "TIFF"):
                picture = _decode_deep_colour(content or Path(name).read_bytes(), mode)
    elif isinstance(picture, Image.Image):
        with _decoding(name):
            picture = _decode(picture, mode)
    if isinstance(picture, np.ndarray):
        pixels = _from_array(picture, name)
    elif isinstance(picture, Tensor):
        pixels = _from_tensor(picture, name)
    else:
        raise PictureError(f"{name}: expected a path, array, tensor or PIL image, got {type(picture).__name__}")
    if 0 in pixels.shape[-3:]:
        raise PictureError(f"{name}: has no pixels, its shape is {tuple(picture.shape)}")
    return _to_uint8(pixels, name)


@contextmanager
def _opened(file: str | PathLike[str] | Fetched) -> Iterator[ImageFile]:
    name, source = (file.name, BytesIO(file.content)) if isinstance(file, Fetched) else (fspath(file), file)
    _register_heif()
    with _decoding(name), Image.open(source) as image:
        yield image


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise PictureError(f"{name}: too large: {error} PIL.Image.MAX_IMAGE_PIXELS sets the limit.") from error
    except UnidentifiedImageError as error:
        raise PictureError(f"{name}: not a picture in a known format, or its header is damaged") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged data.
        cause = getattr(error, "strerror", None) or f"the picture is damaged or cut off ({error})"
        raise PictureError(f"{name}: {cause}") from error


def _decode(image: Image.Image, mode: str) -> np.ndarray:
    image.load()
    # Not ImageOps.exif_transpose, which also rewrites the EXIF block and fails on the odd ones that cameras make.
    if (turn := UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
        image = image.transpose(turn)
    if image.mode in DEEP_MODES:  # Pillow's conversion would clip these instead of scaling them.
        pixels = np.array(image)
        fits = image.mode == "I" and pixels.min() >= 0 and pixels.max() < 1 << 16
        return pixels.astype(np.uint16) if fits else pixels
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    elif image.mode == "LAB":
        image = image.convert("RGB")
    return np.array(image if image.mode == mode else image.convert(mode))


def _decode_deep_colour(content: bytes, mode: str) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour, which leaves a 12-bit picture 16 levels."""
    import cv2

    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    if pixels is None:
        raise ValueError("its 16-bit colour cannot be decoded")
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY if mode == "L" else cv2.COLOR_BGR2RGB)


def _from_array(array: np.ndarray, name: str) -> Tensor:
    if array.ndim not in (2, 3, 4) or (array.ndim > 2 and array.shape[-1] not in CHANNELS):
        raise PictureError(
            f"{name}: an array must be (H, W), (H, W, C) or (B, H, W, C) with 1 to 4 channels, got shape {array.shape}"
        )
    if array.dtype.kind not in "uif":
        raise _wrong_type(name, array.dtype)
    array = array.astype(np.float32 if array.dtype.kind == "f" else array.dtype.newbyteorder("="), copy=False)
    return _share(array[..., None] if array.ndim == 2 else array)


def _share(array: np.ndarray) -> Tensor:
    """torch shares no memory that is read-only or runs backwards, so that is copied."""
    shareable = array.flags.writeable and array.flags.c_contiguous and min(array.strides) >= 0
    return torch.from_numpy(array if shareable else array.copy())


def _from_tensor(tensor: Tensor, name: str) -> Tensor:
    if tensor.ndim == 2:
        return tensor.detach()[..., None]
    if tensor.ndim in (3, 4) and tensor.shape[-3] in CHANNELS:
        return tensor.detach().movedim(-3, -1)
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
    values = pixels[..., : 3 if pixels.shape[-1] >= 3 else 1].float()  # Alpha says nothing of the range.
    if pixels.dtype == torch.uint16:
        peak = values.amax((-3, -2, -1), keepdim=True)
        white = torch.zeros_like(peak)
        for bits in reversed(BIT_DEPTHS):
            white = white.masked_fill(peak < 1 << bits, (1 << bits) - 1)
        values = values / white
    elif values.numel():
        low, high = (float(bound) for bound in values.aminmax())
        if not -FLOAT_OVERSHOOT <= low <= high <= 1 + FLOAT_OVERSHOOT:
            raise PictureError(f"{name}: float pixels must be from 0 to 1, got {low:g} to {high:g}")
    return (values * 255).round_().clamp_(0, 255).byte()


def write_picture(image: Image.Image, path: Path) -> None:
    """Save in the format that the name's ending stands for."""
    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind not in Image.SAVE:
        raise ValueError(f"{path}: the name must end in a picture format, such as .png or .jpg")
    encoded = BytesIO()
    image.save(encoded, kind, quality=92, compress_level=3)
    write_whole(path, encoded.getvalue())
