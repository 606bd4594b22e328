"""What `align` and `track` keep, what they say of visibility and pose, and what they put forward as doubtful."""

import csv
import json
import random
from contextlib import ExitStack
from dataclasses import replace
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from test_tracking import write_video

import ftalign
from ftalign.cli.doubtful import DoubtfulFrames
from ftalign.cli.records import as_faces
from ftalign.cli.track_output import DeepLabCutRows
from ftalign.data.labels.reading import read_labels
from ftalign.io.video import Video

LAYOUT = ftalign.Layout(["ear", "other ear", "tongue"], mirror_pairs=[(0, 1)], contours=[(0, 1)], optional=[2])
MEAN = torch.tensor([[10.0, 10], [30, 10], [20, 30]])


def made_up(qualities, tracks=None):
    """The first has a covered ear and no tongue. Each is turned 40 degrees further than the one before."""
    count, steps = len(qualities), torch.arange(len(qualities))
    points, visibility = MEAN + 5 * steps[:, None, None], torch.full((count, 3), 0.9)
    visibility[:1] = torch.tensor([0.9, 0.4, 0.2])
    columns = torch.cat([points.amin(1), points.amax(1)], 1), torch.ones(count), torch.tensor(qualities)
    more = {"visibility": visibility, "head_pose": steps[:, None] * torch.tensor([1.0, -40, 3])}
    more |= {} if tracks is None else {"track_id": torch.tensor(tracks)}
    return ftalign.Faces(
        points, *columns, torch.full((count, 3), 0.75), 0.0 * steps, 0 * steps, LAYOUT, ((60, 40),), **more
    )


@pytest.fixture
def model(run, monkeypatch):
    """A stand-in whose results are known. A picture called by a number has one fit, of that quality in percent."""

    def stream(sources, *_, **options):
        for name, boxes in sources:
            yield (name, boxes), made_up([int(stem) / 100] if (stem := Path(name).stem).isdigit() else [1.0, 1.0]), None

    described = {"layout": LAYOUT, "detector": True, "has_visibility": True, "has_head_pose": True}
    model = SimpleNamespace(**described, landmarks=SimpleNamespace(mean=MEAN))
    aligner = SimpleNamespace(model=model, layout=LAYOUT, stream=stream)
    monkeypatch.setattr(ftalign, "load", lambda *_, **options: aligner)
    return aligner


def rows_of(name):
    return list(csv.reader(Path(name).read_text().splitlines()))


@pytest.mark.parametrize("kind", ["pts", "asf", "xml", "tps", "coco", "csv-long", "dlc", "yolo", "labelme"])
def test_an_absent_point_is_missing_whether_written_at_once_or_later(run, model, kind):
    ending = {"xml": ".xml", "tps": ".tps", "coco": ".json", "csv-long": ".csv", "dlc": ".csv"}.get(kind, "")
    run("align", "photos/sub", "-o", "out.jsonl")
    assert run("align", "photos/sub", "-o", f"now/l{ending}", "--format", kind).status == 0
    assert run("convert", "out.jsonl", "-o", f"later/l{ending}", "--format", kind).status == 0
    now, later = ({p.name: p.read_bytes() for p in Path(top).rglob("*.*")} for top in ("now", "later"))
    assert now == later
    data = ftalign.read_dataset(f"now/l{ending}", pictures="photos/sub" if kind == "pts" else None)
    assert data.known.tolist() == [[True, True, False], [True] * 3]
    if kind in ("coco", "csv-long", "yolo", "labelme"):
        assert data.visibility.tolist() == [[2, 1, 0], [2, 2, 2]]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_visibility_and_pose_are_recorded_and_are_no_landmarks(run, model, name):
    run("align", "photos/sub", "-o", name)
    if name == "out.jsonl":
        face = json.loads(Path(name).read_text())["faces"][0]
        assert (face["points"], face["visibility"], face["head_pose"]) == (MEAN.tolist(), [0.9, 0.4, 0.2], [0, 0, 0])
    else:
        assert rows_of(name)[0][-7:] == ["confidence2", *(f"visibility{n}" for n in range(3)), "pitch", "yaw", "roll"]
    data = ftalign.read_dataset(name)
    assert (data.layout.names, data.visibility.tolist()) == (LAYOUT.names, [[2, 1, 0], [2, 2, 2]])
    again, expected = as_faces(read_labels(Path(name)).specimens, model), made_up([1.0, 1.0])
    for field in ("points", "visibility", "head_pose"):
        np.testing.assert_allclose(getattr(again, field), getattr(expected, field), atol=1e-5)


def test_turned_heads_are_left_out_unless_their_boxes_were_given(run, model):
    Path("boxes.csv").write_text("image,x1,y1,x2,y2\nphotos/sub/B.JPG,1,1,30,30\n")
    options = (["39"], ["40"], ["39", "--boxes", "boxes.csv"])
    assert [len(run("align", "photos/sub", "--max-turn", *o).records[0]["faces"]) for o in options] == [1, 2, 2]
    run("align", "photos/sub", "-o", "out.jsonl", "--max-turn", "30")
    for option in ("max_turn", "max_faces", "min_quality"):
        changed = run("align", "photos/sub", "-o", "out.jsonl", "--resume", f"--{option.replace('_', '-')}", "1")
        assert (changed.status, f"{option} was" in changed.err) == (2, True)


