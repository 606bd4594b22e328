import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import ftalign
from ftalign.data.labels.formats import FORMATS
from ftalign.data.labels.reading import read_labels, to_pixels
from ftalign.data.labels.specimens import Labels, Specimen
from ftalign.data.labels.writing import WRITABLE, render_labels
from ftalign.io.atomic import write_whole

NAN = np.nan
# What every sample below says, in pictures of 100 x 80.
EXPECTED = [[[10, 20], [30.5, 40], [50, 60]], [[11, 21], [NAN, NAN], [51, 61]]]
TPS = "LM=3\n10 60\n30.5 40\n50 20\nIMAGE=a.png\nID=7\nSCALE=0.5\nLM=3\n11 59\n-1 -1\n51 19\nIMAGE=sub/b.png\nID=8\n"
WIDE = "image,x1,y1,x2,y2,x3,y3\na.png,10,20,30.5,40,50,60\nsub/b.png,11,21,,,51,61\n"
LONG = "file,landmark,x,y\na.png,1,10,20\nb.png,10,51,61\na.png,10,50,60\na.png,2,30.5,40\nb.png,1,11,21\n"
XML = """<?xml version='1.0' encoding='ISO-8859-1'?><dataset><images>
<image file='a.png'><box top='1' left='2' width='60' height='70'>
<part name='10' x='50' y='60'/><part name='0' x='10' y='20'/><part name='2' x='30.5' y='40'/></box>
<box top='1' left='2' width='6' height='7' ignore='1'><part name='0' x='1' y='1'/></box></image>
<image file='sub/b.png'><box top='1' left='2' width='60' height='70'>
<part name='00' x='11' y='21'/><part name='10' x='51' y='61'/></box></image></images></dataset>"""
COCO = {
    "images": [{"id": 5, "file_name": "b.png"}, {"id": 4, "file_name": "a.png"}],
    "categories": [
        {"id": 0},
        {"id": 1, "keypoints": ["tip", "mid", "end"]},
        {"id": 2, "keypoints": ["end", "mid", "tip"]},
    ],
    "annotations": [
        {"image_id": 4, "category_id": 1, "keypoints": [10, 20, 2, 30.5, 40, 1, 50, 60, 2]},
        {"image_id": 5, "category_id": 2, "keypoints": [51, 61, 2, 33, 44, 0, 11, 21, 2]},
        {"image_id": 5, "category_id": 1, "keypoints": [0] * 9, "iscrowd": 1},
    ],
}
CURVES = "CURVES=1\nPOINTS=2\n1 2\n3 4\nIMAGE"
pytestmark = pytest.mark.filterwarnings("ignore:.*(left out|not where their labels|in one place)")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("a.png", "sub/b.png"):
        Image.new("L", (100, 80)).save(tmp_path / name)
    return tmp_path


def read(folder, name, text, **options):
    (folder / name).write_bytes(text.encode())
    return ftalign.read_dataset(folder / name, **options)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.tps", TPS),
        ("L.TPS", "\ufeffMy wings\n\n" + TPS.lower().replace("\n", "\r\n\r\n").replace("=", " = ")),
        ("l.tps", TPS.replace("30.5", "30,5").replace("0.5\n", "0,5\n").replace("-1 -1", "NA NA")),
        ("l.tps", TPS.replace("IMAGE", CURVES).replace("ID=7", "ID=7\nCOMMENT=LM=9, torn")),
        ("l.tps", TPS.replace("a.png", "C:\\Users\\me\\A.PNG").replace("sub/", "/gone/sub/")),
        ("l.csv", WIDE),
        ("l.csv", "\ufeffWings 2024\n,,\n" + WIDE.replace("x", "X").replace("\n", "\r\n") + ",,,,\r\n"),
        ("l.csv", WIDE.replace(",", ";").replace("30.5", "30,5")),
        ("l.csv", "id,sex,x10,y10,x1,x2,y1,y2\na,f,50,60,10,30.5,20,40\nb,m,51,61,11,NA,21,NA\n"),
        ("l.csv", "file,tip_x,tip_y,mid_x,mid_y,end_x,end_y\na.png,10,20,30.5,40,50,60\nb.png,11,21,-1,-1,51,61\n"),
        ("l.csv", LONG),
        ("l.tsv", LONG.replace(",", "\t")),
        ("l.xml", XML),
        ("l.json", "\ufeff" + json.dumps(COCO)),
    ],
)
def test_files_as_people_save_them(folder, name, text):
    data = read(folder, name, text)
    np.testing.assert_array_equal(data.points, EXPECTED)
    assert [image.name for image in data.images] == ["a.png", "b.png"]


