"""`ftalign track`."""

import json
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

import ftalign
from ftalign.cli import options
from ftalign.cli.outputs import check_outputs, complain, is_stream, writing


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
    device: options.Device = None,
    compile: options.Compile = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Follow faces through a video. Exits 1 if it is damaged, after doing the frames that can be read."""
    import numpy as np

    from ftalign.io.job_output import TEXT, sole_writer
    from ftalign.io.records import face_records
    from ftalign.io.video import Video, VideoError, VideoWriter
    from ftalign.runtime import progress_bar

    check_outputs(filter(None, (output, draw)), [video, model], overwrite)
    search = options.search_options(min_size, min_score, rotations)
    tracker = ftalign.Tracker(
        ftalign.load(model, device, compile), detect_every=detect_every, smoothing=smoothing, **search
    )
    try:
        frames = Video(video)
        with writing(output), ExitStack() as stack:
            if output is not None and not is_stream(output):
                stack.enter_context(sole_writer(output))
            drawing = None if draw is None else stack.enter_context(closing(VideoWriter(draw, frames.rate)))
            file = sys.stdout if output is None else stack.enter_context(output.open("w", **TEXT))
            for number, frame in enumerate(stack.enter_context(progress_bar(iterable=frames, unit="frame"))):
                faces = tracker(frame.pixels())
                width, height = faces.image_sizes[0]
                record = {"frame": number, "time": round(frame.time, 4), "width": width, "height": height}
                print(json.dumps(record | {"faces": face_records(faces)}), file=file, flush=True)
                if drawing is not None:
                    drawing.write(np.asarray(ftalign.draw(frame.pixels(colour=True), faces)), frame.time)
    except VideoError as error:
        complain(error)
        raise typer.Exit(1) from None
