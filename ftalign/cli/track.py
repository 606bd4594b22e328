"""`ftalign track`."""

import json
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

import ftalign
from ftalign.cli import options
from ftalign.cli.outputs import check_ending, check_outputs, is_stream, print_message, writing


def track(
    video: Annotated[Path, typer.Argument(help="A video file.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="JSON Lines, one record a frame.")] = None,
    draw: Annotated[Path | None, typer.Option(help="A video to write, with the results drawn on.")] = None,
    detect_every: Annotated[int, typer.Option(min=1, help="Frames between searches for new faces.")] = 30,
    smoothing: Annotated[float, typer.Option(min=0, help="How strongly points are steadied; 0 is not at all.")] = 1.0,
    min_size: options.MinSize = None,
    min_score: options.MinScore = 0.5,
    rotations: options.Rotations = None,
    model: options.Model = "hybrid",
    detector: options.FaceDetector = None,
    device: options.Device = None,
    compile: options.Compile = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Follow faces through a video. Exits 1 if it is damaged, after doing the frames that can be read."""
    import numpy as np

    from ftalign.cli.job_output import TEXT, sole_writer
    from ftalign.cli.records import face_records
    from ftalign.display.progress import progress_bar
    from ftalign.io.video import Video, VideoError, VideoWriter

    check_ending(output, "JSON Lines", ".jsonl")
    check_outputs(filter(None, (output, draw)), [video, model], overwrite)
    search = options.search_options(min_size, min_score, rotations)
    tracker = ftalign.Tracker(
        ftalign.load(model, device, compile, detector=detector),
        detect_every=detect_every,
        smoothing=smoothing,
        **search,
    )
    frames, file = Video(video), None
    with writing(output), ExitStack() as stack:
        if output is not None and not is_stream(output):
            stack.enter_context(sole_writer(output))
        drawing = None if draw is None else stack.enter_context(closing(VideoWriter(draw, frames.rate)))
        try:
            for number, frame in enumerate(stack.enter_context(progress_bar(iterable=frames, unit="frame"))):
                faces = tracker(frame.pixels())
                if drawing is not None:
                    drawing.write(np.asarray(ftalign.draw(frame.pixels(colour=True), faces)), frame.time)
                # Opened only now, so that a job which cannot start leaves an old output as it was.
                file = file or (sys.stdout if output is None else stack.enter_context(output.open("w", **TEXT)))
                width, height = faces.image_sizes[0]
                record = {"frame": number, "time": round(frame.time, 4), "width": width, "height": height}
                print(json.dumps(record | {"faces": face_records(faces)}), file=file, flush=True)
        except VideoError as error:
            print_message(error)
            raise typer.Exit(1 if file else 2) from None