def test_tps_keeps_ids_and_scales_and_adds_curves_on_request(folder):
    with pytest.warns(UserWarning, match="--curves"):
        data = read(folder, "l.tps", TPS.replace("IMAGE", CURVES))
    np.testing.assert_array_equal(data.scales, [0.5, NAN])
    assert data.ids == ["7", "8"]
    assert ftalign.read_dataset(folder / "l.tps", curves=True).points[0, 3:].tolist() == [[1, 78], [3, 76]]


def test_y_up_groups_and_layouts(folder):
    text = "image,Sex,b_x,b_y,a_x,a_y\na.png,f,1,2,3,4\nb.png,m,5,6,7,8\n"
    data = read(folder, "l.csv", text, y_up=True, group="sex", layout=ftalign.Layout("ab"))
    assert (data.points[0].tolist(), data.groups) == ([[3, 76], [1, 78]], ["f", "m"])
    assert read(folder, "l.csv", text, group=r"\.(p)").groups == ["p", "p"]
    with pytest.raises(ValueError, match=r"no column \(there are: sex\)"):
        read(folder, "l.csv", text, group="species")


def test_every_problem_is_listed_with_its_line(folder):
    text = TPS + "LM=2\n1 1\n2 2\nIMAGE=a.png\n" + TPS.replace("a.png", "gone.png").replace("51 19", "51 900")
    with pytest.raises(ValueError, match="line 18") as caught:
        read(folder, "l.tps", text)
    for cause in ("line 14: has 2 points", "line 18: the picture 'gone.png'", "line 25: 1 of its points lie far"):
        assert f"l.tps, {cause}" in str(caught.value)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("l.tps", TPS.replace("50 20\n", ""), "line 1: 'LM=3' is not followed by that many"),
        ("l.tps", TPS.replace("50 20\n", "50 20\n1 1\n"), "line 5: expected KEY=value"),
        ("l.tps", TPS.replace("LM=", "LM3="), "3D"),
        ("l.csv", WIDE.replace("30.5", "30,5"), "line 2: has more cells"),
        ("l.csv", WIDE.replace("51", "5l"), "line 3: expected a number"),
        ("l.csv", WIDE.replace("y3", "z3"), "'3' needs exactly one x column and one y"),
        ("l.csv", WIDE.split("\n", 1)[1], "a header"),
        ("l.csv", LONG + "a.png,1,5,5\n", "line 7: a second point '1'"),
        ("l.xml", XML[:-20], "line 6: not well-formed"),
        ("l.xml", '<!DOCTYPE d [<!ENTITY e "a.png">]><dataset><image file="&e;"/></dataset>', "entit"),
        ("l.json", json.dumps(COCO).replace("10, 20, 2, ", ""), "annotation 1: has 6 numbers"),
        ("l.json", "[]", "COCO"),
        ("l.txt", WIDE, "must end in"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(folder, name, text, cause):
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read(folder, name, text)


def test_a_name_that_two_pictures_have_is_not_guessed(folder):
    (folder / "other").mkdir()
    Image.new("L", (9, 9)).save(folder / "other" / "b.png")
    with pytest.raises(ValueError, match=r"'b\.png' could be"):
        read(folder, "l.csv", LONG)
    assert len(read(folder, "l.tps", TPS.replace("sub/", "D:\\old\\sub\\"))) == 2


@pytest.mark.parametrize(("left", "right"), [("sub", "other"), ("C:/sub", "C:/other")])
def test_a_missing_picture_is_not_replaced_by_its_namesake(folder, left, right):
    (folder / "other").mkdir()
    with pytest.raises(ValueError, match=r"line 3: .*other/b\.png"):
        read(folder, "l.csv", WIDE.replace("sub/b.png", f"{right}/b.png").replace("a.png", f"{left}/b.png"))


@pytest.mark.parametrize("name", [name for name in WRITABLE if FORMATS[name].write])
@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 999), identity=st.sampled_from(["7", "=1+1", 'a,"b" <&>', "'-x", "größe"]))
def test_every_format_reads_back_what_it_wrote(folder, name, seed, identity):
    points = np.random.default_rng(seed).uniform(0, 80, (3, 13, 2)).round(3)
    points[1, [0, 12]] = NAN
    images, kind = [str(folder / image) for image in ("a.png", "a.png", "sub/b.png")], FORMATS[name]
    labels = Labels([Specimen("", images[n], points[n], f"{identity}{n}", 0.0125) for n in range(3)])
    target = folder / "out" / f"labels{kind.suffix}"
    for path, content in render_labels(labels, target, kind).items():
        write_whole(path, content)
    again = read_labels(target, folder if name == "pts" else None)
    to_pixels(again)
    again.raise_problems()
    np.testing.assert_allclose([specimen.points for specimen in again.specimens], points, atol=1e-5)
    assert [str(Path(specimen.image).resolve()) for specimen in again.specimens] == images
    if "IDs" in kind.holds:
        assert [(specimen.id, specimen.scale) for specimen in again.specimens] == [
            (f"{identity}{n}", 0.0125) for n in range(3)
        ]
    if kind.suffix == ".csv":
        assert ",=" not in target.read_text()


