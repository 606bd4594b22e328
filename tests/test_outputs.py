"""What a command leaves on disk: nothing of anyone else's is lost, and nothing stale passes for a result."""

import csv
import json
import os
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
from helpers import gap
from PIL import Image

import ftalign
from ftalign.io.folders import below_common_folder


def read_records(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def pair(run, portrait):
    """The record of pair.png, which shows two faces."""
    small = portrait[::2, ::2]
    Image.fromarray(np.hstack([small, small[:, ::-1]])).save("pair.png")
    (record,) = run("align", "pair.png").records
    return record


@pytest.mark.parametrize("name", ["old.tps", "old.jsonl", "old.csv", "old.xml", "old.json"])
def test_a_job_without_any_result_leaves_the_old_output(run, name):
    Path(name).write_text("precious")
    Path("broken.jpg").write_text("no picture")
    before = all_files()
    for source in ("phtoos/", "broken.jpg"):
        assert run("align", source, "-o", name, "--overwrite").status == 2
    assert run("crop", "broken.jpg", "-o", "crops").status == 2
    assert run("track", "broken.jpg", "-o", "old.jsonl", "--overwrite").status == 2
    assert all_files() == before


@pytest.mark.parametrize(("stranger", "options"), [("drawn/a.png", ["--resume", "--draw", "drawn"]), ("faces.job", [])])
def test_a_strangers_file_is_replaced_only_with_overwrite(run, stranger, options):
    Path("drawn").mkdir()
    Path(stranger).write_text("precious")
    outcome = run("align", "photos", "-o", "faces", *options)
    assert (outcome.status, f"{stranger} exists" in outcome.err, Path(stranger).read_text()) == (2, True, "precious")
    assert run("align", "photos", "-o", "faces", *options, "--overwrite").status == 0


@pytest.mark.parametrize(
    "arguments",
    [
        ["track", "clip.mp4", "-o", "t.xlsx"],
        ["align", "photos", "-o", "x.tsv"],
        ["align", "photos", "-o", "x.xlsx"],
        ["crop", "photos", "-o", "x.csv"],
        ["train", "photos", "-o", "x.onnx"],
        ["eval", "photos", "--report", "x.pdf"],
    ],
)
def test_an_ending_of_another_format_is_refused(run, arguments):
    Path("photos/a.pts").write_text("{\n1 2\n30 40\n}")
    outcome = run(*arguments)
    assert (outcome.status, "cannot be written" in outcome.err, Path(arguments[-1]).exists()) == (2, True, False)


def test_no_earlier_pts_file_survives(run, pair):
    command = "align", "pair.png", "-o", "shapes", "--format", "pts", "--overwrite"
    run(*command)
    assert names_in("shapes") == ["pair.pts", "pair_2.pts"]
    Image.open("photos/a.png").save("pair.png")
    assert (run(*command).status, names_in("shapes")) == (0, ["pair.pts"])
    Path("shapes/other.pts").write_text("precious")
    before, outcome = all_files(), run(*command)
    assert (outcome.status, "other.pts" in outcome.err, all_files()) == (2, True, before)


def test_a_hopeless_fit_does_not_pass_for_a_specimen(run):
    Path("boxes.csv").write_text("image,x1,y1,x2,y2\na.png,170,160,350,335\nsub/B.JPG,5,5,35,35\n")
    command = "align", "photos", "--boxes", "boxes.csv", "--overwrite", "-o"
    assert run(*command, "all.jsonl").status == 0
    for arguments in ([*command, "out.tps"], ["convert", "all.jsonl", "--overwrite", "-o", "out.tps"]):
        outcome = run(*arguments)
        assert (outcome.status, "B.JPG: a fit of quality" in outcome.err) == (1, True)
        assert Path("out.tps").read_text().count("-1 -1\n") == 68
        assert run(*arguments, "--min-quality", "0").status == 0
        assert "-1 -1\n" not in Path("out.tps").read_text()
    assert run("align", "photos/a.png", "--min-quality", "1").records[0]["faces"] == []


def test_results_given_as_input_are_not_searched_again(run, pair):
    kept = pair["faces"].pop()
    kept["points"] = (np.array(kept["points"]) + 7).tolist()
    Path("kept.jsonl").write_text(json.dumps(pair | {"faces": [kept]}))
    ((cropped,),) = (record["faces"] for record in run("crop", "kept.jsonl", "-o", "crops").records)
    assert [cropped[key] for key in ("box", "score", "quality")] == [kept[key] for key in ("box", "score", "quality")]
    nose = np.array(cropped["transform"]) @ (56.03, 71.74, 1)
    assert gap(nose, kept["points"][30]) < 5
    ((aligned,),) = (record["faces"] for record in run("align", "kept.jsonl").records)
    assert (aligned["box"], aligned["score"]) == (kept["box"], kept["score"])


def test_a_table_that_counts_up_says_so(run):
    run("align", "photos", "-o", "up.csv", "--y-up")
    run("convert", "up.csv", "-o", "again.csv", "--y-up")
    (face,) = run("align", "photos/a.png").records[0]["faces"]
    for table in ("up.csv", "again.csv"):
        assert run("align", "--boxes", table).records[0]["faces"][0]["box"] == pytest.approx(face["box"], abs=0.01)
        assert gap(ftalign.read_dataset(table).points[0], face["points"]) < 0.01


def test_a_label_gives_its_id_to_the_face_at_its_place(run, pair):
    for face in pair["faces"]:
        lines = "".join(f"{x} {pair['height'] - y}\n" for x, y in face["points"][:40])
        Path("one.tps").write_text(f"LM=40\n{lines}IMAGE=pair.png\nID=mine\nSCALE=0.5\n")
        found = {tuple(one["box"]): (one["id"], one["scale"]) for one in run("align", "one.tps").records[0]["faces"]}
        assert (found.pop(tuple(face["box"])), *found.values()) == (("mine", 0.5), ("pair", None))


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_resuming_redoes_replaced_pictures_and_drops_deleted_ones(run, portrait, name):
    for other in ("b", "c", "d"):
        Image.fromarray(portrait[::2, ::2]).save(f"photos/{other}.png")
    run("align", "photos", "-o", name, "--resume")
    Path("photos/a.png").unlink()
    Image.fromarray(portrait[::2, 40::2]).save("photos/b.png")
    outcome = run("align", "photos", "-o", name, "--resume")
    assert (outcome.status, "2 pictures have changed or gone" in outcome.err) == (0, True)
    run("align", "photos", "-o", f"fresh-{name}")

    def lefts(path):
        if path.endswith(".csv"):
            return {row["image"]: float(row["x1"]) for row in csv.DictReader(Path(path).read_text().splitlines())}
        return {record["image"]: face["box"][0] for record in read_records(path) for face in record["faces"]}

    assert lefts(name) == pytest.approx(lefts(f"fresh-{name}"), abs=0.01)


def test_an_edited_label_file_is_not_resumed(run):
    Path("list.tps").write_text("LM=0\nIMAGE=photos/a.png\nSCALE=1\n")
    run("align", "list.tps", "-o", "out.jsonl", "--resume")
    Path("list.tps").write_text("LM=0\nIMAGE=photos/a.png\nSCALE=2\n")
    outcome = run("align", "list.tps", "-o", "out.jsonl", "--resume")
    assert (outcome.status, "label files" in outcome.err) == (2, True)


def test_drawings_and_crops_may_lie_in_the_input_folder(run):
    command = "align", "photos", "-o", "out.jsonl", "--draw", "photos/drawn"
    run(*command, "--resume")
    Path("out.jsonl").write_text(Path("out.jsonl").read_text()[:-5])
    Path("photos/drawn/a.png").unlink()
    assert [run(*command, "--resume").status, run(*command, "--shard", "0/2", "--overwrite").status] == [0, 0]
    assert sorted(record["image"] for record in read_records("out.jsonl")) == ["photos/a.png", "photos/sub/B.JPG"]
    assert names_in("photos/drawn") == ["a.png", "sub"]
    assert [len(run("crop", "photos", "-o", "photos/drawn", "--overwrite").records) for _ in range(2)] == [2, 2]


def test_resuming_replaces_no_open_file(run, monkeypatch):
    """Windows refuses that."""
    opened, plain_open, plain_replace = [], Path.open, Path.replace

    def replace(path, target):
        assert not any(name == target and not file.closed for name, file in opened)
        return plain_replace(path, target)

    def spy(path, *arguments, **options):
        opened.append((path.resolve(), plain_open(path, *arguments, **options)))
        return opened[-1][1]

    monkeypatch.setattr(Path, "open", spy)
    monkeypatch.setattr(Path, "replace", replace)
    assert [run("align", "photos", "-o", "out.jsonl", "--resume").status for _ in range(2)] == [0, 0]


def test_pictures_on_several_drives_stay_apart():
    paths = list(map(PureWindowsPath, [r"C:\in\a.jpg", r"D:\in\a.jpg", r"\\server\share\a.jpg"]))
    assert below_common_folder(paths) == [("C", "in", "a.jpg"), ("D", "in", "a.jpg"), ("server_share", "a.jpg")]
    assert below_common_folder(paths[:1]) == [("a.jpg",)]


@pytest.mark.skipif(os.name != "posix", reason="needs links and named pipes")
def test_what_is_no_file_is_one_inputs_error(run, monkeypatch):
    def scandir(path, plain=os.scandir):
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied", str(path))
        return plain(path)

    os.mkfifo("photos/pipe.jpg")
    Path("photos/loop.png").symlink_to("loop.png")
    Path("photos/locked").mkdir()
    monkeypatch.setattr(os, "scandir", scandir)
    outcome = run("align", "photos", "--draw", "drawn", "-o", "out.jsonl")
    failed = [Path(record["image"]).name for record in read_records("out.jsonl") if "error" in record]
    assert (outcome.status, failed) == (1, ["locked", "loop.png", "pipe.jpg"])
    assert (run("demo", "-o", "photos/loop.png").status, Path("photos/loop.png").is_symlink()) == (2, True)


def test_pages_and_files_that_are_passed_over_are_counted(run):
    blank = Image.new("L", (9, 9))
    blank.save("photos/scan.tif", save_all=True, append_images=[blank, blank])
    for name in ("1.CR2", "2.cr2", "notes.txt"):
        Path("photos", name).touch()
    outcome = run("align", "photos")
    assert "3 files whose names are not pictures' are passed over: 2 .cr2, 1 .txt" in outcome.err
    assert "scan.tif: only the first of its 3 pages" in outcome.err


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("deep.json", ["convert", "deep.json", "-o", "x.csv"]),
        ("deep.jsonl", ["convert", "deep.jsonl", "-o", "x.csv"]),
        ("deep.toml", ["train", "photos", "-o", "m", "--config", "deep.toml"]),
        ("deep.toml", ["eval", "photos", "--layout", "deep.toml"]),
    ],
)
def test_deep_nesting_is_a_message(run, name, arguments):
    Path("photos/a.pts").write_text("{\n1 2\n30 40\n}")
    Path(name).write_text("a = " * name.endswith("toml") + "[" * 200_000)
    outcome = run(*arguments)
    assert (outcome.status, name in outcome.err) == (2, True)


def test_help_shows_flags_without_values(run):
    assert "<bool>" not in run("align", "--help").out
