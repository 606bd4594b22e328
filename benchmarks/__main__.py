"""Print the tables of docs/benchmarks.md: ftalign beside its peers, in one run."""

import argparse
from functools import partial
from pathlib import Path

import ftalign
from benchmarks import detectors, hard_faces, jobs, own_objects, peer, resources, specimens, speed, trust, video
from benchmarks.timing import one_core, print_header, print_row, rates
from ftalign.backend.devices import pick_device
from ftalign.kernels.pyramid import build_pyramid
from ftalign.models.parts import Parts
from ftalign.models.shipped import WEIGHTS
from ftalign.pipeline.boxes import read_boxes
from ftalign.shapes import similarity
from train import accuracy
from train.data import faces_300w


def accuracy_rows(data: Path, device: str) -> None:
    aligner, dlib = ftalign.load(device=device), peer.Dlib()
    common, indoor = faces_300w(data, "common"), faces_300w(data, "indoor")
    placers = dlib.place, accuracy.placer(aligner)
    plain = [accuracy.nme(place, common) for place in placers]
    print_row("NME from boxes, common", *(f"{error:.2f}" for error in plain))
    for name, part in (("indoor", indoor), ("challenging", faces_300w(data, "challenging"))):
        print_row(f"NME from boxes, {name}", *(f"{accuracy.nme(place, part):.2f}" for place in placers))
    for name, change in (accuracy.CHANGES | {"a fifth of the box covered": accuracy.covered(data)}).items():
        errors = [accuracy.nme(place, common, change) for place in placers]
        print_row(
            f"NME on common, {name}", *(f"{e:.2f} ({e / p - 1:+.1%})" for e, p in zip(errors, plain, strict=True))
        )
    for name in ("parts", "hierarchy"):
        place = accuracy.placer(ftalign.load(name, aligner.device))
        figures = (f"{accuracy.nme(place, part):.2f}" for part in (common, indoor))
        print_row(f"NME from boxes, `{name}`, common / indoor", "", " / ".join(figures))
    print_row("Found, indoor", "", f"{accuracy.found(aligner, indoor):.1f}")


def maps_rows(data: Path, device: str) -> None:
    aligner, faces = ftalign.load("parts", device), faces_300w(data, "common")[:256]
    pictures, boxes = [faces.read_picture(row) for row in range(len(faces))], faces.start_boxes()[:, None]
    model, given = aligner.model.landmarks, read_boxes(boxes, None, len(pictures), aligner.device)
    assert isinstance(model, Parts)
    maps = partial(
        model.search.maps,
        build_pyramid(pictures, aligner.device),
        given.image_index,
        similarity.from_boxes(given.boxes, given.angles),
    )
    with one_core():
        whole_rate, maps_rate = rates(1, partial(aligner, pictures, boxes), maps)
    print_row("Share of `parts`' time in its dense maps", "", f"{whole_rate / maps_rate:.0%}")


def resource_rows(data: Path, device: str) -> None:
    sizes = (path.stat().st_size / 1e6 for path in (peer.MODEL, WEIGHTS / "hybrid.safetensors"))
    print_row("Default model with its detector", *(f"{size:.1f} MB" for size in sizes))
    photos = sorted((data / "fddb" / "train").rglob("*.jpg"))
    for count in (1, 500, 5000):
        usage = resources.align_usage(photos, count, device)
        print_row(f"`ftalign align`, photos: {count:,}", "", str(usage))


def trust_rows(data: Path, device: str) -> None:
    aligner, hard = ftalign.load(device=device), [faces_300w(data, part) for part in ("indoor", "challenging")]
    for name, figure in trust.trust_figures(aligner, ftalign.Dataset.cat(hard)).items():
        print_row(f"{name}, indoor and challenging", "", f"{figure:.3f}")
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
    "hard": hard_faces.hard_face_rows,
    "trust": trust_rows,
    "maps": maps_rows,
    "resources": resource_rows,
    "tracking": video.tracking_rows,
    "overhead": jobs.overhead_rows,
    "growth": jobs.growth_rows,
    "kills": jobs.kill_rows,
    "wings": own_objects.wing_rows,
    "missing": own_objects.missing_rows,
    "mirrored": own_objects.mirrored_rows,
    "few": specimens.few_rows,
    "skulls": specimens.skull_rows,
    "mice": specimens.mouse_rows,
    "dogs": specimens.dog_rows,
    "dots": specimens.dot_rows,
    "methods": own_objects.method_rows,
    "imm": own_objects.imm_rows,
    "five-points": own_objects.five_point_rows,
    "training": own_objects.training_rows,
    "scale": own_objects.scale_rows,
    "ranks": own_objects.rank_rows,
}
DETECTION = {"detection": detectors.detection_rows, "detection-speed": detectors.detection_speed_rows}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder; see docs/recipes.md")
    parser.add_argument("--device", help="where ftalign runs; dlib always runs on the CPU")
    parser.add_argument("--only", nargs="+", choices=(every := [*SECTIONS, *DETECTION, *speed.SECTIONS]), default=every)
    parser.add_argument("--mediapipe", type=Path, help="the Python of an environment with mediapipe==0.10.21")
    parser.add_argument("--yunet", type=Path, help="the ONNX file of OpenCV's YuNet")
    arguments = parser.parse_args()
    device = str(pick_device(arguments.device))
    for name in arguments.only:
        if name in SECTIONS:
            print_header("", "dlib", f"ftalign on {device}")
            SECTIONS[name](arguments.data, device)
        elif name in DETECTION:
            DETECTION[name](arguments.data, device, arguments.yunet)
        else:
            getattr(speed.SpeedBenchmark(arguments.data, device, arguments.mediapipe, arguments.yunet), name)()


if __name__ == "__main__":
    main()
