"""`ftalign crop`."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import ftalign
from ftalign.backend.memory import NO_ROOM, is_out_of_memory
from ftalign.cli import options
from ftalign.cli.outputs import check_ending, check_outputs, finish, print_message, writing
from ftalign.cli.sources import Sources, gather_sources
from ftalign.cli.turns import check_head_pose, within_turn
from ftalign.io.folders import mirrored_paths

# Of the crops that are held together.
PIXELS_AT_ONCE = 1 << 24


def crop(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the crops.")],
    inputs: options.Inputs = None,
    size: Annotated[str, typer.Option(help="A crop's side in pixels, or its width and height, as in 96x112.")] = "112",
    margin: Annotated[float, typer.Option(help="The share of the view to add on every side.")] = 0.0,
    template: Annotated[
        str | None, typer.Option(help="ffhq, or x,y,x,y... of the eyes, nose tip and mouth corners in the crop.")
    ] = None,
    border: Annotated[
        Literal["black", "replicate", "reflect"], typer.Option(help="What a crop shows beyond its picture.")
    ] = "black",
    suffix: Annotated[str, typer.Option("--format", help="png or jpg.")] = "png",
    listing: options.Listing = None,
    boxes: options.Boxes = None,
    min_size: options.MinSize = None,
    min_score: options.MinScore = 0.5,
    min_quality: options.MinFoundQuality = None,
    max_faces: options.MaxFaces = None,
    max_turn: options.MaxTurn = None,
    rotations: options.Rotations = None,
    model: options.Model = "hybrid",
    detector: options.FaceDetector = None,
    device: options.Device = None,
    compile: options.Compile = False,
    batch_size: options.BatchSize = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write an aligned crop of every face, and print a record of each picture's crops, transforms and points."""
    from ftalign.cli.records import as_faces
    from ftalign.crops.framing import Framing
    from ftalign.display.progress import progress_bar

    if suffix not in ("png", "jpg"):
        raise ValueError(f"--format must be png or jpg, got {suffix!r}")
    sides, points = _sides(size), _template(template)
    framing, search = (
        Framing.of(sides, margin, points),
        options.search_options(min_size, min_score, rotations, max_faces, min_quality),
    )
    cut = partial(ftalign.crop, size=sides, margin=margin, template=points, border=border)
    step = max(1, PIXELS_AT_ONCE // (framing.width * framing.height))
    check_ending(output, "a folder of crops")
    sources = gather_sources(inputs or [], listing, boxes, output)
    # The input's whole name stays in a crop's, so that a.jpg and a.png cannot meet.
    places = dict(zip(mirrored_paths(sources.pictures), sources.pictures, strict=True))
    stems = {name: output / place for place, name in places.items()}
    earlier = _existing(set(stems.values()), suffix)
    check_outputs([output, *chain.from_iterable(earlier.values())], [*sources.files(), model], overwrite)
    aligner, failed = ftalign.load(model, device, compile, detector=detector), 0
    check_head_pose(aligner, model, max_turn)
    framing.check_layout(aligner.layout)
    given = {name for name in stems if boxes is None and _has_points(sources, name, len(aligner.layout))}
    searched = [sources.to_stream(name, aligner) for name in stems if name not in given]
    results = aligner.stream(searched, batch_size, **search)
    with writing(output), progress_bar(iterable=stems.items(), unit="picture") as progress:
        for name, stem in progress:
            _, faces, error = (name, as_faces(sources.listed[name], aligner), None) if name in given else next(results)
            try:
                if error is not None:
                    raise ValueError(error)
                if boxes is None and name not in given and not sources.are_results(name):
                    faces = within_turn(faces, max_turn)
                picture = ftalign.read_picture(sources.picture(name)) if len(faces) else None
                # Crops of an earlier run must not pass for this one's.
                for path in earlier[stem]:
                    path.unlink(missing_ok=True)
                record = {"image": name, "faces": _write_crops(name, faces, partial(cut, picture), step, stem, suffix)}
            except (ValueError, RuntimeError, MemoryError) as problem:
                if not isinstance(problem, ValueError) and not is_out_of_memory(problem):
                    raise
                print_message(cause := str(problem) if isinstance(problem, ValueError) else f"{name}: {NO_ROOM}")
                record, failed = {"image": name, "error": cause}, failed + 1
            print(json.dumps(record), flush=True)
    finish(failed, len(stems), failed < len(stems))


def _sides(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d+)\s*(?:[xX,]\s*(\d+)\s*)?", text)):
        raise ValueError(f"--size must be whole pixels, such as 112 or 96x112, got {text!r}")
    return int(match[1]), int(match[2] or match[1])


def _template(text: str | None) -> Any:
    if text is None or text == "ffhq":
        return text
    try:
        return list(batched(map(float, text.replace(",", " ").split()), 2, strict=True))
    except ValueError:
        raise ValueError(f"--template must be ffhq, or each point's x and y with commas, got {text!r}") from None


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
    name: str, faces: ftalign.Faces, cut: Callable[[ftalign.Faces], Any], step: int, stem: Path, suffix: str
) -> list[dict[str, Any]]:
    """Their records. `cut` crops `step` faces at a time."""
    from PIL import Image

    from ftalign.cli.records import face_records
    from ftalign.io.picture_files import write_picture

    records = list[dict[str, Any]]()
    for some in (faces[first : first + step] for first in range(0, len(faces), step)):
        crops, transforms = cut(some)
        for pixels, transform, face in zip(crops.cpu(), transforms.tolist(), face_records(some), strict=True):
            if (path := stem.with_name(f"{stem.name}.{len(records)}.{suffix}")).exists():
                raise ValueError(f"{name}: {path} is in the way of its crop")
            write_picture(Image.fromarray(pixels.permute(1, 2, 0).numpy()), path)
            records.append({"crop": str(path), "transform": transform, **face})
    return records
