import csv
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import gap
from PIL import Image

import ftalign
from ftalign.io.picture_files import file_scale

pydicom = pytest.importorskip("pydicom")
RAMP = np.tile(np.arange(256), (8, 1))


def write(path, values, kind="MONOCHROME2", bits=12, syntax=None, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.set_pixel_data(values, kind, bits)
    file.update(tags)
    if syntax:
        file.compress(syntax)
    file.save_as(path, enforce_file_format=True)
    return path


def shown(path):
    return ftalign.read_picture(path)[0].numpy()


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (RAMP.astype(np.uint8), {"bits": 8}),
        ((255 - RAMP).astype(np.uint8), {"bits": 8, "kind": "MONOCHROME1"}),
        ((900 + 4 * RAMP).astype(np.uint16), {}),
        ((900 + 4 * RAMP).astype(np.uint16), {"syntax": pydicom.uid.RLELossless}),
        ((4000 - 9 * RAMP).astype(np.uint16), {"kind": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}),
        ((4 * RAMP - 1000).astype(np.int16), {"bits": 16}),
        ((2000 - 4 * RAMP).astype(np.uint16), {"RescaleSlope": -0.5, "RescaleIntercept": -1024}),
        (np.dstack([RAMP, RAMP * 0, RAMP * 0]).astype(np.uint8), {"bits": 8, "kind": "RGB"}),
    ],
)
def test_tones_are_what_a_viewer_shows(tmp_path, values, options):
    path = write(tmp_path / "scan", values, **options)
    np.testing.assert_array_equal(shown(path), RAMP)
    np.testing.assert_array_equal(shown(path.read_bytes()), RAMP)


def test_padding_takes_no_tones(tmp_path):
    values = np.vstack([4 * RAMP, RAMP * 0 - 2000]).astype(np.int16)
    pixels = shown(write(tmp_path / "ct.dcm", values, bits=16, PixelPaddingValue=-2000))
    np.testing.assert_array_equal(pixels, np.vstack([RAMP, RAMP * 0]))


def test_files_of_other_programs():
    def sample(name):
        return pydicom.data.get_testdata_file(name, download=False)

    for name in ("implicit", "bigendian", "RLE", "jp2klossless"):
        np.testing.assert_array_equal(shown(sample(f"MR_small_{name}.dcm")), shown(sample("MR_small.dcm")))
    # This one's preamble is a TIFF header, which would give the values without their rescale and spacing.
    assert (shown(sample("CT_small.dcm")).shape, file_scale(sample("CT_small.dcm"))) == ((128, 128), 0.661468)
    for name, cause in (
        ("rtdose", "multi-frame.*15 frames"),
        ("rtplan", "no picture.*RT Plan"),
        ("MR_truncated", "cut"),
    ):
        with pytest.raises(ftalign.PictureError, match=rf"{name}\.dcm: .*{cause}"):
            shown(sample(f"{name}.dcm"))
    if not pydicom.pixels.get_decoder(pydicom.uid.JPEGLSLossless).is_available:
        with pytest.raises(ftalign.PictureError, match=r"compressed as JPEG-LS.*pip install"):
            shown(sample("MR_small_jpeg_ls_lossless.dcm"))


def test_spacing_is_the_scale_where_labels_give_none(tmp_path):
    spacings = [
        {"PixelSpacing": [0.1, 0.1], "ImagerPixelSpacing": [0.125, 0.125]},
        {"ImagerPixelSpacing": [0.125, 0.125]},
        {"PixelSpacing": [0.1, 0.2], "ImagerPixelSpacing": [0.125, 0.125]},
        {},
    ]
    for number, tags in enumerate(spacings):
        write(tmp_path / f"1.2.{number}", RAMP.astype(np.uint16), **tags)
    rows = "".join(f"1.2.{number},,1,2,30,4\n" for number in range(4))
    (tmp_path / "l.csv").write_text(f"image,scale,x1,y1,x2,y2\n{rows}1.2.0,3,1,2,30,4")
    with pytest.warns(UserWarning, match=r"unequal pixel spacing \(0.2 x 0.1 mm\)"):
        np.testing.assert_allclose(ftalign.read_dataset(tmp_path / "l.csv").scales, [0.1, 0.125, np.nan, np.nan, 3])


def test_align_finds_them_in_folders_and_writes_their_scale(run, clean):
    Path("scans").mkdir()
    Path("scans/README").write_text("no picture")
    grey = np.asarray(Image.open("photos/a.png").convert("L")).astype(np.uint16)
    write("scans/1.2.840.7", 4095 - 16 * grey, "MONOCHROME1", PixelSpacing=[0.25, 0.25])
    ((face,),) = (record["faces"] for record in run("align", "scans").records)
    assert (gap([face["points"]], clean.points) < 0.5, face["scale"]) == (True, 0.25)
    for output in ("out.csv", "out.tps", "out.json"):
        assert run("align", "scans", "-o", output).status == 0
    assert next(csv.DictReader(Path("out.csv").read_text().splitlines()))["scale"] == "0.25"
    assert "ID=1.2.840.7\nSCALE=0.25" in Path("out.tps").read_text()
    assert '"units_per_pixel": 0.25' in Path("out.json").read_text()


def test_without_the_extra_the_message_names_it(tmp_path, monkeypatch):
    path = write(tmp_path / "a.dcm", RAMP.astype(np.uint16))
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(ftalign.PictureError, match=r"a\.dcm: .*ftalign\[dicom\]"):
        shown(path)


def test_a_raw_file_does_not_pass_as_its_thumbnail(tmp_path):
    Image.new("L", (16, 12)).save(tmp_path / "a.NEF", "TIFF")
    (tmp_path / "b.nii").write_bytes(bytes(400))
    for name, cause in (("a.NEF", "camera raw.*JPEG"), ("b.nii", "NIfTI.*slice")):
        with pytest.raises(ftalign.PictureError, match=cause):
            shown(tmp_path / name)