def test_convert_says_what_is_lost_and_writes_what_dlib_can_read(run, folder):
    (folder / "l.tps").write_text(TPS.replace("ID=7", "ID=7\nCOMMENT=torn"))
    assert "lacks: IDs, scales, the column 'comment'" in run("convert", "l.tps", "-o", "shapes", "--format", "pts").err
    assert Path("shapes/a.pts").read_text().splitlines()[3] == "11 21"
    assert run("convert", "l.tps", "l.xml").status == 0
    assert [part.get("x") for part in ElementTree.parse("l.xml").iter("part")] == ["10", "30", "50", "11", "51"]
    assert run("convert", "l.tps", "-o", "up.csv", "--y-up") == (0, "", "")
    assert Path("up.csv").read_text().splitlines()[1] == "a.png,7,0.5,torn,10,60,30.5,40,50,20"
    assert "--overwrite" in run("convert", "l.tps", "-o", "up.csv").err
    assert "is an input" in run("convert", "l.tps", "-o", "l.tps", "--overwrite").err


@pytest.mark.parametrize("orientation", range(1, 9))
def test_dlib_xml_counts_in_the_stored_picture(run, orientation):
    exif, stored = Image.Exif(), np.zeros((40, 60), np.uint8)
    exif[0x0112], stored[7:10, 11:14] = orientation, 255
    Image.fromarray(stored).save("R&D ü.jpg", exif=exif, quality=100)
    box = (
        "<box top='2' left='3' width='30' height='20'><part name='0' x='12' y='8'/><part name='1' x='20' y='9'/></box>"
    )
    text = f"<?xml version='1.0' encoding='ISO-8859-1'?><dataset><images><image file='R&D ü.jpg'>{box}</image>"
    data = read(Path(), "l.xml", text + "</images></dataset>")
    spot = np.argwhere(np.array(ImageOps.exif_transpose(Image.open("R&D ü.jpg"))) > 128).mean(0)
    assert data.points[0, 0].tolist() == spot[::-1].tolist()
    assert [run("convert", *names).status for names in (("l.xml", "l.csv"), ("l.csv", "back.xml"))] == [0, 0]
    back = ElementTree.parse("back.xml")
    assert [back.find(".//part").get(key) for key in "xy"] == ["12", "8"]
    assert [back.find(".//box").get(key) for key in ("top", "left", "width", "height")] == ["2", "3", "30", "20"]


