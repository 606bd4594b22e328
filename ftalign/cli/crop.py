"""`ftalign crop`."""

import json
from collections.abc import Iterator
from itertools import count, takewhile
from pathlib import Path
from typing import Annotated, Any

import typer

import ftalign
from ftalign.cli import options
from ftalign.cli.outputs import check_outputs, complain, writing
from ftalign.cli.sources import gather_sources
from ftalign.io.folders import mirrored_paths


def crop(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the crops.")],
    inputs: options.Inputs = None,
    size: Annotated[int, typer.Option(help="A crop's width and height, in pixels.")] = 112,
    margin: Annotated[float, typer.Option(help="The share of the view to add on every side.")] = 0.0,
    suffix: Annotated[str, typer.Option("--format", help="png or jpg.")] = "png",
    listing: options.Listing = None,
    boxes: options.Boxes = None,
    min_size: options.MinSize = None,
    min_score: options.MinScore = 0.5,
    rotations: options.Rotations = None,
    model: options.Model = "hybrid",
    device: options.Device = None,
    compile: options.Compile = False,
    batch_size: options.BatchSize = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write an aligned crop of every face, and print a record of each picture's crops and their transforms."""
    from ftalign.runtime import progress_bar

    if suffix not in ("png", "jpg"):
        raise ValueError(f"--format must be png or jpg, got {suffix!r}")
    sources = gather_sources(inputs or [], listing, boxes)
    # The input's whole name stays in a crop's, so that a.jpg and a.png cannot meet.
    places = dict(zip(mirrored_paths(sources.pictures), sources.pictures, strict=True))
    stems = {name: output / place for place, name in places.items()}
    earlier = [path for stem in stems.values() for path in _existing(stem, suffix)]
    check_outputs(earlier, [*sources.pictures, *sources.files], overwrite)
    aligner, failed = ftalign.load(model, device, compile), 0
    ftalign.crop([], aligner([], []), size, margin)
    results = aligner.stream(
        sources.with_boxes(list(stems)), batch_size, **options.search_options(min_size, min_score, rotations)
    )
    with writing(output), progress_bar(iterable=results, total=len(stems), unit="picture") as progress:
        for (_, faces, error), (name, stem) in zip(progress, stems.items(), strict=True):
            try:
                if error is not None:
                    raise ValueError(error)
                record = {"image": name, "faces": _write_crops(name, faces, stem, suffix, size, margin)}
            except ValueError as problem:
                complain(problem)
                record, failed = {"image": name, "error": str(problem)}, failed + 1
            print(json.dumps(record), flush=True)
    if failed:
        complain(f"{failed} of {len(stems)} pictures failed")
        raise typer.Exit(1)


def _path(stem: Path, number: int, suffix: str) -> Path:
    return stem.with_name(f"{stem.name}.{number}.{suffix}")


def _existing(stem: Path, suffix: str) -> Iterator[Path]:
    return takewhile(Path.exists, (_path(stem, number, suffix) for number in count()))


def _write_crops(
    name: str, faces: "ftalign.Faces", stem: Path, suffix: str, size: int, margin: float
) -> list[dict[str, Any]]:
    from PIL import Image

    from ftalign.io.images import write_picture
    from ftalign.io.records import face_records

    crops, transforms = ftalign.crop(name, faces, size, margin)
    # Crops of an earlier run must not pass for this one's.
    for path in list(_existing(stem, suffix)):
        path.unlink()
    records = []
    for number, (pixels, transform, face) in enumerate(
        zip(crops.cpu(), transforms.tolist(), face_records(faces), strict=True)
    ):
        if (path := _path(stem, number, suffix)).exists():
            raise ValueError(f"{name}: {path} is in the way of its crop")
        write_picture(Image.fromarray(pixels.permute(1, 2, 0).numpy()), path)
        records.append({"crop": str(path), "transform": transform, **{k: face[k] for k in ("box", "score", "quality")}})
    return records
