"""`ftalign align`."""

import errno
import hashlib
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ftalign
from ftalign.cli import options
from ftalign.cli.outputs import check_outputs, check_writable, complain, is_stream, save_labels, writing
from ftalign.cli.shards import Shard, under_torchrun
from ftalign.cli.sources import Sources, drawing_paths, gather_sources

if TYPE_CHECKING:
    from ftalign.io.labels.formats import Format


def align(
    inputs: options.Inputs = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="JSON Lines, or a label format by its ending.")
    ] = None,
    kind: options.Format = None,
    y_up: options.YUp = None,
    listing: options.Listing = None,
    boxes: options.Boxes = None,
    draw: Annotated[Path | None, typer.Option(help="A folder for copies with the results drawn on.")] = None,
    min_size: options.MinSize = None,
    min_score: options.MinScore = 0.5,
    rotations: options.Rotations = None,
    model: options.Model = "hybrid",
    device: options.Device = None,
    compile: options.Compile = False,
    batch_size: options.BatchSize = None,
    shard: Annotated[str | None, typer.Option(help="I/N: do share I of N, counting from 0, into its own file.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the -o file, and try its failures again.")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Find faces and landmarks. Exits 1 if any picture failed, after doing all the others."""
    from ftalign.io import job_output
    from ftalign.io.records import CsvWriter, JsonLinesWriter, LabelsWriter
    from ftalign.runtime import progress_bar

    sources, share = gather_sources(inputs or [], listing, boxes), Shard.read(shard)
    whole_format, as_csv = _output_format(output, kind, resume)
    drawings = drawing_paths(sources.pictures, draw) if draw else {}
    pictures, output = sources.pictures[share.number :: share.total], output and share.output(output)
    reads: list[str | Path] = [*sources.pictures, *sources.files, model]
    outputs = [*filter(None, [output]), *{drawings[name] for name in pictures if name in drawings}]
    if whole_format and output:
        # It is written at the end, and must not fail then.
        outputs += output.rglob(f"*{whole_format.suffix}") if whole_format.single else ()
        check_writable([] if whole_format.single or is_stream(output) else [output])
    check_outputs(outputs, reads, overwrite or resume)
    aligner, search = ftalign.load(model, device, compile), options.search_options(min_size, min_score, rotations)
    if boxes is None and aligner.model.detector is None:
        raise ValueError(f"{model} has no detector, so it needs --boxes")
    aligner([], [], **search)  # Bad options must not cost an existing output.

    failed = empty = 0
    with writing(output), ExitStack() as stack:
        if output is not None and not is_stream(output):
            stack.enter_context(job_output.sole_writer(output))
        writer: CsvWriter | JsonLinesWriter | LabelsWriter = LabelsWriter(sources.listed, aligner.layout)
        if whole_format is None:
            settings = _identity(sources, model, boxes) | search | {"csv": as_csv, "y_up": y_up, "shard": list(share)}
            file, done = _open(stack, output, settings, resume)
            pictures, writer = list(_not_done(pictures, done)), JsonLinesWriter(file, sources.listed)
            if as_csv:
                writer = CsvWriter(
                    file, sources.listed, aligner.layout, bool(y_up), is_stream(output) or not file.tell()
                )
        results = aligner.stream(sources.with_boxes(pictures), batch_size, **search)
        progress = stack.enter_context(
            progress_bar(share.number > 0 and under_torchrun(), total=len(pictures), unit="picture")
        )
        for (_, faces, error), name in zip(results, pictures, strict=True):
            # Drawn first, so that a picture with a record needs nothing more.
            problem = error or (_draw(name, faces, drawings[name]) if name in drawings else None)
            writer.write(name, faces, error)
            if problem:
                complain(problem)
            failed, empty = failed + bool(problem), empty + (not error and not len(faces))
            progress.update()
        if isinstance(writer, LabelsWriter) and whole_format and output:
            save_labels(
                writer.labels, output, whole_format, y_up, reads, overwrite, ("scores", "quality", "confidence")
            )
    if empty and (whole_format or as_csv):
        complain(f"nothing was found in {empty} of {len(pictures)} pictures, so they are not in the output")
    if failed:
        complain(f"{failed} of {len(pictures)} pictures failed")
        raise typer.Exit(1)


def _output_format(output: Path | None, name: str | None, resume: bool) -> "tuple[Format | None, bool]":
    """The label format, if it is one that is written whole at the end; and whether the output is CSV."""
    from ftalign.io.labels.formats import FORMATS, format_of
    from ftalign.io.labels.writing import target_format

    if output is None and (resume or under_torchrun() or name not in (None, "jsonl", "csv")):
        raise ValueError("--resume, torchrun and label formats need an output, named with -o")
    kind = (
        format_of(output or Path(), reading=False)
        if name is None
        else FORMATS.get(name) or target_format(output or Path(), name)
    )
    if kind in (None, FORMATS["jsonl"], FORMATS["csv"]):
        return None, kind is FORMATS["csv"]
    if resume:
        raise ValueError("--resume needs JSON Lines or CSV; `ftalign convert` turns those into other formats")
    return kind, False


def _open(stack: ExitStack, output: Path | None, settings: dict[str, Any], resume: bool) -> tuple[Any, Counter[str]]:
    from ftalign.io import job_output

    if output is None or is_stream(output):
        return sys.stdout if output is None else stack.enter_context(output.open("w", **job_output.TEXT)), Counter()
    file, done = (
        job_output.resume(output, settings) if resume else (job_output.start_afresh(output, settings), Counter())
    )
    return stack.enter_context(file), done


def _identity(sources: Sources, model: str, boxes: Path | None) -> dict[str, Any]:
    """What a resumed job must share with the one before, beside its options."""
    from ftalign.aligner import model_path

    return {
        "model": _digest(model_path(model)),
        "boxes": boxes and _digest(boxes),
        "label inputs": bool(sources.listed),
        # Relative names mean other pictures in another folder.
        "working folder": None if all(map(os.path.isabs, sources.pictures)) else str(Path.cwd()),
    }


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _not_done(pictures: list[str], done: Counter[str]) -> Iterator[str]:
    for name in pictures:
        if done and done[key := os.path.abspath(name)]:  # noqa: PTH100
            done[key] -= 1
        else:
            yield name


def _draw(name: str, faces: "ftalign.Faces", path: Path) -> Exception | None:
    from ftalign.io.images import write_picture

    try:
        write_picture(ftalign.draw(name, faces), path)
    except (ValueError, OSError) as error:
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise
        return ValueError(f"{name}: could not be drawn to {path}: {error}")
    return None
