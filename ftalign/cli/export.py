"""`ftalign export`."""

from pathlib import Path
from typing import Annotated

import typer

import ftalign
from ftalign.cli import options
from ftalign.cli.outputs import check_ending, check_outputs, check_writable, print_message, writing


def export(
    target: Annotated[Path | None, typer.Argument(help="The same as -o.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The ONNX file to write.")] = None,
    model: options.Model = "hybrid",
    boxes: Annotated[bool, typer.Option("--boxes", help="Take boxes as a second input, and hold no detector.")] = False,
    detector: options.FaceDetector = None,
    min_size: options.MinSize = None,
    min_score: options.MinScore = 0.5,
    rotations: options.Rotations = None,
    max_faces: options.MaxFaces = None,
    min_quality: options.MinFoundQuality = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a hybrid model as one ONNX file, which runs without torch. The options are fixed in it."""
    if target is not None and output is not None:
        raise ValueError(f"got two files to write, {target} and {output}; name the model with --model")
    if (output := output or target) is None:
        raise ValueError("name the file to write with -o")
    search = options.search_options(min_size, min_score, rotations, max_faces, min_quality)
    check_ending(output, "ONNX", ".onnx")
    check_outputs([output], [model], overwrite)
    check_writable([output])
    aligner = ftalign.load(model, "cpu", detector=detector)
    try:
        with writing(output):
            aligner.export(output, boxes=boxes, **search)
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from None
    print_message(f"wrote {output}")
