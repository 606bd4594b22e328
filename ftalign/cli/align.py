"""`ftalign align`."""

import errno
import hashlib
import os
from collections.abc import Iterable
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ftalign
from ftalign.backend.memory import NO_ROOM, is_out_of_memory
from ftalign.cli import options
from ftalign.cli.job_output import JobOutput, Journal, job_file, sole_writer
from ftalign.cli.outputs import check_ending, check_outputs, check_writable, finish, is_stream, print_message, writing
from ftalign.cli.shards import Shard, under_torchrun
from ftalign.cli.sources import Sources, drawing_paths, gather_sources
from ftalign.cli.turns import check_head_pose, within_turn
from ftalign.io.folders import is_picture, may_be_dicom

if TYPE_CHECKING:
    from ftalign.cli.doubtful import DoubtfulPictures
    from ftalign.cli.result_output import LabelOutput, RecordOutput
    from ftalign.data.labels.formats import Format
    from ftalign.pipeline.streaming import Result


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
    draw_pose: options.DrawPose = False,
    min_size: options.MinSize = None,
    min_score: options.MinScore = 0.5,
    min_quality: options.MinQuality = None,
    max_faces: options.MaxFaces = None,
    max_turn: options.MaxTurn = None,
    rotations: options.Rotations = None,
    model: options.Model = "hybrid",
    detector: options.FaceDetector = None,
    device: options.Device = None,
    compile: options.Compile = False,
    batch_size: options.BatchSize = None,
    shard: Annotated[str | None, typer.Option(help="I/N: do share I of N, counting from 0, into its own file.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the -o file, and try its failures again.")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Find faces and landmarks. Exits 1 if any picture failed, after doing all the others."""
    from ftalign.cli.doubtful import DoubtfulPictures
    from ftalign.cli.label_output import earlier_files
    from ftalign.cli.records import CsvWriter, JsonLinesWriter
    from ftalign.cli.result_output import LabelOutput, RecordOutput
    from ftalign.display.progress import progress_bar

    whole_format, as_csv = _output_format(output, kind, resume)
    # A format that is written whole keeps a poor fit's place, as missing points.
    search = options.search_options(min_size, min_score, rotations, max_faces, None if whole_format else min_quality)
    share, doubtful = Shard.read(shard), DoubtfulPictures()
    sources = gather_sources(inputs or [], listing, boxes, draw)
    pictures, output = sources.pictures[share.number :: share.total], output and share.output(output)
    everywhere = drawing_paths(sources, draw) if draw else {}
    drawings, reads = {name: everywhere[name] for name in pictures if name in everywhere}, [*sources.files(), model]
    file, drawn = None if is_stream(output) else output, list(set(drawings.values()))
    files = list({file, *(earlier_files(file, whole_format, pictures) if whole_format else ())}) if file else []
    check_outputs([*files, *drawn], reads, overwrite or bool(resume and file))
    check_writable([] if whole_format and whole_format.in_folder else files)
    aligner = ftalign.load(model, device, compile, detector=detector)
    if aligner.model.detector is None and boxes is None and not all(map(sources.are_results, pictures)):
        raise ValueError(f"{model} has no detector, so it needs --boxes")
    check_head_pose(aligner, model, max_turn, draw_pose, draw)

    with writing(output), sole_writer(file) if file else nullcontext(), ExitStack() as stack:
        target: LabelOutput | RecordOutput
        if whole_format and output:
            target = LabelOutput(output, whole_format, aligner.layout, sources, pictures, y_up, min_quality, overwrite)
        else:
            scaled = as_csv and any(may_be_dicom(name) and is_picture(Path(name)) for name in sources.pictures)
            writer = (
                CsvWriter(sources.listed, aligner.model, bool(y_up), scaled)
                if as_csv
                else JsonLinesWriter(sources.listed, aligner.layout)
            )
            job = None
            if file:
                chosen = {"detector": detector, "csv": as_csv, "y_up": y_up, "max_turn": max_turn, "DICOM": scaled}
                settings = _identity(sources, model, boxes) | search | chosen | {"shard": list(share)}
                journal = Journal.read(file)
                job = JobOutput(file, settings, writer.header, journal if resume else None)
                check_outputs([job_file(file)], reads, overwrite=True)
                check_outputs(journal.strangers(file, drawn), reads, overwrite)
                pictures = job.still_to_do(pictures, sources.pictures, drawings)
            target = RecordOutput(writer, output, job, stack, doubtful)
        results = aligner.stream([sources.to_stream(name, aligner) for name in pictures], batch_size, **search)
        bar = progress_bar(share.number > 0 and under_torchrun(), iterable=results, total=len(pictures), unit="picture")
        failed, empty = _write(
            pictures, stack.enter_context(bar), target, sources, drawings, draw_pose, max_turn, doubtful
        )
        poor = target.finish() if target.has_results or not pictures else 0
    if empty and (whole_format or as_csv):
        print_message(f"nothing was found in {empty} of {len(pictures)} pictures, so they are not in the output")
    if len(sources.pictures) > 1:
        doubtful.report()
    finish(failed, len(pictures), target.has_results)
    if poor:
        raise typer.Exit(1)


def _write(
    names: list[str],
    results: Iterable[Result],
    target: LabelOutput | RecordOutput,
    sources: Sources,
    drawings: dict[str, Path],
    draw_pose: bool,
    max_turn: float | None,
    doubtful: DoubtfulPictures,
) -> tuple[int, int]:
    """Count the pictures that failed, and those in which nothing was found."""
    failed = empty = 0
    for (_, faces, error), name in zip(results, names, strict=True):
        if not sources.gives_boxes(name):  # Given boxes are never filtered.
            faces = within_turn(faces, max_turn)
        if error is None:
            target.begin(name, drawings.get(name))
        # Drawn first, so that a picture with a record needs nothing more.
        if problem := error or (_draw(sources, draw_pose, name, faces, drawings[name]) if name in drawings else None):
            print_message(problem)
        target.add(name, faces, error)
        doubtful.add(name, faces.quality.tolist())
        failed, empty = failed + bool(problem), empty + (not error and not len(faces))
    return failed, empty


def _output_format(output: Path | None, name: str | None, resume: bool) -> tuple[Format | None, bool]:
    """The label format, if it is one that is written whole at the end; and whether the output is CSV."""
    from ftalign.data.labels.formats import FORMATS, format_of
    from ftalign.data.labels.writing import target_format

    if output is None and (resume or under_torchrun() or name not in (None, "jsonl", "csv")):
        raise ValueError("--resume, torchrun and label formats need an output, named with -o")
    if name is None:
        check_ending(output, "JSON Lines or a label format", *dict.fromkeys(kind.suffix for kind in FORMATS.values()))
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


def _identity(sources: Sources, model: str, boxes: Path | None) -> dict[str, Any]:
    """What a resumed job must share with the one before, beside its options."""
    from ftalign.models.shipped import model_path

    return {
        "model": _digest(model_path(model)),
        "boxes": boxes and _digest(boxes),
        "the label files' checksum": " ".join(map(_digest, sources.label_files)),
        # Relative names mean other pictures in another folder.
        "working folder": None if all(map(os.path.isabs, sources.pictures)) else str(Path.cwd()),
    }


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _draw(sources: Sources, head_pose: bool, name: str, faces: ftalign.Faces, path: Path) -> Exception | None:
    from ftalign.io.picture_files import write_picture

    try:
        write_picture(ftalign.draw(sources.picture(name), faces, head_pose=head_pose), path)
    except (ValueError, OSError) as error:
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise
        return ValueError(f"{name}: could not be drawn to {path}: {error}")
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return ValueError(f"{name}: its drawing {NO_ROOM}")
    return None
