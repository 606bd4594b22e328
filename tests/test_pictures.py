"""Pictures as people really have them give the clean picture's result."""

import os

import cv2
import numpy as np
import pillow_heif
import pytest
import torch
from helpers import assert_same, gap
from PIL import Image

from ftalign import PictureError, batching
from ftalign.io.images import read_grey

# How a camera stores the upright picture for each EXIF orientation.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def grey(rgb):
    return np.array(Image.fromarray(rgb).convert("L"))


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("cmyk.jpg", "CMYK"),
        ("grey.JPEG", "L"),
        ("palette.png", "P"),
        ("palette.gif", "P"),
        ("alpha.png", "RGBA"),
        ("grey alpha.png", "LA"),
        ("顔 ü.webp", "RGB"),
        ("a.TIFF", "RGB"),
        ("lab.tif", "LAB"),
        ("a.bmp", "RGB"),
        ("a.heic", "RGB"),
        (os.fsdecode(b"latin\xe9.png"), "RGB"),
    ],
    ids=ascii,
)
def test_file_formats(aligner, portrait, clean, tmp_path, name, mode):
    pillow_heif.register_heif_opener()
    image = Image.fromarray(portrait)
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / name, quality=95)
    assert gap(aligner(tmp_path / name).points, clean.points) < 1.2


@pytest.mark.parametrize(
    ("suffix", "orientation"),
    [*(("jpg", n) for n in STORED), ("png", 6), ("tif", 6), ("webp", 6), ("heic", 6)],
)
def test_exif_orientation(aligner, portrait, clean, tmp_path, suffix, orientation):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"turned.{suffix}"
    Image.fromarray(portrait).transpose(STORED[orientation]).save(path, exif=exif.tobytes(), quality=95)
    with Image.open(path) as opened:
        faces = aligner([path, opened])
    assert faces.image_sizes == ((512, 600),) * 2
    assert gap(faces.points, clean.points.repeat(2, 0)) < 1.2


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_deep_files(aligner, portrait, clean, tmp_path, suffix, white):
    Image.fromarray((grey(portrait) * (white / 255)).round().astype(np.uint16)).save(tmp_path / f"a.{suffix}")
    assert gap(aligner(tmp_path / f"a.{suffix}").points, clean.points) < 0.05


def test_twelve_bits_in_a_sixteen_bit_colour_file(aligner, portrait, clean, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), (portrait[..., ::-1] * (4095 / 255)).round().astype(np.uint16))
    assert gap(aligner(tmp_path / "a.png").points, clean.points) < 0.2


ARRAYS = {
    "grey": grey,
    "one channel": lambda rgb: grey(rgb)[..., None],
    "alpha": lambda rgb: np.dstack([rgb, np.full_like(rgb[..., 0], 255)]),
    "flipped view": lambda rgb: rgb[::-1, ::-1].copy()[::-1, ::-1],
    "sliced view": lambda rgb: grey(rgb).repeat(2, 1)[:, ::2],
    "fortran order": np.asfortranarray,
    "float64": lambda rgb: rgb / 255,
    "float16": lambda rgb: (rgb / 255).astype(np.float16),
    "uint16": lambda rgb: rgb.astype(np.uint16) * 257,
    "big-endian": lambda rgb: (rgb.astype(np.uint16) * 257).astype(">u2"),
    "batch": lambda rgb: rgb[None],
    "pil": Image.fromarray,
    "tensor": lambda rgb: torch.tensor(rgb).permute(2, 0, 1),
    "tensor with grad": lambda rgb: (torch.tensor(rgb).permute(2, 0, 1)[None] / 255).requires_grad_(),
    "transposed tensor": lambda rgb: torch.tensor(grey(rgb).T.copy()).T,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ARRAYS)
def test_arrays_and_tensors(aligner, portrait, clean, kind):
    assert gap(aligner(ARRAYS[kind](portrait)).points, clean.points) < 0.05


