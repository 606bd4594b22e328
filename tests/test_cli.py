import csv
import json
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, gap, polygons, pts_text
from PIL import Image

import ftalign


def test_align_writes_one_record_a_picture_and_passes_over_clutter(run, clean):
    for name in ("photos/._a.png", "photos/notes.txt", "photos/Thumbs.db"):
        Path(name).write_text("clutter")
    outcome = run("align", "photos")
    first, second = outcome.records
    assert (outcome.status, outcome.err) == (0, "")
    assert second == {"image": "photos/sub/B.JPG", "width": 60, "height": 40, "faces": []}
    assert list(first["faces"][0]) == ["box", "score", "quality", "points", "confidence", "visibility", "head_pose"]
    assert gap([face["points"] for face in first["faces"]], clean.points) < 0.05


def test_globs_lists_and_names_that_look_like_globs(run):
    Path("photos/a.png").rename("photos/a[1].png")
    Path("list.txt").write_bytes(b"\xef\xbb\xbfphotos/sub/B.JPG\r\n\r\n")
    outcome = run("align", "photos/a[1].png", "photos/**", "--list", "list.txt")
    assert [Path(record["image"]).name for record in outcome.records] == ["a[1].png"] * 2 + ["B.JPG"] * 2


def test_bad_files_are_reported_and_the_rest_is_done(run):
    Path("photos/0.png").write_bytes(Path("photos/a.png").read_bytes()[:9000])
    header = b"IHDR" + struct.pack(">IIBBBBB", 16000, 16000, 8, 0, 0, 0, 0)
    chunk = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    Path("photos/1.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT")
    outcome = run("align", "photos", "gone.jpg")
    assert outcome.status == 1
    assert [sorted(record) == ["error", "image"] for record in outcome.records] == [
        True,
        True,
        False,
        False,
        True,
    ]
    for text in (
        "0.png: the picture is damaged",
        "1.png: too large",
        "250000000",
        "gone.jpg: No such file",
        "3 of 5",
    ):
        assert text in outcome.err


def test_outputs_are_not_replaced_unasked_and_inputs_never(run):
    before = Path("photos/a.png").read_bytes()
    Path("out.jsonl").write_text("precious")
    Path("link.jsonl").symlink_to("photos/a.png")
    for arguments, cause in (
        (["-o", "out.jsonl"], "--overwrite"),
        (["-o", "out.jsonl", "--overwrite", "--min-size", "1"], "min_size"),
        (["-o", "out.jsonl", "--overwrite", "--model", "photos/a.png"], "not an ftalign model"),
        (["-o", "link.jsonl", "--overwrite"], "is an input"),
        (["--draw", "photos", "--overwrite"], "is an input"),
    ):
        outcome = run("align", "photos", *arguments)
        assert (outcome.status, cause in outcome.err) == (2, True)
    assert (Path("out.jsonl").read_text(), Path("photos/a.png").read_bytes()) == ("precious", before)
    assert run("align", "photos", "-o", "out.jsonl", "--overwrite") == (0, "", "")
    assert len(Path("out.jsonl").read_text().splitlines()) == 2


def test_drawings_of_pictures_with_one_name_stay_apart(run, portrait):
    for name in ("photos/sub/a.png", "photos/a.bmp", "photos/a.bmp.jpg"):
        Image.new("L", (9, 9)).save(name)
    assert run("align", "photos", "--draw", "drawn").status == 0
    assert len([path for path in Path("drawn").rglob("*") if path.is_file()]) == 5
    assert (np.asarray(Image.open("drawn/a.png")) != portrait).any()
    assert "--overwrite" in run("align", "photos", "--draw", "drawn").err


def test_csv_keeps_names_text_and_reads_back_as_boxes(run, clean):
    Path("photos/a.png").rename("=1+1,ü.png")
    assert run("align", "=1+1,ü.png", "photos", "-o", "out.CSV").status == 0
    (row,) = csv.DictReader(Path("out.CSV").read_text(encoding="utf-8-sig").splitlines())
    assert row["image"] == "./=1+1,ü.png"
    assert float(row[f"{clean.layout.names[67]}_y"]) == pytest.approx(clean.points[0, 67, 1], abs=0.1)
    (record,) = run("align", "--boxes", "out.CSV").records
    assert record["faces"][0]["box"] == [float(row[name]) for name in ("x1", "y1", "x2", "y2")]


def test_a_bad_box_fails_only_its_picture(run):
    Path("boxes.csv").write_text("image,x1,y1,x2,y2\nsub/B.JPG,9,9,1,1\na.png,170,160,350,335\na.png,1,1,50,50")
    outcome = run("align", "photos", "--boxes", "boxes.csv")
    assert (outcome.status, len(outcome.records[0]["faces"])) == (1, 2)
    assert "B.JPG: box 0" in outcome.records[1]["error"]


def test_nothing_to_do_is_an_error(run):
    Path("empty").mkdir()
    assert run("align", "empty") == (2, "", "ftalign: no pictures in empty\n")


def test_demo(run):
    assert run("demo") == (0, "", "Drew 1 face: ftalign-demo.png\n")
    assert Image.open("ftalign-demo.png").size == (512, 600)
    assert run("demo").status == 2


def test_eval_measures_a_known_offset(run, clean):
    distance = np.linalg.norm(clean.points[0, 36] - clean.points[0, 45])
    Path("photos/a.pts").write_text(pts_text(clean.points[0] + (0.06 * distance, 0)))
    figures = json.loads(run("eval", "photos").out)
    assert (figures["nme"], figures["found"]) == (pytest.approx(6, abs=1), 100)


def test_info_says_whose_terms_apply(run):
    shipped = run("info").out
    assert (shipped.count("research only"), "--detector" in shipped) == (2, True)
    ftalign.train(polygons(5), config=SMALL.model_copy(update={"samples": 20})).save("mine.safetensors")
    mine = run("info", "mine.safetensors").out
    assert "research only" not in mine
    assert "do not apply" in mine


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "ftalign", "align", "--help"]
    assert "torch" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()


def test_align_imports_no_training_or_plotting_library(run):
    command = [sys.executable, "-X", "importtime", "-m", "ftalign", "align", "photos"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "ftalign.faces" in imported
    assert not {"torchvision", "matplotlib", "av"} & set(imported)
