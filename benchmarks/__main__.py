"""Print the table of docs/benchmarks.md: ftalign beside dlib, in one run."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

import ftalign
from benchmarks import accuracy, jobs, own_objects, peer, resources, trust, video
from benchmarks.timing import one_core, print_header, print_row, rates
from ftalign.aligner import WEIGHTS
from ftalign.boxes import read_seeds
from ftalign.io.images import read_grey
from ftalign.kernels.pyramid import build_pyramid
from ftalign.models.parts import Parts
from ftalign.runtime import pick_device
from train.data import faces_300w


def accuracy_rows(data: Path, device: str) -> None:
    aligner, dlib = ftalign.load(device=device), peer.Dlib()
    common, indoor = faces_300w(data, "common"), faces_300w(data, "indoor")
    rivals = dlib.place, accuracy.placer(aligner)
    plain = [accuracy.nme(place, common) for place in rivals]
    print_row("NME from boxes, common", *(f"{error:.2f}" for error in plain))
    print_row("NME from boxes, indoor", *(f"{accuracy.nme(place, indoor):.2f}" for place in rivals))
    for name, change in (accuracy.CHANGES | {"a fifth of the box covered": accuracy.covered(data)}).items():
        errors = [accuracy.nme(place, common, change) for place in rivals]
        print_row(
            f"NME on common, {name}", *(f"{e:.2f} ({e / p - 1:+.1%})" for e, p in zip(errors, plain, strict=True))
        )
    for name in ("parts", "hierarchy"):
        place = accuracy.placer(ftalign.load(name, aligner.device))
        figures = (f"{accuracy.nme(place, part):.2f}" for part in (common, indoor))
        print_row(f"NME from boxes, `{name}`, common / indoor", "", " / ".join(figures))
    print_row("Found, indoor", f"{dlib.found(indoor):.1f}", f"{accuracy.found(aligner, indoor):.1f}")
    print_row("Recall, FDDB", f"{dlib.fddb_recall(data):.1f}", f"{accuracy.fddb_recall(aligner, data):.1f}")
    print_row("False faces a picture", f"{dlib.false_faces(data):.3f}", f"{accuracy.false_faces(aligner, data):.3f}")


def speed_rows(data: Path, device: str) -> None:
    aligner, dlib = ftalign.load(device=device), peer.Dlib()
    faces = faces_300w(data, "common")[:256]
    pictures = [faces.read_picture(row).numpy() for row in range(len(faces))]
    boxes, rectangles = list(faces.start_boxes()[:, None].numpy()), peer.rectangles(faces.start_boxes())
    photos = [read_grey(path).numpy() for path in sorted((data / "imm").glob("*.jpg"))[::4]]

    def dlib_faces() -> object:
        return list(map(dlib.predictor, pictures, rectangles))

    def dlib_photos() -> object:
        return [dlib.align(photo, 0) for photo in photos]

    contests: dict[str, tuple[int, Callable[[], object], Callable[[], object]]] = {
        "Faces a second from boxes, 256 a call": (256, dlib_faces, lambda: aligner(pictures, boxes)),
        "The same, one a call": (256, dlib_faces, lambda: list(map(aligner, pictures, boxes))),
        "640x480 photos a second, 60 a call": (60, dlib_photos, lambda: aligner(photos, min_size=80)),
        "The same, one photo a call": (60, dlib_photos, lambda: [aligner(photo, min_size=80) for photo in photos]),
    }
    for name in ("parts", "hierarchy"):
        other = partial(ftalign.load(name, aligner.device), pictures, boxes)
        contests[f"Faces a second from boxes, `{name}`"] = (256, dlib_faces, other)
    with one_core():
        for name, contest in contests.items():
            theirs, ours = rates(*contest)
            print_row(name, f"{theirs:,.0f}", f"{ours:,.0f} ({ours / theirs:.2f}x)")
        print_row("Share of `parts`' time in its dense maps", "", f"{maps_share(aligner.device, pictures, boxes):.0%}")


def maps_share(device: torch.device, pictures: list[np.ndarray], boxes: list[np.ndarray]) -> float:
    aligner = ftalign.load("parts", device)
    model, seeds = aligner.model.landmarks, read_seeds(boxes, None, len(pictures), device)
    assert isinstance(model, Parts)
    maps = partial(
        model.search.maps, build_pyramid(list(map(read_grey, pictures)), device), seeds.image_index, seeds.frames()
    )
    whole_rate, maps_rate = rates(1, partial(aligner, pictures, boxes), maps)
    return whole_rate / maps_rate


def resource_rows(data: Path, device: str) -> None:
    sizes = (path.stat().st_size / 1e6 for path in (peer.MODEL, WEIGHTS / "hybrid.safetensors"))
    print_row("Default model with its detector", *(f"{size:.1f} MB" for size in sizes))
    photos = sorted((data / "fddb" / "train").rglob("*.jpg"))
    for count in (1, 500, 5000):
        usage = resources.align_usage(photos, count, device)
        print_row(f"`ftalign align`, photos: {count:,}", "", str(usage))


def trust_rows(data: Path, device: str) -> None:
    aligner, indoor = ftalign.load(device=device), faces_300w(data, "indoor")
    for name, figure in trust.trust_figures(aligner, indoor).items():
        print_row(f"{name}, indoor", "", f"{figure:.3f}")
    print_row("Boxes on no face with a `quality` under 0.1", "", f"{trust.rejected_background(aligner, data):.1f}%")
    for part in ("common", "indoor"):
        faces = faces_300w(data, part)
        for name, count, error in trust.breakdown(faces, accuracy.errors(accuracy.placer(aligner), faces).mean(1)):
            print_row(f"{name}, {part} ({count} faces)", "", f"{error:.2f}")
        for width in (96, 48, 32, 24):
            error = accuracy.nme(accuracy.placer(aligner), faces, partial(accuracy.reduced, width=width))
            print_row(f"Reduced to a box of {width} pixels, {part}", "", f"{error:.2f}")


SECTIONS = {
    "accuracy": accuracy_rows,
    "trust": trust_rows,
    "speed": speed_rows,
    "resources": resource_rows,
    "tracking": video.tracking_rows,
    "overhead": jobs.overhead_rows,
    "growth": jobs.growth_rows,
    "kills": jobs.kill_rows,
    "wings": own_objects.wing_rows,
    "methods": own_objects.method_rows,
    "imm": own_objects.imm_rows,
    "five-points": own_objects.five_point_rows,
    "scale": own_objects.scale_rows,
    "ranks": own_objects.rank_rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder; see docs/recipes.md")
    parser.add_argument("--device", help="where ftalign runs; dlib always runs on the CPU")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    arguments = parser.parse_args()
    device = str(pick_device(arguments.device))
    print_header("", "dlib", f"ftalign on {device}")
    for name in arguments.only:
        SECTIONS[name](arguments.data, device)


if __name__ == "__main__":
    main()
