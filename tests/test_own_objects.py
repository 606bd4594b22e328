"""The tutorial's job, through the command."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK, gap, in_folds, polygons

import ftalign
from ftalign import practice


@pytest.mark.slow
def test_the_tutorial(run):
    assert run("demo", "--leaves", ".").status == 0
    trained = run("train", "leaves.tps", "-o", "leaves.safetensors", "--report", "report.html")
    assert trained.status == 0
    assert "in the scale's units" in trained.err
    assert not Path("leaves.safetensors.checkpoint").exists()
    assert "error curve" in Path("report.html").read_text()

    assert run("align", "more", "--model", "leaves.safetensors", "-o", "more.tps").status == 0
    truth = [points for _, points in practice.leaves(48, np.random.default_rng(0))]
    assert len(more := ftalign.read_dataset("more.tps")) == 8
    assert more.ids[0] == "leaf40"

    assert run("align", "leaves.tps", "--model", "leaves.safetensors", "-o", "out/again.json").status == 0
    labelled, again = map(ftalign.read_dataset, ("leaves.tps", "out/again.json"))
    assert (again.ids, again.scales.tolist()) == (labelled.ids, labelled.scales.tolist())
    assert gap(again.points, labelled.points) < 1.5
    assert gap(more.points, np.stack(truth[40:])) < 1.5
    figures = json.loads(run("eval", "leaves.tps", "--model", "leaves.safetensors").out)
    assert figures["mean_units"] == pytest.approx(figures["mean_pixels"] / 4, rel=1e-3)

    assert (
        run("align", "more/leaf41.jpg", "more/leaf46.jpg", "--model", "leaves.safetensors", "-o", "fixed.tps").status
        == 0
    )
    Path("tiny.toml").write_text("samples = 300\ntrials = 200\nfolds = 2")
    again = run("train", "leaves.tps", "fixed.tps", "-o", "better.safetensors", "--config", "tiny.toml")
    assert (again.status, "objects:          42" in again.err) == (0, True)


def test_training_stops_at_once_for_what_would_fail_later(run):
    run("demo", "--leaves", ".")
    run("convert", "leaves.tps", "-o", "up.csv", "--y-up")
    for arguments, cause in (
        (["up.csv", "-o", "m"], "--y-up"),
        (["leaves.tps", "-o", "leaves.tps", "--overwrite"], "is an input"),
        (["leaves.tps", "-o", "more"], "is a folder"),
        (["leaves.tps", "-o", "m", "--points", "0-10"], "from 0 to 9"),
        (["leaves.tps", "-o", "m", "--detector", "yes"], "boosted"),
    ):
        outcome = run("train", *arguments)
        assert (outcome.status, cause in outcome.err) == (2, True)


RANK = """
import sys, torch, torch.distributed as dist, ftalign
from helpers import QUICK, in_folds, polygons
folder, rank = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo", init_method=f"file://{folder}/rendezvous", rank=rank, world_size=2)
data = polygons(30)
data.points[::4, 1] = torch.nan
for method, config in QUICK.items():
    model = ftalign.train(data, method, config, "cpu", checkpoint=f"{folder}/steps")
    model.save(f"{folder}/{method}{rank}")
ftalign.train(data, config=in_folds(QUICK["hybrid"]), device="cpu").save(f"{folder}/folds{rank}")
dist.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
@pytest.mark.slow
def test_two_processes_train_the_model_that_one_does(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, tmp_path, rank], cwd=Path(__file__).parent) for rank in "01"]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    data, unseen = polygons(30), polygons(60, seed=1)
    data.points[::4, 1] = torch.nan
    for method, config in QUICK.items():
        assert (tmp_path / f"{method}0").read_bytes() == (tmp_path / f"{method}1").read_bytes()
        models = ftalign.train(data, method, config, "cpu"), ftalign.load(tmp_path / f"{method}0", "cpu")
        alone, shared = (ftalign.evaluate(model, unseen).nme for model in models)
        assert shared == pytest.approx(alone, rel=0.01), method
    assert (tmp_path / "folds0").read_bytes() == (tmp_path / "folds1").read_bytes()
    models = (
        ftalign.train(data, config=in_folds(QUICK["hybrid"]), device="cpu"),
        ftalign.load(tmp_path / "folds0", "cpu"),
    )
    alone, shared = (float(model(unseen.images, unseen.start_boxes()[:, None]).confidence.mean()) for model in models)
    assert shared == pytest.approx(alone, abs=0.02)
