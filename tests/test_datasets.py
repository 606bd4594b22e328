import numpy as np
import pytest
import torch
from helpers import polygons, pts_text, write_pts_folder

import ftalign
from ftalign.data.box_table import read_box_table
from ftalign.data.labels import pts

PTS = "version: 1\nn_points: 2\n{\n1 2\n3.5 4e1\n}\n"
TABLE = "image,x1,y1,x2,y2\nsub/a.jpg,1.5,2,30,40\n"


@pytest.mark.parametrize(
    "text",
    [
        PTS,
        "\ufeff" + PTS.replace("\n", "\r\n"),
        PTS.replace(" ", "\t ").upper().strip(),
        PTS.replace("\n", "\n\n"),
    ],
)
def test_pts_is_one_based_however_it_was_saved(tmp_path, text):
    (tmp_path / "a.pts").write_bytes(text.encode())
    assert pts.read(tmp_path / "a.pts").specimens[0].points.tolist() == [[0, 1], [2.5, 39]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PTS[:-3], "cut off"),
        (PTS.replace("1 2", "1"), "line 4"),
        (PTS.replace("1 2\n", ""), "says 2"),
        (PTS * 2, "more than one"),
    ],
)
def test_a_bad_pts_file_is_named_with_its_cause(tmp_path, text, cause):
    (tmp_path / "a.pts").write_text(text)
    with pytest.raises(ValueError, match=rf"a\.pts.*{cause}"):
        pts.read(tmp_path / "a.pts")


def test_a_folder_is_read_without_its_clutter(tmp_path):
    data = polygons(3)
    folder = write_pts_folder(data, tmp_path / "deep" / "er")
    (folder / "01.png").rename(folder / "01.PNG")
    (folder / "._00.pts").write_bytes(b"\0\5")
    (folder / "unlabelled.jpg").touch()
    (folder / "loop").symlink_to(tmp_path)
    read = ftalign.read_dataset(tmp_path)
    assert [image.name for image in read.images] == ["00.png", "01.PNG", "02.png"]
    torch.testing.assert_close(read.points, data.points, atol=1e-3, rtol=0)


def test_all_problems_of_a_folder_are_listed(tmp_path):
    write_pts_folder(polygons(4), tmp_path)
    (tmp_path / "00.png").unlink()
    (tmp_path / "02.pts").write_text(pts_text(np.ones((5, 2))))
    with pytest.raises(ValueError, match=r"00\.pts: there is no picture.*\n.*02\.pts: has 5 points, and most have 6"):
        ftalign.read_dataset(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n").replace("/", "\\"),
        TABLE.replace(",", ";").replace("1.5", "1,5"),
        TABLE.replace("y2", "y2,Vertical Axis").replace("40", "40,Down"),
        "My boxes\n\n" + TABLE.replace("x1", " X1 ") + ",,,,\n",
        'y2,note,x2,y1,x1,image\n40,"a, b",30,2,1.5,"sub/a.jpg"',
    ],
)
def test_box_tables_however_they_were_saved(tmp_path, text):
    (tmp_path / "photos" / "sub").mkdir(parents=True)
    (picture := tmp_path / "photos" / "sub" / "a.jpg").touch()
    (tmp_path / "boxes.csv").write_bytes(text.encode())
    assert read_box_table(tmp_path / "boxes.csv", [tmp_path / "photos"]) == {picture: [[1.5, 2, 30, 40]]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE, "line 2.*not found"),
        (TABLE.replace("1.5", "1,5"), "line 2.*four numbers"),
        ("a,1,2,3,4", "columns"),
    ],
)
def test_a_bad_box_table_is_named_with_its_cause(tmp_path, text, cause):
    (tmp_path / "boxes.csv").write_text(text)
    with pytest.raises(ValueError, match=rf"boxes\.csv.*{cause}"):
        read_box_table(tmp_path / "boxes.csv", [])


def test_selecting_objects_and_points():
    data = polygons(5)
    chosen = data[np.array([3, 1])].select_points([5, 0])
    assert torch.equal(chosen.points, data.points[[3, 1]][:, [5, 0]])
    assert (chosen.images[0] is data.images[3], chosen.layout.names, len(data[-1])) == (True, ("5", "0"), 1)


def test_folds_never_split_a_group():
    data = polygons(12)
    folds = ftalign.Dataset(data.images, data.points, groups=list("aabbccddeeff")).folds(3, 0).view(6, 2)
    assert torch.equal(folds[:, 0], folds[:, 1])
    assert folds.flatten().bincount().tolist() == [4, 4, 4]


def test_the_face_layout_is_recognised_by_shape_and_not_by_count_alone(portrait, clean):
    assert ftalign.Dataset([portrait], clean.points).layout == clean.layout
    assert ftalign.Dataset([portrait], torch.rand(1, 68, 2)).layout.mirror_pairs == ()
