"""`ftalign align`."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer
from tqdm import tqdm

import ftalign
from ftalign.cli.shared import DeviceOption, ModelOption, OverwriteOption, check_outputs, complain
from ftalign.cli.sources import drawing_paths, list_pictures
from ftalign.io.box_table import read_box_table


def align(
    inputs: Annotated[list[str] | None, typer.Argument(help="Picture files, folders or globs.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="JSON Lines, or one row a face if it ends in .csv.")
    ] = None,
    listing: Annotated[Path | None, typer.Option("--list", help="A file that names one picture a line.")] = None,
    boxes: Annotated[Path | None, typer.Option(help="A CSV of image,x1,y1,x2,y2 to use in place of detection.")] = None,
    draw: Annotated[Path | None, typer.Option(help="A folder for copies with the results drawn on.")] = None,
    min_size: Annotated[float, typer.Option(help="The narrowest face to find, in pixels.")] = 40,
    min_score: Annotated[float, typer.Option(help="The lowest score to keep, from 0 to 1.")] = 0.5,
    rotations: Annotated[str, typer.Option(help="The quarter turns to search, such as 0,90,270.")] = "0",
    model: ModelOption = "hybrid",
    device: DeviceOption = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="Pictures processed together.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Find faces and landmarks. Exits 1 if any picture failed, after doing all the others."""
    from ftalign.io.records import CsvWriter, JsonLinesWriter

    pictures, sources = _sources(inputs or [], listing, boxes)
    drawings = drawing_paths(pictures, draw) if draw else {}
    reads: list[str | Path] = [*pictures, *filter(None, (listing, boxes)), model]
    check_outputs([*filter(None, [output]), *drawings.values()], reads, overwrite)
    aligner = ftalign.load(model, device)
    if boxes is None and aligner.model.detector is None:
        raise ValueError(f"{model} has no detector, so it needs --boxes")
    results = aligner.stream(sources, batch_size, min_size=min_size, min_score=min_score, rotations=_turns(rotations))

    failed = 0
    with _open(output) as file, tqdm(results, total=len(pictures), unit="picture", disable=None) as progress:
        as_csv = output is not None and output.suffix.lower() == ".csv"
        writer = CsvWriter(file, aligner.layout) if as_csv else JsonLinesWriter(file)
        for (_, faces, error), name in zip(progress, pictures, strict=True):
            writer.write(name, faces, error)
            if error := error or (_draw(name, faces, drawings[name]) if name in drawings else None):
                complain(error)
                failed += 1
    if failed:
        complain(f"{failed} of {len(pictures)} pictures failed")
        raise typer.Exit(1)


def _sources(inputs: list[str], listing: Path | None, boxes: Path | None) -> tuple[list[str], Iterable[Any]]:
    """The pictures' names, and what to stream for them."""
    pictures = list_pictures(inputs, listing)
    folders = list(dict.fromkeys(path if path.is_dir() else path.parent for path in map(Path, inputs)))
    table = None if boxes is None else read_box_table(boxes, folders)
    if table and not inputs and not listing:
        pictures = list(map(str, table))
    if not pictures:
        given = [*inputs, *map(str, filter(None, (listing, boxes)))]
        raise ValueError(f"no pictures in {', '.join(given)}" if given else "name some pictures, folders or a --list")
    if table is None:
        return pictures, pictures
    return pictures, ((name, table.get(Path(name).resolve(), [])) for name in pictures)


def _turns(rotations: str) -> list[int]:
    try:
        return [int(turn) for turn in rotations.split(",")]
    except ValueError:
        raise ValueError(f"--rotations must be degrees with commas, such as 0,90, got {rotations!r}") from None


def _open(output: Path | None) -> AbstractContextManager[TextIO]:
    if output is None:
        return nullcontext(sys.stdout)
    output.parent.mkdir(parents=True, exist_ok=True)
    return output.open("w", encoding="utf-8", errors="surrogateescape", newline="")


def _draw(name: str, faces: "ftalign.Faces", path: Path) -> Exception | None:
    from ftalign.io.images import write_picture

    try:
        write_picture(ftalign.draw(name, faces), path)
    except (ValueError, OSError) as error:
        return ValueError(f"{name}: could not be drawn to {path}: {error}")
    return None
