"""Pictures as people really have them give the clean picture's result."""

import os

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from helpers import assert_same, gap
from PIL import Image, ImageSequence

from ftalign import PictureError
from ftalign.io.images import read_grey
from ftalign.pipeline import pictures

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
    whole, decoded, read = read_grey(path), [], pictures.decode_reduced
    monkeypatch.setattr(pictures, "decode_reduced", lambda *given: decoded.append(read(*given)) or decoded[-1])
    expected = aligner(whole, min_size=640)
    (streamed,) = aligner.stream([path], min_size=640)
    assert_same(streamed.faces, aligner(path, min_size=640))
    # The face is 800 pixels wide.
    assert gap(streamed.faces.points, expected.points) < 4
    assert streamed.faces.image_sizes == (size,)
    assert_same(aligner(path, expected), expected, 0.2)
    assert [reached for _, reached in decoded] == [level, level, 0]


def with_marks(values, mark, rows=1):
    values[:rows, :rows] = mark
    return values


DEEP = {
    "hot pixel": (lambda v: with_marks(v.astype(np.uint16), 65535), {}),
    "saturated marker": (lambda v: with_marks(v.astype(np.uint16) * 8, 65535, 80), {}),
    "offset": (lambda v: v.astype(np.uint16) * 4 + 32768, {}),
    "signed": (lambda v: v.astype(np.int16) * 12 - 1000, {}),
    "signed bytes": (lambda v: (v.astype(np.int16) - 128).astype(np.int8), {}),
    "unsigned words": (lambda v: v.astype(np.uint32) * 16_000_000, {}),
    "float counts": (lambda v: with_marks(v.astype(np.float32) * 16, np.nan, 5), {}),
    "doubles": (lambda v: v * 3.0 - 50, {}),
    "float colour": (lambda v: np.dstack([v] * 3).astype(np.float32) * 16, {"photometric": "rgb"}),
    "12-bit colour": (lambda v: np.dstack([v] * 3).astype(np.uint16) * 16, {"photometric": "rgb"}),
    "white is zero": (lambda v: 65535 - v.astype(np.uint16) * 257, {"photometric": "miniswhite"}),
    "white is zero in bytes": (lambda v: 255 - v, {"photometric": "miniswhite"}),
}


@pytest.mark.parametrize("kind", DEEP)
def test_deep_tiffs_give_the_clean_pixels(portrait, tmp_path, kind):
    change, options = DEEP[kind]
    tifffile.imwrite(path := tmp_path / "a.tif", change(expected := grey(portrait)), **options)
    np.testing.assert_array_equal(read_grey(path)[80:], expected[80:])
    if kind not in ("doubles", "float colour"):  # Pillow does not open those.
        with Image.open(path) as image:
            assert all(torch.equal(read_grey(image), read_grey(path)) for _ in range(2))


def test_a_16_bit_export_keeps_its_tones_and_a_sparse_drawing_its_ink(portrait):
    dim, drawing = grey(portrait) // 2 + 30, np.full((300, 300), 900, np.uint16)
    drawing[5:8, 5:8] = 100
    np.testing.assert_array_equal(read_grey(dim.astype(np.uint16) * 257), dim)
    np.testing.assert_array_equal(read_grey(drawing), (drawing == 900) * 255)


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_in_alpha_is_seen(portrait, tmp_path, ink):
    expected = grey(portrait)
    Image.fromarray(np.dstack([np.full_like(expected, ink), expected if ink else ~expected])).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_grey(tmp_path / "a.png"), expected)
    np.testing.assert_array_equal(read_grey(Image.fromarray(np.dstack([expected, 0 * expected]))), expected)


def test_a_jpeg_and_its_pil_image_give_the_same_pixels(portrait, tmp_path):
    Image.fromarray(portrait).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as image:
        assert torch.equal(read_grey(image), read_grey(tmp_path / "a.jpg"))


def test_an_iterator_may_reuse_its_picture(aligner, portrait, tmp_path):
    frames, buffer = [portrait[::2, ::2, 1] * np.uint8(n) for n in (1, 0, 1, 0)], np.empty((300, 256), np.uint8)

    def refilled(name=None):
        for frame in frames:
            buffer[:] = frame
            if name:
                Image.fromarray(frame).save(name)
            yield name or buffer

    first, *others = map(Image.fromarray, frames)
    first.save(tmp_path / "pages.tif", save_all=True, append_images=others)
    with Image.open(tmp_path / "pages.tif") as pages:
        for source in (refilled(), ImageSequence.Iterator(pages)):
            assert aligner(source).image_index.tolist() == [0, 2]
    with pytest.raises(PictureError, match="rewritten"):
        aligner(refilled(tmp_path / "frame.png"))