def test_bgr_applies_to_arrays_but_not_to_files(aligner, portrait, clean, tmp_path):
    Image.fromarray(portrait).save(tmp_path / "a.png")
    faces = aligner([portrait[..., ::-1], tmp_path / "a.png"], bgr=True)
    assert gap(faces.points, clean.points.repeat(2, 0)) < 0.05


def test_inputs_are_left_as_they_were(aligner, portrait):
    floats = torch.tensor(portrait).permute(2, 0, 1) / 255
    before = floats.clone()
    aligner([floats, floats[0]])
    assert torch.equal(floats, before)


@pytest.mark.parametrize(
    ("picture", "cause"),
    [
        (np.zeros((3, 50, 60), np.uint8), r"\(H, W, C\).*\(3, 50, 60\)"),
        (np.zeros(50, np.uint8), r"\(H, W, C\)"),
        (np.zeros((0, 5), np.uint8), "no pixels"),
        (np.zeros((2, 9, 9, 3), np.uint8), "batch of 2"),
        (torch.zeros(50, 60, 3), r"permute\(2, 0, 1\)"),
        (np.zeros((9, 9), np.int64), "uint8, uint16 or floats.*int64"),
        (np.zeros((9, 9), bool), "uint8, uint16 or floats.*bool"),
        (np.full((9, 9), 200.0), "from 0 to 1, got 200"),
        (np.full((9, 9), -1.0), "from 0 to 1, got -1"),
        (np.full((9, 9), np.nan), "from 0 to 1, got nan"),
        (None, "got NoneType"),
    ],
)
def test_bad_arrays_are_named_with_their_cause(aligner, portrait, picture, cause):
    with pytest.raises(PictureError, match=rf"images\[1\].*{cause}"):
        aligner([portrait, picture])


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "bmp", "heic"])
def test_a_cut_off_file_is_an_error(aligner, portrait, tmp_path, suffix):
    pillow_heif.register_heif_opener()
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(portrait).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(PictureError, match=rf"cut\.{suffix}.*damaged"):
        aligner(path)


def test_other_bad_files_are_named_with_their_cause(aligner, tmp_path):
    (tmp_path / "text.jpg").write_text("hello")
    for name, cause in (("text.jpg", "not a picture"), ("gone.jpg", "No such file"), ("", "Is a directory")):
        with pytest.raises(PictureError, match=f"{tmp_path / name}: {cause}"):
            aligner(tmp_path / name)


def test_the_library_keeps_pillows_limit_and_says_how_to_raise_it(aligner, portrait, tmp_path, monkeypatch):
    Image.fromarray(portrait).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(PictureError, match=r"a\.png: too large.*MAX_IMAGE_PIXELS"):
        aligner(tmp_path / "a.png")


@pytest.mark.parametrize(("size", "level"), [((2048, 2400), 2), ((2050, 2400), 1), ((2047, 2400), 0)])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_jpeg_with_large_faces_is_decoded_reduced(aligner, portrait, tmp_path, monkeypatch, size, level, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(portrait).resize(size).rotate({1: 0, 3: 180, 6: 90}[orientation], expand=True)
    stored.save(path := tmp_path / "large.jpg", quality=92, exif=exif)
    whole, decoded, read = read_grey(path), [], batching.read_reduced
    monkeypatch.setattr(batching, "read_reduced", lambda *given: decoded.append(read(*given)) or decoded[-1])
    expected = aligner(whole, min_size=500)
    (streamed,) = aligner.stream([path], min_size=500)
    assert_same(streamed.faces, aligner(path, min_size=500))
    # The face is 800 pixels wide.
    assert gap(streamed.faces.points, expected.points) < 4
    assert streamed.faces.image_sizes == (size,)
    assert_same(aligner(path, expected), expected, 0.2)
    assert [getattr(picture, "level", 0) for picture in decoded] == [level, level, 0]