def test_options_that_need_a_pose_are_refused_without_one(run):
    for options in (["--max-turn", "30"], ["--draw", "drawn", "--draw-pose"]):
        outcome = run("align", "photos", "--model", "parts", *options)
        assert (outcome.status, "head's pose" in outcome.err, outcome.out) == (2, True, "")


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_the_most_doubtful_pictures_are_named_also_after_resuming(run, model, name):
    def named(*qualities):
        for quality in qualities:
            Path("photos/sub/B.JPG").copy(f"photos/{quality}.jpg")
        return [line.split() for line in run("align", "photos", "-o", name, "--resume").err.splitlines()[1:]]

    assert named(96, 99) == []
    assert named(20, 70) == [["0.20", "photos/20.jpg"], ["0.70", "photos/70.jpg"]]
    assert [quality for quality, _ in named(10, 30, 80, 90)] == ["0.10", "0.20", "0.30", "0.70", "0.80"]
    assert run("align", "photos/10.jpg").err == ""


@pytest.fixture
def clip(run, portrait):
    """Two frames without a face, and then 28 with two."""
    small = np.asarray(Image.fromarray(portrait).convert("L"))[40:460:3, 100:412:3]
    Image.fromarray(pair := np.hstack([small, small[:, ::-1]])).save("pair.png")
    write_video("clip.mp4", [pair * 0] * 2 + [pair] * 28)
    return "clip.mp4"


def test_max_faces_holds_in_both_commands(run, clip):
    for command in (["align", "pair.png"], ["track", clip]):
        assert [len(run(*command, *more).records[-1]["faces"]) for more in ([], ["--max-faces", "1"])] == [2, 1]


def test_track_writes_tables_and_saves_frames_that_train_reads(run, clip):
    records = run("track", clip).records
    assert run("track", clip, "-o", "t.csv", "--save-doubtful", "fix", "--doubtful-count", "2").status == 0
    header, *rows = rows_of("t.csv")
    faces = [(record["frame"], face) for record in records for face in record["faces"]]
    assert header[:9] == ["frame", "time", "track_id", "x1", "y1", "x2", "y2", "score", "quality"]
    assert [(int(row[0]), float(row[10])) for row in rows] == [(n, face["points"][0][1]) for n, face in faces]
    data, frames = ftalign.read_dataset("fix"), list(Video(Path(clip)))
    assert 1 <= len(set(data.images)) <= 2
    for row in range(0, len(data), 2):
        number = int(data.images[row].stem.removeprefix("clip_"))
        np.testing.assert_array_equal(Image.open(data.images[row]), frames[number].pixels(colour=True))
        np.testing.assert_allclose(data.points[row], records[number]["faces"][0]["points"], atol=1e-3)
    Path("fix/clip_labels.csv").write_text("corrected")
    assert "--overwrite" in run("track", clip, "--save-doubtful", "fix").err
    assert Path("fix/clip_labels.csv").read_text() == "corrected"

    run("track", clip, "-o", "dlc.csv", "--format", "dlc", "--max-faces", "1")
    table = rows_of("dlc.csv")
    assert [row[0] for row in table] == ["scorer", "bodyparts", "coords", *map(str, range(30))]
    assert (table[2][1:4], table[3][1:], all(table[-1])) == (["x", "y", "likelihood"], [""] * 204, True)


def test_an_animal_keeps_its_columns_in_deeplabcuts_table(model):
    with ExitStack() as stack:
        rows = DeepLabCutRows(file := StringIO(), model.model, stack, None)
        for number, tracks in enumerate([[4], [4, 7], [7], [], [7, 9]]):
            rows.add(number, 0, made_up([1.0] * len(tracks), tracks))
    _, individuals, _, _, *table = csv.reader(file.getvalue().splitlines())
    assert individuals[1::9] == ["individual1", "individual2"]
    assert [row[1::9] for row in table] == [["10.0", ""], ["10.0", "15.0"], ["", "10.0"], ["", ""], ["15.0", "10.0"]]
    assert table[0][4:10] == ["30.0", "10.0", "0.75", "", "", "0.0"]


@pytest.mark.parametrize("seed", range(3))
def test_doubtful_frames_are_the_worst_and_lie_apart(tmp_path, seed):
    draw, one = random.Random(seed), made_up([1.0])
    qualities = [draw.uniform(0.6, 1) for _ in range(600)]
    for dip in (dips := sorted(draw.sample(range(20, 600, 40), 4))):
        qualities[dip - 2 : dip + 3] = 0.3, 0.2, 0.1, 0.2, 0.3
    frames, pixels = DoubtfulFrames(Path("v.mp4"), tmp_path, 4, "labelme"), np.zeros((40, 60, 3), np.uint8)
    for number, quality in enumerate(qualities):
        frame = SimpleNamespace(time=number / 25, pixels=lambda colour: pixels)
        frames.add(number, frame, replace(one, quality=torch.tensor([quality])))
    frames.save(overwrite=False)
    assert [image.name for image in ftalign.read_dataset(tmp_path).images] == [f"v_{dip:06}.png" for dip in dips]
