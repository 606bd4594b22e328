"""The files of DeepLabCut, YOLO and LabelMe, visibility flags, and labels that correct others."""

import base64
import csv
import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import ftalign
from ftalign.data.labels.formats import FORMATS

NAN = np.nan
# What every sample below says, in pictures of 100 x 80.
EXPECTED = [[[10, 20], [30.5, 40], [50, 60]], [[11, 21], [NAN, NAN], [51, 61]]]
NAMES = ("tip", "mid", "end")
DLC = """scorer,Ann,Ann,Ann,Ann,Ann,Ann
bodyparts,tip,tip,mid,mid,end,end
coords,x,y,x,y,x,y
labeled-data/one/a.png,10,20,30.5,40,50,60
labeled-data/one/gone.png,,,,,,
labeled-data/one/b.png,11,21,,,51,61
"""
ANIMALS = """scorer,,,Ann,Ann,Ann,Ann,Ann,Ann,Ann,Ann,Ann,Ann,Ann,Ann,Ann,Ann
individuals,,,m1,m1,m1,m1,m1,m1,m2,m2,m2,m2,m2,m2,single,single
bodyparts,,,tip,tip,mid,mid,end,end,tip,tip,mid,mid,end,end,corner,corner
coords,,,x,y,x,y,x,y,x,y,x,y,x,y,x,y
labeled-data,one,a.png,10,20,30.5,40,50,60,11,21,,,51,61,1,2
labeled-data,one,b.png,,,,,,,70,20,80,40,90,60,,
"""
YOLO = ["0 0.3 0.5 0.5 0.6 0.1 0.25 2 0.305 0.5 1 0.5 0.75 2", "0 0.3 0.5 0.5 0.6 0.11 0.2625 2 0 0 0 0.51 0.7625 2"]
SETTINGS = "train: images/train\nval: images/val\nkpt_shape: [3, 3]\nflip_idx: [2, 1, 0]\nnames: {0: thing}\n"
pytestmark = pytest.mark.filterwarnings("ignore:.*(left out|split is read|replaces|only some)")


