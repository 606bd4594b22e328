"""Picture files and PIL images, to the upright 8-bit pixels that a viewer shows."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from io import BytesIO
from math import gcd
from os import PathLike, fspath
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile

from ftalign.backend.memory import NO_ROOM, is_out_of_memory
from ftalign.io import dicom
from ftalign.io.atomic import write_whole
from ftalign.io.depth import WHITES, scaled_to_bytes
from ftalign.io.folders import DICOM_START, DICOM_SUFFIXES, may_be_dicom, refuse_pipe, starts_as_dicom
from ftalign.io.unsupported import CAMERA_RAW, unsupported


class Fetched(NamedTuple):
    """A picture file's bytes, not yet decoded."""

    name: str
    content: bytes


type PictureFile = str | PathLike[str] | Fetched

DEEP_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N", "F")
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
# Values of TIFF's tags.
WHITE_IS_ZERO, UNSIGNED, SIGNED = 0, (1,), (2,)
# Where nothing darker than this is drawn on a clear ground, the ground is black instead of white.
LIGHT_INK = 200


class PictureError(ValueError):
    """An input that cannot be used as a picture. The message names the input and the cause."""


def fetch(path: str | PathLike[str]) -> PictureFile:
    """The file's bytes as they are now. A huge or unreadable one stays a path, for the decoder to judge."""
    with suppress(OSError, ValueError):
        if Path(path).is_file() and Path(path).stat().st_size <= MAX_FETCHED:
            return Fetched(fspath(path), Path(path).read_bytes())
    return path


def decode_file(file: PictureFile, mode: str) -> np.ndarray:
    """(H, W) uint8 for the mode "L". For "RGB" it is (H, W, 3), unless the picture is grey."""
    with _decoding(_name(file)):
        try:
            image = _open(file)
        except UnidentifiedImageError:
            return _decode_dicom(file, mode) if _is_dicom(file) else _decode_other_tiff(file, mode)
        with image:
            pixels = _decode_unread(image, file, mode)
            with suppress(Exception):  # Damage beyond the first page does not spoil it.
                # A phone's JPEG holds previews and depth maps, which are not pages.
                if image.format != "MPO" and (pages := getattr(image, "n_frames", 1)) > 1:
                    warnings.warn(f"{_name(file)}: only the first of its {pages} pages or frames is read", stacklevel=1)
            return pixels


def decode_image(image: Image.Image, name: str, mode: str) -> np.ndarray:
    """As `decode_file`, for the frame that a PIL image is on."""
    with _decoding(name):
        if (
            isinstance(image, ImageFile)
            and (source := image.fp)
            and image.tile
            and not (image.tell() or image.decoderconfig)
            and (isinstance(image, JpegImageFile) or _is_deep_colour(image))
        ):
            # Loading would lose what the file's own decoding keeps.
            source.seek(0)
            with _open(file := Fetched(name, source.read())) as again:
                return _decode_unread(again, file, mode)
        return _decode(image, mode)


def decode_reduced(file: PictureFile, level: int) -> tuple[np.ndarray, int]:
    """Grey pixels, and how often, up to `level` times, a JPEG's decoder has halved them, which saves it work."""
    if level:
        with _decoding(_name(file)), suppress(UnidentifiedImageError), _open(file) as image:
            # Only whole pixels, so that the picture lies in the same place after any EXIF turn.
            level = min(level, JPEG_LEVELS, gcd(*image.size, 1 << level).bit_length() - 1)
            if level and isinstance(image, JpegImageFile):
                image.draft("L", (image.width >> level, image.height >> level))
                return _decode(image, "L"), level
    return decode_file(file, "L"), 0


def file_size(path: PictureFile) -> tuple[int, int]:
    """The upright width and height."""
    with _decoding(_name(path)), suppress(UnidentifiedImageError), _open(path) as image:
        # Other formats may be turned by their decoders, or keep their orientation after the pixels.
        if isinstance(image, JpegImageFile):
            return image.size[::-1] if _orientation(image) > 4 else image.size
    height, width = decode_file(path, "L").shape
    return width, height


