"""`ftalign crop`."""

import json
import re
from collections import defaultdict
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

import ftalign
from ftalign.backend.memory import NO_ROOM, is_out_of_memory
from ftalign.cli import options
from ftalign.cli.outputs import check_ending, check_outputs, finish, print_message, writing
from ftalign.cli.sources import Sources, gather_sources
from ftalign.io.folders import mirrored_paths

# Of the crops that are held together.
PIXELS_AT_ONCE = 1 << 24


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
    detector: options.FaceDetector = None,
    device: options.Device = None,
    compile: options.Compile = False,
    batch_size: options.BatchSize = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write an aligned crop of every face, and print a record of each picture's crops and their transforms."""
    from ftalign.cli.records import as_faces
    from ftalign.crops import check_framing
    from ftalign.display.progress import progress_bar

    if suffix not in ("png", "jpg"):
        raise ValueError(f"--format must be png or jpg, got {suffix!r}")
    check_framing(size, margin)
    check_ending(output, "a folder of crops")
    sources = gather_sources(inputs or [], listing, boxes, output)
    # The input's whole name stays in a crop's, so that a.jpg and a.png cannot meet.
    places = dict(zip(mirrored_paths(sources.pictures), sources.pictures, strict=True))
    stems = {name: output / place for place, name in places.items()}
    earlier = _existing(set(stems.values()), suffix)
    check_outputs([output, *chain.from_iterable(earlier.values())], [*sources.files(), model], overwrite)
    aligner, failed = ftalign.load(model, device, compile, detector=detector), 0
    given = {name for name in stems if boxes is None and _has_points(sources, name, len(aligner.layout))}
    searched = [sources.to_stream(name, aligner) for name in stems if name not in given]
    results = aligner.stream(searched, batch_size, **options.search_options(min_size, min_score, rotations))
    with writing(output), progress_bar(iterable=stems.items(), unit="picture") as progress:
        for name, stem in progress:
            _, faces, error = (name, as_faces(sources.listed[name], aligner), None) if name in given else next(results)
            try:
                if error is not None:
                    raise ValueError(error)
                record = {"image": name, "faces": _write_crops(name, faces, stem, suffix, size, margin, earlier[stem])}
            except (ValueError, RuntimeError, MemoryError) as problem:
                if not isinstance(problem, ValueError) and not is_out_of_memory(problem):
                    raise
                print_message(cause := str(problem) if isinstance(problem, ValueError) else f"{name}: {NO_ROOM}")
                record, failed = {"image": name, "error": cause}, failed + 1
            print(json.dumps(record), flush=True)
    finish(failed, len(stems), failed < len(stems))


def _has_points(sources: Sources, name: str, count: int) -> bool:
    """Whether a label file gives the model's points for a picture, which are then used as they are."""
    specimens = sources.listed.get(name, [])
    if specimens and all(len(specimen.points) == count for specimen in specimens):
        return True
    if sources.are_results(name):
        raise ValueError(f"{specimens[0].origin}: has other points than the model's {count}; name its own with --model")
    return False


def _existing(stems: set[Path], suffix: str) -> dict[Path, list[Path]]:
    crops = defaultdict(list)
    for folder in filter(Path.is_dir, {stem.parent for stem in stems}):
        for path in folder.iterdir():
            if (match := re.fullmatch(rf"(.+)\.\d+\.{suffix}", path.name, re.DOTALL)) and folder / match[1] in stems:
                crops[folder / match[1]].append(path)
    return crops


def _write_crops(
    name: str, faces: ftalign.Faces, stem: Path, suffix: str, size: int, margin: float, earlier: list[Path]
) -> list[dict[str, Any]]:
    from PIL import Image

    from ftalign.cli.records import face_records
    from ftalign.io.picture_files import write_picture

    picture, records = ftalign.read_picture(name) if len(faces) else None, list[dict[str, Any]]()
    # Crops of an earlier run must not pass for this one's.
    for path in earlier:
        path.unlink(missing_ok=True)
    step = max(1, PIXELS_AT_ONCE // size**2)
    for some in (faces[first : first + step] for first in range(0, len(faces), step)):
        crops, transforms = ftalign.crop(picture, some, size, margin)
        for pixels, transform, face in zip(crops.cpu(), transforms.tolist(), face_records(some), strict=True):
            if (path := stem.with_name(f"{stem.name}.{len(records)}.{suffix}")).exists():
                raise ValueError(f"{name}: {path} is in the way of its crop")
            write_picture(Image.fromarray(pixels.permute(1, 2, 0).numpy()), path)
            kept = {key: face[key] for key in ("box", "score", "quality")}
            records.append({"crop": str(path), "transform": transform, **kept})
    return records
