"""Draw the README's plot: the speed and the accuracy of whole pipelines, from photos to 68 points."""

import argparse
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

import ftalign
from benchmarks import peer
from benchmarks.speed import SpeedBenchmark
from benchmarks.timing import one_core, print_header, print_row, rates
from benchmarks.yunet import YuNet
from ftalign import Dataset
from ftalign.kernels.suppression import box_overlap
from train.data import faces_300w

MIN_SIZE = 80
# From grey pictures to the (n, K, 2) points of each.
Pipeline = Callable[[list[np.ndarray]], list[Tensor]]


def _pictures(data: Dataset) -> list[np.ndarray]:
    return [data.read_picture(row).numpy() for row in range(len(data))]


def found(pipeline: Pipeline, data: Dataset) -> float:
    """The percentage of faces that get a result with an NME of 8 or less."""
    limits = 0.08 * data.layout.normalising_distance(data.points)
    cases = zip(pipeline(_pictures(data)), data.points, limits, strict=True)
    return 100 * float(
        np.mean([bool(((got - truth).norm(dim=2).mean(1) <= limit).any()) for got, truth, limit in cases])
    )


def _sizes(boxes: Tensor) -> Tensor:
    """(N, 4): the width, height, width and height of (N, 4) boxes."""
    return (boxes[:, 2:4] - boxes[:, :2]).repeat(1, 2)


def yunet_with_dlib(yunet: YuNet, dlib: peer.Dlib, training: Dataset) -> Pipeline:
    """YuNet's boxes are moved to where dlib's own detector puts them, which suits the predictor best."""
    pictures, moves = _pictures(training), []
    for theirs, suited in zip(yunet.detect(pictures, False), dlib.detect(pictures, False), strict=True):
        if len(theirs) == len(suited) == 1 and box_overlap(theirs[:, :4], suited[:, :4]) > 0.3:
            moves.append((suited - theirs)[:, :4] / _sizes(theirs))
    move = torch.cat(moves).median(0).values

    def place(picture: np.ndarray, boxes: Tensor) -> Tensor:
        return dlib.place([picture] * len(boxes), boxes[:, :4] + move * _sizes(boxes))

    return lambda pictures: list(map(place, pictures, yunet.detect(pictures, False), strict=True))


def _meshes(python: Path, pictures: list[np.ndarray]) -> list[Tensor]:
    with TemporaryDirectory() as folder:
        np.savez(given := Path(folder, "pictures.npz"), *pictures)
        script, made = Path(__file__).with_name("outside_meshes.py"), Path(folder, "meshes.npz")
        subprocess.run([python, "-I", script, given, made], check=True)
        with np.load(made) as meshes:
            return list(map(torch.from_numpy, meshes.values()))


def mediapipe(python: Path, training: Dataset) -> Pipeline:
    """Each of the 68 points is a weighted sum of the mesh's, by a ridge regression on the training faces."""
    inputs, targets = [], []
    for meshes, truth in zip(_meshes(python, _pictures(training)), training.points.double(), strict=True):
        size = (truth - truth.mean(0)).norm(dim=1).mean()
        for mesh in meshes[(meshes.mean(1) - truth.mean(0)).norm(dim=1) < 0.4 * size]:
            inputs.append((mesh - mesh.mean(0)).T / size)
            targets.append((truth - mesh.mean(0)).T / size)
    rows = torch.cat(inputs)
    weights = torch.linalg.solve(rows.T @ rows + 0.1 * torch.eye(rows.shape[1]), rows.T @ torch.cat(targets)).T

    def to_68(meshes: Tensor) -> Tensor:
        return weights @ (meshes - meshes.mean(1, keepdim=True)) + meshes.mean(1, keepdim=True)

    return lambda pictures: list(map(to_68, _meshes(python, pictures)))


def _ours(aligner: ftalign.Aligner, pictures: list[np.ndarray]) -> list[Tensor]:
    faces = aligner(pictures, min_size=MIN_SIZE)
    return [faces.points[faces.image_index == index] for index in range(len(pictures))]


def measure(data: Path, outside: Path, yunet: Path) -> dict[str, tuple[float, float]]:
    """Each pipeline's photos a second, and the percentage of the indoor faces that it finds."""
    bench, training = SpeedBenchmark(data, "cpu", outside, yunet), faces_300w(data, "train")
    photos, dlib = bench.photos, bench.dlib
    with one_core(), bench.outsiders() as outsider:
        mesh_job = outsider("MediaPipe")
        assert mesh_job is not None
        rivals: dict[str, tuple[Callable[[], object], Pipeline]] = {
            "dlib": (bench.dlib_photos(photos), lambda pictures: list(map(dlib.points, pictures))),
            "YuNet with dlib's predictor": (
                bench.yunet_with_dlib(yunet, photos, MIN_SIZE),
                yunet_with_dlib(YuNet(yunet, MIN_SIZE), dlib, training[::8]),
            ),
            "MediaPipe": (mesh_job, mediapipe(outside, training)),
        }
        for name, compile in (("ftalign", False), ("ftalign, compiled", True)):
            aligner = ftalign.load(device="cpu", compile=compile)
            rivals[name] = partial(aligner, photos, min_size=MIN_SIZE), partial(_ours, aligner)
        jobs, pipelines = zip(*rivals.values(), strict=True)
        speeds = rates(len(photos), *jobs)
    shares = map(partial(found, data=faces_300w(data, "indoor")), pipelines)
    return dict(zip(rivals, zip(speeds, shares, strict=True), strict=True))


def draw(results: dict[str, tuple[float, float]], path: Path) -> None:
    figure = Figure((6.4, 3.2), 110, layout="constrained")
    axes = figure.subplots()
    for name, place in results.items():
        axes.plot(*place, "o", color="tab:blue" if name.startswith("ftalign") else "grey")
        axes.annotate(name, place, (0, -15 if name == "ftalign" else 7), textcoords="offset points", ha="center")
    axes.margins(0.14, 0.18)
    axes.set(xlim=0, xlabel="640x480 photos a second, on one core", ylabel="Hard faces found and fitted, %")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plot", description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder; see docs/recipes.md")
    parser.add_argument("--mediapipe", type=Path, required=True, help="the Python of its environment")
    parser.add_argument("--yunet", type=Path, required=True, help="the ONNX file of OpenCV's YuNet")
    parser.add_argument("--output", "-o", type=Path, required=True)
    arguments = parser.parse_args()
    results = measure(arguments.data, arguments.mediapipe, arguments.yunet)
    print_header("", "Photos a second", "Found, indoor")
    for name, (rate, share) in results.items():
        print_row(name, f"{rate:,.0f}", f"{share:.1f}")
    draw(results, arguments.output)


if __name__ == "__main__":
    main()