def file_scale(path: str | PathLike[str]) -> float | None:
    """Millimetres a pixel, which only DICOM states. What is wrong with a file is reported when it is decoded."""
    with suppress(PictureError), _decoding(fspath(path)):
        if may_be_dicom(path) and _is_dicom(path):
            with _source(path) as source:
                return dicom.pixel_spacing(dicom.read_header(source))
    return None


def file_orientation(path: str | PathLike[str]) -> int:
    """EXIF's number, from 1 to 8, for how the stored pixels must be turned."""
    with _decoding(fspath(path)), suppress(UnidentifiedImageError), _open(path) as image:
        return _orientation(image)
    return 1


def write_picture(image: Image.Image, path: Path) -> None:
    """Save in the format that the name's ending stands for."""
    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind not in Image.SAVE:
        raise ValueError(f"{path}: the name must end in a picture format, such as .png or .jpg")
    encoded = BytesIO()
    image.save(encoded, kind, quality=92, compress_level=3)
    write_whole(path, encoded.getvalue())


def as_png(file: PictureFile) -> bytes:
    """A picture's upright 8-bit pixels, in a format that every tool reads."""
    Image.fromarray(decode_file(file, "RGB")).save(encoded := BytesIO(), "PNG", compress_level=3)
    return encoded.getvalue()


def _name(file: PictureFile) -> str:
    return file.name if isinstance(file, Fetched) else fspath(file)


def file_content(file: PictureFile) -> bytes:
    return file.content if isinstance(file, Fetched) else Path(file).read_bytes()


def _source(file: PictureFile) -> BinaryIO:
    return BytesIO(file.content) if isinstance(file, Fetched) else refuse_pipe(file).open("rb")


def _is_dicom(file: PictureFile) -> bool:
    """A file without the mark is taken for DICOM only by its ending, and if nothing else reads it."""
    return _has_dicom_mark(file) or Path(_name(file)).suffix.lower() in DICOM_SUFFIXES


def _has_dicom_mark(file: PictureFile) -> bool:
    if not isinstance(file, Fetched) and not Path(file).is_file():  # A shell's pipe can be read only once.
        return False
    with _source(file) as source:
        return starts_as_dicom(source.read(DICOM_START))


def _open(file: PictureFile) -> ImageFile:
    if may_be_dicom(_name(file)) and _has_dicom_mark(file):  # Its preamble may pose as a TIFF's header.
        raise UnidentifiedImageError
    if _name(file).lower().endswith(CAMERA_RAW):  # Pillow would take many for TIFF, and give their thumbnails.
        raise PictureError(f"{_name(file)}: {unsupported(_name(file))}")
    _register_heif()
    return Image.open(BytesIO(file.content) if isinstance(file, Fetched) else refuse_pipe(file))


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
        cause = unsupported(name) or "not a picture in a known format, or its header is damaged"
        raise PictureError(f"{name}: {cause}") from error
    except dicom.DicomError as error:
        raise PictureError(f"{name}: {error}") from error
    except PictureError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged data.
        cause = getattr(error, "strerror", None) or f"the picture is damaged or cut off ({error})"
        raise PictureError(f"{name}: {NO_ROOM if is_out_of_memory(error) else cause}") from error


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in UPRIGHT else 1


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    # Not ImageOps.exif_transpose, which also rewrites the EXIF block and fails on the odd ones that cameras make.
    return image if orientation == 1 else image.transpose(UPRIGHT[orientation])


def _is_deep_colour(image: ImageFile) -> bool:
    """Pillow keeps only the high byte of 16-bit colour, which leaves a 12-bit picture 16 levels."""
    wide = any(";16" in str(tile.args) for tile in image.tile)
    return wide and image.format in ("PNG", "TIFF") and image.mode not in (*DEEP_MODES, "CMYK")


def _decode_unread(image: ImageFile, file: PictureFile, mode: str) -> np.ndarray:
    image.draft(mode, None)  # A JPEG then skips its colour planes, if grey is wanted.
    return _decode(image, mode, _decode_with_opencv(file_content(file), {}) if _is_deep_colour(image) else None)


