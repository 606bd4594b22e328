"""Exported files: their agreement with torch, and their speed beside dlib."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor

import ftalign
from benchmarks import peer
from benchmarks.timing import one_core, print_header, print_row, rates
from ftalign import Aligner, Dataset
from ftalign.io.images import read_colour, read_grey
from train.data import faces_300w
from train.faces import aflw

FIRST_RESULT = """
import sys, numpy, onnxruntime, PIL.Image
image = numpy.asarray(PIL.Image.open(sys.argv[2]).convert("RGB"))
assert len(onnxruntime.InferenceSession(sys.argv[1]).run(["points"], {"image": image})[0])
"""
# The same face has its box's corners within this share of its width.
SAME_BOX = 0.01
MIN_SIZE = 80


class Exported:
    """A model's file, on one thread of ONNX Runtime."""

    def __init__(self, aligner: Aligner, path: Path, **options: Any) -> None:
        start = time.perf_counter()
        aligner.export(path, **options)
        self.aligner, self.path, self.options, self.seconds = aligner, path, options, time.perf_counter() - start
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, settings)

    def find(self, image: np.ndarray) -> list[Tensor]:
        """Boxes and points."""
        return list(map(torch.from_numpy, self.session.run(["boxes", "points"], {"image": image})))

    def place(self, images: list[np.ndarray], boxes: np.ndarray) -> list[np.ndarray]:
        """The (1, K, 2) points of one box in each picture, one a call."""
        calls = ({"image": image, "boxes": box} for image, box in zip(images, boxes[:, None], strict=True))
        return [self.session.run(["points"], inputs)[0] for inputs in calls]


def colour_pictures(data: Dataset) -> list[np.ndarray]:
    return [np.ascontiguousarray(read_colour(image).numpy()) for image in data.images]


def agreement_row(label: str, file: Exported, data: Dataset) -> None:
    """Each labelled object's error is that of the nearest result, over the objects for which both have one."""
    same, nearest = [], torch.full((2, *data.points.shape), torch.nan)
    for row, image in enumerate(colour_pictures(data)):
        faces, (boxes, points) = file.aligner(image, **file.options), file.find(image)
        widths = boxes[:, 2:3] - boxes[:, :1]
        same.append(len(boxes) == len(faces) and bool(((boxes - faces.boxes).abs() <= SAME_BOX * widths).all()))
        if len(boxes) and len(faces):
            for side, found in zip(nearest, (faces.points, points), strict=True):
                side[row] = found[(found - data.points[row]).norm(dim=2).nanmean(1).argmin()]
    errors = (f"{data.errors(side).nanmean():.3f}" for side in nearest)
    print_row(f"{label} ({len(data)})", f"{100 * np.mean(same):.1f}%", *errors)


@contextmanager
def on_openvino(
    python: Path, file: Path, images: list[np.ndarray], boxes: np.ndarray
) -> Iterator[Callable[[str], str]]:
    """From a request to the answer of `outside_openvino`."""
    np.savez(inputs := file.with_suffix(".npz"), *images, boxes=boxes)
    command: list[str | Path] = [python, "-I", Path(__file__).with_name("outside_openvino.py"), file, inputs]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(request: str) -> str:
            assert process.stdout is not None
            print(request, file=process.stdin, flush=True)
            return process.stdout.readline()

        yield ask


def speed_row(label: str, items: int, theirs: Callable[[], object], ours: Callable[[], object], note: str = "") -> None:
    peer_rate, rate = rates(items, theirs, ours)
    print_row(label, f"{1e3 / peer_rate:.2f} ms", f"{1e3 / rate:.2f} ms ({rate / peer_rate:.2f}x)", note)


def speed_rows(data: Path, finder: Exported, placer: Exported, openvino: Path | None) -> None:
    """dlib is given grey pictures, and the files the same in RGB."""
    faces, dlib, files = faces_300w(data, "common")[:256], peer.Dlib(), sorted((data / "imm").glob("*.jpg"))[::4]
    images, boxes = colour_pictures(faces), faces.start_boxes()
    greys, rectangles = [read_grey(image).numpy() for image in images], peer.rectangles(boxes)
    photos = [np.ascontiguousarray(read_colour(path).numpy()) for path in files]
    grey_photos = [read_grey(photo).numpy() for photo in photos]

    def dlib_faces() -> object:
        return list(map(dlib.predictor, greys, rectangles, strict=True))

    def error(points: Any) -> str:
        in_torch = faces.errors(placer.aligner(images, boxes[:, None]).points).mean()
        return f"NME {faces.errors(torch.as_tensor(points)).mean():.3f}; in torch {in_torch:.3f}"

    print_header("One a call, on one core", "dlib", "The file", "")
    with one_core():
        place = partial(placer.place, images, boxes.numpy())
        speed_row("A face from a box, ONNX Runtime", len(faces), dlib_faces, place, error(np.concatenate(place())))
        if openvino:
            with on_openvino(openvino, placer.path, images, boxes.numpy()) as ask:
                label, note = "The same, OpenVINO in float32", error(json.loads(ask("points")))
                speed_row(label, len(faces), dlib_faces, partial(ask, "time"), note)
        speed_row(
            f"A 640x480 photo from {MIN_SIZE} px, ONNX Runtime",
            len(photos),
            lambda: [dlib.align(photo, 0) for photo in grey_photos],
            lambda: list(map(finder.find, photos)),
        )
    first = partial(
        subprocess.run, [sys.executable, "-I", "-c", FIRST_RESULT, str(finder.path), str(files[0])], check=True
    )
    print_row(
        "From starting Python to the first result, on any core", "", f"{1 / rates(1, first, rounds=5)[0]:.2f} s", ""
    )
    for label, file in (("Exporting", finder), ("Exporting with `boxes=True`", placer)):
        print_row(label, "", f"{file.seconds:.0f} s", f"{file.path.stat().st_size / 1e6:.1f} MB")


def exported_rows(data: Path, openvino: Path | None = None, model: str = "hybrid") -> None:
    """`openvino` is the Python of an environment that has it."""
    aligner, wings = ftalign.load(model, "cpu"), ftalign.read_dataset(data / "fly_wings" / "wings.tps")
    with TemporaryDirectory() as folder:
        finder = Exported(aligner, Path(folder, "faces.onnx"), min_size=MIN_SIZE)
        print_header("The file against torch", "Pictures with the same faces", "Error in torch", "Error of the file")
        agreement_row("`indoor`", finder, faces_300w(data, "indoor"))
        heads = aflw(data, "test", aligner.layout)
        agreement_row("`aflw/test`", finder, heads.labelled.with_points(heads.projected, aligner.layout))
        of_wings = ftalign.train(wings[::2], device="cpu", quiet=True)
        agreement_row("Wings, trained on the other half", Exported(of_wings, Path(folder, "wings.onnx")), wings[1::2])
        speed_rows(data, finder, Exported(aligner, Path(folder, "points.onnx"), boxes=True), openvino)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exported", description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder; see docs/recipes.md")
    parser.add_argument("--openvino", type=Path, help="the Python of an environment with openvino")
    parser.add_argument("--model", default="hybrid", help="a model of the 68 points")
    exported_rows(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