def put(name, content=None, shade=0):
    """A text file, or a picture."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        Image.new("L", (100, 80), shade).save(name)
    else:
        Path(name).write_bytes(content.encode())
    return name


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def project(text=DLC):
    for name in "ab":
        put(f"project/labeled-data/one/{name}.png")
    return put("project/labeled-data/one/CollectedData_Ann.csv", text)


def yolo_set(text=SETTINGS, place="set/{kind}/{split}", lines=YOLO):
    for split, name, line in (("train", "a", lines[0]), ("train", "b", lines[1]), ("val", "c", lines[0])):
        put(f"{place.format(kind='images', split=split)}/{name}.png")
        put(f"{place.format(kind='labels', split=split)}/{name}.txt", line)
    return text and put("set/dataset.yaml", text)


def shape(label, *points, kind="point", group=None, **more):
    return {"label": label, "points": list(points), "group_id": group, "shape_type": kind, "flags": {}, **more}


def labelme(name, shapes, **more):
    picture = {
        "imagePath": Path(name).with_suffix(".png").name,
        "imageData": None,
        "imageHeight": 80,
        "imageWidth": 100,
    }
    return put(name, json.dumps({"version": "5.2.1", "flags": {}, "shapes": shapes, **picture, **more}))


def points_of(number, **more):
    return [shape(name, xy, **more) for name, xy in zip(NAMES, EXPECTED[number], strict=True) if xy[0] > 0]


def assert_expected(data):
    np.testing.assert_allclose(data.points, EXPECTED, atol=1e-4)
    assert [image.name for image in data.images] == ["a.png", "b.png"]


@pytest.mark.parametrize(
    "text",
    [
        DLC,
        DLC.replace("/", "\\").replace("\n", "\r\n"),
        DLC.replace("/", ",").replace("scorer", "scorer,,").replace("parts", "parts,,").replace("coords", "coords,,"),
        "\ufeff" + DLC.replace(",", ";").replace("30.5", "30,5"),
        DLC.replace("labeled-data", "C:\\Users\\me\\project\\labeled-data"),
        DLC.replace("tip,tip,mid,mid,end,end", "tip,,mid,,end,"),
    ],
)
def test_a_deeplabcut_project_is_read_from_any_of_its_folders(text):
    table = Path(project(text))
    put("project/config.yaml", "scorer: Ann\nskeleton:\n- [tip, end]\n- [tip, other]\n")
    for clutter in ("labeled-data/one/machinelabels.csv", "labeled-data/one/CollectedData_Bob.csv", "videos/one.csv"):
        put(f"project/{clutter}", "not these")
    for path in (table, *table.parents[:3], "project/config.yaml"):
        assert_expected(data := ftalign.read_dataset(path))
        assert (data.layout.names, data.layout.contours, data.visibility) == (NAMES, ((0, 2),), None)


def test_videos_with_equal_frame_names_and_other_orders_of_points_stay_right():
    project()
    put("project/labeled-data/two/a.png")
    text = "scorer,A,A,A,A\nbodyparts,end,end,tip,tip\ncoords,x,y,x,y\nlabeled-data/two/a.png,5,6,1,2"
    put("project/labeled-data/two/CollectedData_Ann.csv", text)
    data = ftalign.read_dataset("project")
    np.testing.assert_array_equal(data.points, [*EXPECTED, [[1, 2], [NAN, NAN], [5, 6]]])
    assert [image.parent.name for image in data.images] == ["one", "one", "two"]


def test_several_animals_are_read_and_written_as_deeplabcut_does(run):
    with pytest.warns(UserWarning, match="belong to no animal are left out: corner"):
        data = ftalign.read_dataset(table := project(ANIMALS))
    np.testing.assert_array_equal(data.points[:2], EXPECTED)
    assert data.ids == ["m1", "m2", "m2"]
    Path(table).rename("project/all.csv")
    assert run("convert", "project/all.csv", "-o", table).status == 0
    assert Path(table).read_text().splitlines() == [line.rsplit(",", 2)[0] for line in ANIMALS.splitlines()]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (SETTINGS, "set/{kind}/{split}"),
        ("path: ../datasets/gone\n" + SETTINGS, "set/{kind}/{split}"),
        ("path: ../elsewhere\n" + SETTINGS, "elsewhere/{kind}/{split}"),
        (SETTINGS.replace("images/", "D:\\old\\set\\images\\"), "set/{kind}/{split}"),
        (SETTINGS.replace("images/train", "images"), "set/{kind}/{split}"),
        (
            SETTINGS.replace("images/train", "../train/images").replace("images/val", "../val/images"),
            "set/{split}/{kind}",
        ),
        (SETTINGS.replace("images/train", "train.txt"), "set/{kind}/{split}"),
        (None, "set/{kind}/{split}"),
    ],
)
def test_a_yolo_sets_splits_stay_apart(text, place):
    yolo_set(text, place)
    put("set/train.txt", "./images/train/a.png\n/old/images/train/b.png\n")
    for path in ("set", *["set/dataset.yaml"] * bool(text)):
        with pytest.warns(UserWarning, match="train split is read, without val"):
            assert_expected(data := ftalign.read_dataset(path))
        assert data.visibility.tolist() == [[2, 1, 2], [2, 0, 2]]
        assert (data.boxes[0].tolist(), data.layout.mirror_pairs) == ([5, 16, 55, 64], ((0, 2),) * bool(text))
        assert [len(ftalign.read_dataset(path, split=split)) for split in ("val", "train,val")] == [1, 3]
    for kind in ("images", "labels"):
        assert [image.name for image in ftalign.read_dataset(place.format(kind=kind, split="val")).images] == ["c.png"]


@pytest.mark.parametrize("missing", ["0 0", "-1 -1"])
def test_yolo_points_without_flags(missing):
    lines = ["0 .3 .5 .5 .6 .1 .25 .305 .5 .5 .75", f"0 .3 .5 .5 .6 .11 .2625 {missing} .51 .7625\r\n\r\n"]
    yolo_set(SETTINGS.replace("3, 3", "3, 2") + "kpt_names: {0: [tip, on, '01']}", lines=lines)
    put("set/labels/train/empty.txt", "")
    assert_expected(data := ftalign.read_dataset("set"))
    assert (data.visibility, data.layout.names) == (None, ("tip", "on", "01"))


def test_val_never_stands_in_for_a_train_split_that_is_gone():
    yolo_set(SETTINGS.replace("images/train", "images/gone"))
    with pytest.raises(ValueError, match="'images/gone' was not found"):
        ftalign.read_dataset("set")
    with pytest.raises(ValueError, match="only a YOLO set"):
        ftalign.read_dataset(project(), split="val")


def test_a_written_yolo_set_is_as_ultralytics_reads_it(run):
    yolo_set(lines=[YOLO[0], YOLO[1].replace("0.51", "1.1")])
    outcome = run("convert", "set", "-o", "out", "--format", "yolo", "--split", "train,val")
    assert outcome.err.endswith("lacks: points outside their pictures\n")
    written = yaml.safe_load(Path("out/dataset.yaml").read_text())
    assert written == yaml.safe_load(SETTINGS) | {"names": {0: "object"}, "kpt_names": {0: ["0", "1", "2"]}}
    assert Path("out/labels/val/c.txt").read_text() == YOLO[0] + "\n"
    assert Path("out/labels/train/b.txt").read_text().endswith(" 2 0 0 0 0 0 0\n")
    assert Path("out/images/val/c.png").read_bytes() == Path("set/images/val/c.png").read_bytes()
    assert "other pictures" in run("convert", "set", "-o", "out", "--format", "yolo", "--overwrite").err
    assert "is an input" in run("convert", "set", "-o", "set/dataset.yaml", "--overwrite", "--split", "train,val").err


def test_eval_measures_on_val_and_align_writes_each_format(run, clean):
    for kind, output in (("dlc", "out.csv"), ("labelme", "drawn"), ("yolo", "set")):
        assert run("align", "photos", "-o", output, "--format", kind).status == 0
        data = ftalign.read_dataset(output)
        np.testing.assert_allclose(data.points, clean.points, atol=0.1)
        assert data.layout.names == clean.layout.names
        assert "--overwrite" in run("align", "photos", "-o", output, "--format", kind).err
    for kind, ending in (("images", "png"), ("labels", "txt")):
        Path(f"set/{kind}/val").mkdir()
        Path(f"set/{kind}/train/a.{ending}").copy(f"set/{kind}/val/b.{ending}")
    put("set/labels/train/a.txt", "would be an error")
    put("set/dataset.yaml", "train: images/train\nval: images/val\nkpt_shape: [68, 3]")
    outcome = run("eval", "set")
    assert (json.loads(outcome.out)["nme"] < 3, "val split" in outcome.err) == (True, True)


@pytest.mark.parametrize("kind", ["dlc", "yolo", "labelme"])
def test_a_picture_without_a_result_gets_no_label(run, kind):
    Path("boxes.csv").write_text("image,x1,y1,x2,y2\nB.JPG,5,5,35,35\n")
    for status, options in enumerate(([], ["--boxes", "boxes.csv", "--min-quality", "1"])):
        output = f"out{status}" + ".csv" * (kind == "dlc")
        assert run("align", "photos/sub", "-o", output, "--format", kind, *options).status == status
        assert not list(Path().glob("out?/labels"))
        with pytest.raises((ValueError, FileNotFoundError), match=r"no label|not found|No such"):
            ftalign.read_dataset(output)


def test_labelme_points_go_by_their_labels():
    for name in "abc":
        put(f"shots/{name}.png")
    labelme("shots/a.json", [shape("thing", [60, 70], [5, 6], kind="rectangle"), *points_of(0)])
    shapes = [
        *points_of(1)[::-1],
        shape("thing", [1, 2], [60, 70], kind="rectangle"),
        shape("x", [1, 1], kind="circle"),
    ]
    labelme("shots/b.json", shapes, imagePath="..\\renamed\\old.png")
    labelme("shots/c.json", [])
    with pytest.warns(UserWarning, match="circle are left out"):
        assert_expected(data := ftalign.read_dataset("shots"))
    assert (data.layout.names, data.visibility) == (NAMES, None)
    assert data.boxes.tolist() == [[5, 6, 60, 70], [1, 2, 60, 70]]


@pytest.mark.parametrize("by", ["group", "rectangle", "polygon", None])
def test_labelme_objects_are_told_apart_or_refused(by):
    put("a.png")
    corners = {"rectangle": [[0, 0], [40, 70]], "polygon": [[0, 0], [40, 0], [40, 70], [0, 70]]}.get(by)
    shapes = [shape("thing", *np.add(corners, (x, 0)).tolist(), kind=by) for x in (0, 50) if corners]
    for name, y in (("tip", 10), ("end", 60)):
        shapes += [shape(name, [x + 20, y], group=x if by == "group" else None) for x in (0, 50)]
    if by is None:
        with pytest.raises(ValueError, match=r"a\.json.*'tip' occurs twice.*group ID"):
            ftalign.read_dataset(labelme("a.json", shapes))
    else:
        points = ftalign.read_dataset(labelme("a.json", shapes)).points
        assert points.tolist() == [[[20, 10], [20, 60]], [[70, 10], [70, 60]]]


def test_a_picture_that_is_only_embedded_serves_everywhere(run, clean):
    embedded = base64.b64encode(content := Path("photos/a.png").read_bytes()).decode()
    shapes = [shape(str(number + 1), point) for number, point in enumerate(clean.points[0].tolist())]
    labelme("only/face.json", shapes, imageData=embedded, imageWidth=512, imageHeight=600)
    outcome = run("eval", "only", "only/face.json")
    assert (json.loads(outcome.out)["nme"] < 3, "replaces 1 objects and adds 0" in outcome.err) == (True, True)
    assert len(run("align", "only/face.json", "--draw", "drawn").records[0]["faces"]) == 1
    assert Image.open("drawn/face.png").size == (512, 600)
    for output, kind, picture in (("l.csv", "csv", "l/face.png"), ("y", "yolo", "y/images/train/face.png")):
        assert run("convert", "only", "-o", output, "--format", kind).status == 0
        assert Path(picture).read_bytes() == content
        np.testing.assert_allclose(ftalign.read_dataset(output).points, clean.points, atol=1e-3)


@pytest.mark.parametrize("name", ["dlc", "yolo", "labelme", "coco", "csv", "csv-long"])
@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 999), label=st.sampled_from(["=1+1", 'a,"b": <&>', "größe", "no"]))
def test_points_names_and_flags_survive_convert(run, name, seed, label):
    random, names = np.random.default_rng(seed), ["z", label, "a", "2", "1"]
    triples = np.dstack([random.uniform(1, 79, (3, 5, 2)).round(3), random.integers(0, 3, (3, 5))])
    triples[:, 1:3, 2], triples[0, 0, 2] = (1, 2), 0
    document = {
        "images": [{"id": n, "file_name": put(image)} for n, image in enumerate(["in/a.png", "in/sub/a.png"])],
        "categories": [{"id": 1, "keypoints": names}],
        "annotations": [{"image_id": n // 2, "category_id": 1, "keypoints": [*triples[n].flat]} for n in range(3)],
    }
    output = f"out{seed}/labels{FORMATS[name].suffix * (not FORMATS[name].in_folder)}"
    outcome = run("convert", put("l.json", json.dumps(document)), "-o", output, "--format", name, "--overwrite")
    data = ftalign.read_dataset(output)
    np.testing.assert_allclose(data.points, np.where(triples[..., 2:], triples[..., :2], NAN), atol=1e-4)
    assert (data.layout.names, data.picture_index().tolist()) == (tuple(names), [0, 0, 1])
    if name == "dlc":
        assert (data.visibility, "lacks: visibility" in outcome.err) == (None, True)
        assert not any(
            cell.startswith("=") for row in csv.reader(Path(output).read_text().splitlines()) for cell in row
        )
    else:
        assert (data.visibility.tolist(), outcome.err) == (triples[..., 2].tolist(), "")


def test_flags_follow_their_points_and_ones_alone_mean_labelled(run):
    yolo_set(SETTINGS + "kpt_names: {0: [tip, mid, end]}")
    data = ftalign.read_dataset("set", layout=ftalign.Layout(["mid", "end", "tip"]))
    assert data.visibility.tolist() == [[1, 2, 2], [0, 2, 2]]
    run("convert", "set", "-o", "some.json", "--points", "1,2")
    assert json.loads(Path("some.json").read_text())["annotations"][0]["keypoints"] == [30.5, 40, 1, 50, 60, 2]
    yolo_set(lines=[line.replace(" 2", " 1") for line in YOLO])
    with pytest.warns(UserWarning, match="no point is flagged 2"):
        assert ftalign.read_dataset("set").visibility is None


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("l.h5", "", "DeepLabCut.*CSV"),
        ("l.slp", "", "SLEAP.*COCO"),
        ("l.XLSX", "", "workbook.*CSV"),
        ("l.nii.gz", "", "NIfTI"),
        ("l.xml", '<?xml version="1.0"?>\n<annotations><version>1.1</version></annotations>', "CVAT.*COCO"),
        ("l.xml", "<annotation><folder>x</folder></annotation>", "Pascal VOC"),
        ("l.json", '[{"annotations": [{"result": [{"from_name": "kp"}]}]}]', "Label Studio"),
        ("l.yaml", "train: .\nnames: [dog]", "needs a kpt_shape"),
        ("l.yaml", "train: [", "not YAML"),
        ("l.csv", "scorer,A,A\nbodyparts,tip,tip\ncoords,x,y\n0,1,2\n", "predictions for a video"),
        ("l.csv", DLC.replace("30.5", "30,5"), "line 4: has more cells"),
        ("l.json", '{"shapes": [{"label": "a", "points": [[1]]}]}', "pairs of numbers"),
        ("l.json", '{"shapes": [{"label": null, "points": [[1, 2]]}]}', "has no label"),
        ("l.csv", DLC.replace("bodyparts", "parts"), "DeepLabCut's header"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_its_kind(name, text, cause):
    put(f"folder/{name}", text)
    for path in (f"folder/{name}", *["folder"] * (not name.endswith("yaml"))):
        with pytest.raises(ValueError, match=f"{name}.*{cause}"):
            ftalign.read_dataset(path)


@pytest.mark.parametrize(("encoding", "length"), [("utf-16", None), ("utf-8", 0), ("utf-8", 90)])
def test_a_damaged_labelme_file_is_not_passed_over(encoding, length):
    text = Path(labelme("a.json", points_of(0))).read_text()
    Path("b.json").write_text(text[:length], encoding)
    Path("settings.json").write_text('{"theme": "dark"}')
    put("a.png")
    with pytest.raises(ValueError, match=r"^b\.json: [^\n]*$"):
        ftalign.read_dataset(".")


def test_a_video_with_only_hdf5_labels_is_not_passed_over():
    project()
    put("project/labeled-data/two/CollectedData_Ann.h5", "")
    with pytest.raises(ValueError, match=r"two.CollectedData_Ann\.h5.*CSV"):
        ftalign.read_dataset("project")


def table(name, *rows, header="image,id,a_x,a_y,b_x,b_y"):
    for row in rows:
        put(Path(name).parent / row.split(",")[0])
    return put(name, "\n".join([header, *rows]))


@pytest.mark.parametrize(
    ("later", "lefts", "counts"),
    [
        (["a.png,,61,10,80,30"], [10, 61, 10], "1 objects and adds 0"),
        (["a.png,,35,50,55,70"], [10, 60, 10, 35], "0 objects and adds 1"),
        (["a.png,m1,35,50,55,70"], [35, 60, 10], "1 objects and adds 0"),
        (["a.png,m1,61,10,80,30"], [10, 61, 10], "1 objects and adds 0"),
        (["b.png,m2,15,10,35,30", "c.png,m1,1,2,3,4"], [10, 60, 10, 15, 1], "0 objects and adds 2"),
        (["./b.png,m1,,,,"], [10, 60, 10], "0 objects and adds 0; 1 with under two"),
    ],
    ids=["by place", "another object", "by ID", "mixed-up IDs", "a neighbour", "no points"],
)
def test_later_files_correct_earlier_ones(later, lefts, counts):
    first = table("first.csv", "a.png,m1,10,10,30,30", "a.png,m2,60,10,80,30", "b.png,m1,10,10,30,30")
    with pytest.warns(UserWarning, match=rf"later\.csv: replaces {counts}"):
        data = ftalign.read_dataset([first, Path(table("later.csv", *later)).resolve()])
    assert (data.points[:, 0, 0].tolist(), data.ids[:3]) == (lefts, ["m1", "m2", "m1"])
    assert len(set(data.groups)) == len({image.name for image in data.images})


def test_a_correction_in_another_format_keeps_the_specimens_scale_and_group():
    first = table("first.csv", "a.png,f,0.5,1,2,9,9", "b.png,m,0.5,1,2,9,9", header="image,sex,scale,a_x,a_y,b_x,b_y")
    later = labelme("fixes/b.json", [shape("b", [90, 70]), shape("a", [80, 60])], imagePath="../b.png")
    data = ftalign.read_dataset([first, later], group="sex")
    assert (data.points[1].tolist(), data.groups, data.scales.tolist()) == ([[80, 60], [90, 70]], ["f", "m"], [0.5] * 2)
    with pytest.raises(ValueError, match=r"other\.csv: has other points"):
        ftalign.read_dataset([first, table("other.csv", "a.png,1,2,3,4", header="image,a_x,a_y,c_x,c_y")])