def test_pictures_are_relocated_only_by_one_rule(folder):
    names, text = "cde", "image,x1,y1,x2,y2\n"
    for home in (folder, folder / "sub"):
        for name in names[: 2 if home == folder else 3]:
            Image.new("L", (100, 80)).save(home / f"{name}.png")
    with pytest.raises(ValueError, match=r"line 4: the picture 'e\.png' was not found where the others are"):
        read(folder, "l.csv", text + "".join(f"{name}.png,1,2,30,40\n" for name in names))
    with pytest.warns(UserWarning, match="3 pictures are not where their labels say"):
        data = read(folder, "l.csv", text + "".join(f"D:/old/sub/{name}.png,1,2,30,40\n" for name in names))
    assert {image.parent.name for image in data.images} == {"sub"}


def test_a_numbered_pts_file_belongs_to_a_picture_only_as_its_next_object(folder):
    for name in ("a", "a_2", "a_017"):
        (folder / f"{name}.pts").write_text("{\n1 2\n30 40\n}")
    with pytest.raises(ValueError, match=r"^\S+a_017\.pts: there is no picture[^\n]*$"):
        ftalign.read_dataset(folder)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("x1,y1,x2,y2", "5,6,70,75"),
        ("bbox_x,bbox_y,bbox_w,bbox_h", "5,6,65,69"),
        ("x_min,y_min,x_max,y_max", "5,6,70,75"),
    ],
)
@pytest.mark.parametrize("points", ["x_tip,y_tip,x_end,y_end", "tip_x,tip_y,end_x,end_y"])
def test_box_columns_are_a_box(folder, header, cells, points):
    data = read(folder, "l.csv", f"image,{header},{points}\na.png,{cells},10,20,30,40\n")
    assert (data.boxes.tolist(), data.points.tolist()) == ([[5, 6, 70, 75]], [[[10, 20], [30, 40]]])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.tps", TPS + "LM=3\n0 0\n0 0\n0 0\nID=a.png\n"),
        ("l.csv", WIDE + "Total,21,41,30.5,40,101,121\n"),
        ("l.csv", LONG + "Summe,24,152.5,202\n"),
    ],
)
def test_placeholders_and_totals_are_not_data(folder, name, text):
    with pytest.warns(UserWarning, match="left out"):
        np.testing.assert_array_equal(read(folder, name, text).points, EXPECTED)


def test_a_stated_size_must_be_the_pictures(folder):
    images = [image | {"width": 50, "height": 40} for image in COCO["images"]]
    with pytest.raises(ValueError, match=r"50 x 40 pixels, but \S+ has 100 x 80"):
        read(folder, "l.json", json.dumps(COCO | {"images": images}))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("l.csv", WIDE), ("l.tps", TPS)])
def test_a_file_that_is_not_utf8_is_told_so(folder, name, text, encoding):
    (folder / "a.png").rename(folder / "ä.png")
    (folder / name).write_text(text.replace("a.png", "ä.png"), encoding)
    with pytest.raises(ValueError, match="not UTF-8"):
        read_labels(folder / name, find=False).raise_problems()


def test_curves_stay_curves(run, folder):
    (folder / "l.tps").write_text(TPS.replace("IMAGE", CURVES))
    assert ftalign.read_dataset("l.tps", curves=True).select_points([0, 4, 3]).layout.curves == ((2, 1),)
    run("convert", "l.tps", "-o", "again.tps", "--curves")
    assert Path("again.tps").read_text() == TPS.replace("IMAGE", CURVES)
    model = ftalign.load(device="cpu")
    model.model.layout = replace(model.layout, curves=[range(60, 68)])
    model.save("curved")
    run("align", "photos/a.png", "--model", "curved", "-o", "out.tps")
    assert re.findall(r"[A-Z]+=\d+", Path("out.tps").read_text()) == ["LM=60", "CURVES=1", "POINTS=8"]