def _decode(image: Image.Image, mode: str, colours: Image.Image | None = None) -> np.ndarray:
    """Upright `colours` take the place of the image's own."""
    image.load()
    tags, image = getattr(image, "tag_v2", {}), _upright(image, _orientation(image))
    if image.mode in DEEP_MODES or (image.mode == "L" and tags.get(TiffImagePlugin.SAMPLEFORMAT) == SIGNED):
        image = _from_deep(np.array(image), tags)
    elif image.has_transparency_data:
        image = image.convert("RGBA")
        colours = _on_ground((colours or image).convert(mode), image.getchannel("A"))
    elif image.mode == "LAB":
        image = image.convert("RGB")
    image = colours or image
    return np.array(image if image.mode in (mode, "L") else image.convert(mode))


def _on_ground(image: Image.Image, alpha: Image.Image) -> Image.Image:
    """An alpha that is the same everywhere holds no picture. Some programs leave it at 0."""
    if len(set(alpha.getextrema())) == 1:
        return image
    shown = image.convert("L").histogram(alpha)
    return Image.composite(image, Image.new(image.mode, image.size, "white" if any(shown[:LIGHT_INK]) else 0), alpha)


def _from_deep(values: np.ndarray, tags: Mapping[int, Any]) -> Image.Image:
    """Pillow's own conversion would clip these (H, W) or (H, W, 3) values instead of scaling them."""
    # Pillow holds signed bytes as unsigned, and unsigned words as signed.
    kind = tags.get(TiffImagePlugin.SAMPLEFORMAT, UNSIGNED) if tags else None
    if (values.dtype, kind) == (np.uint8, SIGNED):
        values = values.view(np.int8)
    elif (values.dtype, kind, tags.get(TiffImagePlugin.BITSPERSAMPLE)) == (np.int32, UNSIGNED, (32,)):
        values = values.view(np.uint32)
    deep = torch.from_numpy(np.atleast_3d(values.astype(values.dtype.newbyteorder("="), copy=False)))
    pixels = scaled_to_bytes(deep, (1, *WHITES) if values.dtype.kind == "f" else WHITES).numpy().reshape(values.shape)
    return Image.fromarray(~pixels if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == WHITE_IS_ZERO else pixels)


def _decode_with_opencv(content: bytes, tags: Mapping[int, Any]) -> Image.Image:
    import cv2

    values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if values is None:
        raise ValueError("its pixels cannot be decoded")
    return _from_deep(values if values.ndim == 2 else np.ascontiguousarray(values[..., ::-1]), tags)


def _check_pixel_count(pixels: int) -> None:
    if Image.MAX_IMAGE_PIXELS and pixels > 2 * Image.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError(f"it has {pixels} pixels.")


def _decode_dicom(file: PictureFile, mode: str) -> np.ndarray:
    with _source(file) as source:
        header = dicom.read_header(source)
        _check_pixel_count(header.Rows * header.Columns)
        source.seek(0)
        pixels = dicom.decode(dicom.read_header(source, with_pixels=True))
    return pixels if pixels.ndim == 2 else np.array(Image.fromarray(pixels).convert(mode))


def _decode_other_tiff(file: PictureFile, mode: str) -> np.ndarray:
    """Pillow opens no TIFF of doubles, nor one of signed or float colour."""
    with _source(file) as source:
        if not (header := source.read(16)).startswith(tuple(TiffImagePlugin.PREFIXES)):
            raise UnidentifiedImageError
        page = TiffImagePlugin.ImageFileDirectory_v2(header if header[2] == 43 else header[:8])  # 43 is BigTIFF.
        source.seek(page.next)
        page.load(source)
        tags = dict(page)
    pixels = tags.get(TiffImagePlugin.IMAGEWIDTH, 0) * tags.get(TiffImagePlugin.IMAGELENGTH, 0)
    if not pixels:
        raise UnidentifiedImageError
    _check_pixel_count(pixels)
    if page.next:
        warnings.warn(f"{_name(file)}: only the first of its pages is read", stacklevel=1)
    return np.array(_decode_with_opencv(file_content(file), tags).convert(mode))
