"""Long jobs: kills, shards, full disks and a device that runs out of memory."""

import json
import math
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same
from PIL import Image

from ftalign.cli.job_output import sole_writer
from ftalign.pipeline import runner


@pytest.fixture
def job(run, portrait):
    """The command for a folder of six photos, of which one has no face and one has two."""
    small = portrait[::3, ::3]
    for number, picture in enumerate([small, small[5:], np.hstack([small, small[:, ::-1]]), small[:, 7:]]):
        Image.fromarray(picture).save(f"photos/{number}.jpg")
    return lambda *more: run("align", "photos", "--min-size", "50", *more)


def records(*paths):
    lines = [line for path in paths for line in Path(path).read_text().splitlines()]
    return sorted(lines if str(paths[0]).endswith(".csv") else map(json.loads, lines), key=str)


def assert_same_records(found, expected):
    assert [record["image"] for record in found] == [record["image"] for record in expected]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(*([face["points"] for face in r["faces"]] for r in (ours, theirs)), atol=0.02)


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_job_cut_off_at_any_byte_resumes_to_the_whole_result(job, name):
    assert job("-o", name, "--resume", "--batch-size", "1").status == 0
    whole, expected = Path(name).read_bytes(), records(name)
    line_ends = [place + 1 for place, byte in enumerate(whole) if byte == 10]
    for length in [0, 5, *line_ends, *random.Random(0).sample(range(len(whole)), 5)]:
        Path(name).write_bytes(whole[:length])
        assert job("-o", name, "--resume", "--batch-size", "1").status == 0
        assert records(name) == expected


def test_failed_pictures_are_tried_again_and_leave_one_record(job):
    good = Path("photos/1.jpg").read_bytes()
    Path("photos/1.jpg").write_bytes(good[:500])
    assert [job("-o", "out.jsonl", "--resume").status for _ in range(2)] == [1, 1]
    assert len(records("out.jsonl")) == 6
    Path("photos/1.jpg").write_bytes(good)
    assert job("-o", "out.jsonl", "--resume").status == 0
    assert_same_records(records("out.jsonl"), job().records)


def test_resuming_never_mixes_settings_or_touches_another_file(job):
    job("-o", "out.jsonl")
    Path("notes.jsonl").write_text("precious\n")
    before = Path("out.jsonl").read_bytes()
    for arguments, cause in (
        (["-o", "out.jsonl", "--min-score", "0.9"], "min_score was 0.5, now 0.9"),
        (["-o", "out.jsonl", "--model", "parts"], "model was"),
        (["-o", "notes.jsonl"], "cannot be resumed"),
        (["-o", "out.tps"], "JSON Lines or CSV"),
        ([], "-o"),
    ):
        outcome = job("--resume", *arguments)
        assert (outcome.status, cause in outcome.err) == (2, True)
    with sole_writer(Path("out.jsonl")):
        assert "another job" in job("-o", "./out.jsonl", "--overwrite").err
    assert (Path("out.jsonl").read_bytes(), Path("notes.jsonl").read_text()) == (before, "precious\n")


def test_shards_and_ranks_together_give_the_single_run(job, monkeypatch):
    expected = job().records
    assert [job("-o", "s.jsonl", "--shard", f"{number}/2").status for number in range(2)] == [0, 0]
    assert_same_records(records("s.0-of-2.jsonl", "s.1-of-2.jsonl"), expected)
    assert "from 0 to N - 1" in job("--shard", "2/2").err
    for rank in "012":
        for name, value in {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "3"}.items():
            monkeypatch.setenv(name, value)
        job("-o", "r.jsonl")
    assert_same_records(records(*Path().glob("r.?-of-3.jsonl")), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_and_a_closed_pipe_end_the_job_with_one_message(job):
    assert job("-o", "/dev/full") == (2, "", "ftalign: /dev/full: No space left on device; the job has stopped\n")
    reader, writer = os.pipe()
    os.close(reader)
    ended = subprocess.run([sys.executable, "-m", "ftalign", "align", "photos"], stdout=writer, stderr=subprocess.PIPE)
    assert (ended.returncode, ended.stderr) == (2, b"ftalign: standard output: Broken pipe; the job has stopped\n")


def allocate(library):
    if library is None:
        raise torch.OutOfMemoryError
    library.empty(1 << 55)


@pytest.mark.parametrize("library", [None, torch, np], ids=["gpu", "torch", "numpy"])
def test_a_batch_that_runs_out_of_memory_is_split(aligner, portrait, monkeypatch, library):
    def cramped(stacks, *options):
        if sum(math.prod(stack.shape) for stack in stacks) > 150_000:
            allocate(library)
        return original(stacks, *options)

    images, original = [portrait[shift : shift + 560 : 2, ::2] for shift in range(5)], runner.build_pyramid
    expected = aligner(images)
    monkeypatch.setattr(runner, "build_pyramid", cramped)
    for found in (aligner(images), aligner(np.stack(images)), aligner(images, expected)):
        assert_same(found, expected)
    small, large, _ = aligner.stream([images[0], portrait, images[1]])
    assert (len(small.faces), "free memory" in str(large.error)) == (1, True)


def test_a_file_that_is_rewritten_for_each_picture_is_read_in_time(aligner, portrait, tmp_path):
    def camera():
        for frame in range(6):
            Image.fromarray(portrait[::3, ::3] * np.uint8(frame % 2)).save(tmp_path / "frame.jpg")
            yield tmp_path / "frame.jpg"

    assert [len(faces) for _, faces, _ in aligner.stream(camera())] == [0, 1] * 3


def test_the_data_loader_recipe_of_the_docs(tmp_path, portrait, clean):
    page = (Path(__file__).parents[1] / "docs" / "large-jobs.md").read_text()
    recipe = page.split("## DataLoader")[1].split("```python\n")[1].split("```")[0]
    (tmp_path / "photos").mkdir()
    for number, picture in enumerate([portrait, portrait[:60], portrait[:, 20:]]):
        Image.fromarray(picture).save(tmp_path / "photos" / f"{number}.jpg")
    (tmp_path / "photos" / "3.jpg").write_text("not a picture")
    (tmp_path / "recipe.py").write_text(recipe)
    printed = subprocess.run([sys.executable, "recipe.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert [line.split()[-1] for line in printed.stdout.splitlines() if "faces" in line] == ["1", "0", "1"]
    assert "3.jpg: not a picture" in printed.stdout
