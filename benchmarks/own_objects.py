"""Training with the default config on other objects and layouts, with no boxes given."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import ftalign
from benchmarks import peer, resources
from benchmarks.timing import print_row
from ftalign import Dataset
from train import accuracy
from train.data import CONFIGS, faces_300w
from train.imm import read_imm

FIVE_POINTS = [33, 36, 39, 42, 45]
TEN_TIMES = """
import ftalign, sys, torch
data = ftalign.read_dataset(sys.argv[1])
data = data[torch.arange(len(data)).repeat(10)]
data.groups = list(range(len(data)))
ftalign.train(data, device=sys.argv[2], quiet=True)
"""
ONE_RANK = """
import os, sys, ftalign, torch.distributed as dist
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
labels, folder, rank, ranks = sys.argv[1:3] + list(map(int, sys.argv[3:]))
dist.init_process_group("gloo", init_method=f"file://{folder}/{ranks}", rank=rank, world_size=ranks)
print(ftalign.train(labels, device="cpu", quiet=True).report.nme)
dist.destroy_process_group()
"""


def _folds(
    data: Dataset, folds: int, method: str, device: str, change: Callable[[Dataset], Dataset] | None = None
) -> str:
    """The mean error over all folds, each measured on whole labels, and the longest training time."""
    fold_of, errors, seconds = data.folds(folds, 0), [], []
    for fold in range(folds):
        start, training = time.perf_counter(), data[fold_of != fold]
        model = ftalign.train(change(training) if change else training, method, device=device, quiet=True)
        seconds.append(time.perf_counter() - start)
        errors.append(ftalign.evaluate(model, data[fold_of == fold]).pixel_errors)
    return f"{torch.cat(errors).nanmean():.2f} px; {max(seconds):.0f} s a fold"


def _a_tenth_missing(data: Dataset) -> Dataset:
    missing = torch.rand(*data.points.shape[:2], 1, generator=torch.Generator().manual_seed(0)) < 0.1
    return data.with_points(data.points.masked_fill(missing, torch.nan), data.layout)


def wing_rows(data: Path, device: str) -> None:
    wings = ftalign.read_dataset(data / "fly_wings" / "wings.tps")
    print_row("Wings, 5 folds", "", _folds(wings, 5, "hybrid", device))


def missing_rows(data: Path, device: str) -> None:
    wings = ftalign.read_dataset(data / "fly_wings" / "wings.tps")
    print_row("Wings, 5 folds, a tenth of the labels missing", "", _folds(wings, 5, "hybrid", device, _a_tenth_missing))


def mirrored_rows(data: Path, device: str) -> None:
    wings = ftalign.read_dataset(data / "fly_wings" / "wings.tps")
    both = wings.mirrored(torch.arange(len(wings)) % 2 == 1)
    mixed = Dataset([both.read_picture(row) for row in range(len(both))], both.points)
    print_row("Wings, 5 folds, every second one mirrored", "", _folds(mixed, 5, "hybrid", device))


def method_rows(data: Path, device: str) -> None:
    wings = ftalign.read_dataset(data / "fly_wings" / "wings.tps")
    for method in ("parts", "hierarchy"):
        print_row(f"Wings, 5 folds, `{method}`", "", _folds(wings, 5, method, device))


def imm_rows(data: Path, device: str) -> None:
    inner = read_imm(data).select_points(range(13, 58))
    print_row("IMM, 4 folds by subject, 45 points", "", _folds(inner, 4, "hybrid", device))


def five_point_rows(data: Path, device: str) -> None:
    _beside_dlib("Five points of 300-W, on common", data, FIVE_POINTS, device)


def training_rows(data: Path, device: str) -> None:
    _beside_dlib("All 68 points of 300-W, `quick.toml`, on common", data, range(68), device, CONFIGS / "quick.toml")


def _beside_dlib(label: str, data: Path, points: Sequence[int], device: str, config: Path | None = None) -> None:
    training, common = (faces_300w(data, part).select_points(points) for part in ("train", "common"))
    cells = []
    for train in (
        peer.train_dlib,
        lambda faces: accuracy.placer(ftalign.train(faces.without_boxes(), config=config, device=device, quiet=True)),
    ):
        start, place = time.perf_counter(), train(training)
        cells.append(f"{time.perf_counter() - start:.0f} s, NME {accuracy.nme(place, common):.2f}")
    print_row(label, *cells)


def scale_rows(data: Path, device: str) -> None:
    usage, trained = resources.training_usage(data / "300w" / "train", "hybrid", device)
    error = accuracy.nme(accuracy.placer(trained), faces_300w(data, "common"))
    print_row("2,012 faces of 68 points", "", f"{usage.seconds:.0f} s in {usage.gigabytes:.1f} GB, NME {error:.2f}")
    usage = resources.run_python("-c", TEN_TIMES, data / "300w" / "train", device)
    print_row("Each of them ten times", "", f"{usage.seconds:.0f} s in {usage.gigabytes:.1f} GB")


def rank_rows(data: Path, device: str) -> None:
    errors = []
    with TemporaryDirectory() as folder:
        for ranks in (1, 2):
            command = [sys.executable, "-c", ONE_RANK, str(data / "fly_wings" / "wings.tps"), folder]
            threads = os.environ | {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // ranks))}
            runs = [
                subprocess.Popen([*command, str(n), str(ranks)], stdout=subprocess.PIPE, env=threads)
                for n in range(ranks)
            ]
            errors.append(max(float(run.communicate()[0]) for run in runs))
    print_row("Validation error on the wings, two processes against one", "", f"{errors[1] / errors[0] - 1:+.2%}")
