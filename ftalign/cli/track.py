"""`ftalign track`."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import ftalign
from ftalign.cli import options
from ftalign.cli.outputs import check_ending, check_outputs, check_writable, is_stream, print_message, writing
from ftalign.cli.turns import check_head_pose

if TYPE_CHECKING:
    from ftalign.cli.track_output import DeepLabCutRows, FaceRows, FrameRecords

# They are held in memory until the video ends.
MOST_DOUBTFUL = 500


def track(
    video: Annotated[Path, typer.Argument(help="A video file.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="JSON Lines, or CSV by its ending.")] = None,
    kind: Annotated[
        Literal["jsonl", "csv", "dlc"] | None,
        typer.Option("--format", help="dlc is DeepLabCut's CSV. By default the ending of -o."),
    ] = None,
    draw: Annotated[Path | None, typer.Option(help="A video to write, with the results drawn on.")] = None,
    draw_pose: options.DrawPose = False,
    save_doubtful: Annotated[
        Path | None, typer.Option(help="A folder for the frames that are fitted worst, with labels to correct.")
    ] = None,
    doubtful_count: Annotated[int, typer.Option(min=1, max=MOST_DOUBTFUL, help="The most frames to save.")] = 20,
    doubtful_format: Annotated[
        Literal["csv", "dlc", "labelme", "coco", "xml", "tps"], typer.Option(help="The format of their labels.")
    ] = "csv",
    detect_every: Annotated[int, typer.Option(min=1, help="Frames between searches for new faces.")] = 30,
    smoothing: Annotated[float, typer.Option(min=0, help="How strongly points are steadied; 0 is not at all.")] = 1.0,
    min_size: options.MinSize = None,
    min_score: options.MinScore = 0.5,
    min_quality: options.MinFoundQuality = None,
    max_faces: options.MaxFaces = None,
    rotations: options.Rotations = None,
    model: options.Model = "hybrid",
    detector: options.FaceDetector = None,
    device: options.Device = None,
    compile: options.Compile = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Follow faces through a video. Exits 1 if it is damaged, after doing the frames that can be read."""
    import numpy as np

    from ftalign.cli.doubtful import DoubtfulFrames
    from ftalign.cli.job_output import sole_writer
    from ftalign.display.progress import progress_bar
    from ftalign.io.video import Video, VideoError, VideoWriter

    kind = kind or ("csv" if output and output.suffix.lower() == ".csv" else None)
    fitting = [".jsonl", ".csv"] if kind is None else [".jsonl" if kind == "jsonl" else ".csv"]
    check_ending(output, "JSON Lines or CSV" if kind is None else kind, *fitting)
    check_ending(save_doubtful, "a folder of frames")
    doubtful = save_doubtful and DoubtfulFrames(video, save_doubtful, doubtful_count, doubtful_format)
    outputs = [*filter(None, (output, draw)), *(doubtful.files_at_risk() if doubtful else ())]
    check_outputs(outputs, [video, model], overwrite)
    search = options.search_options(min_size, min_score, rotations, max_faces, min_quality)
    aligner = ftalign.load(model, device, compile, detector=detector)
    check_head_pose(aligner, model, None, draw_pose, draw)
    tracker = ftalign.Tracker(aligner, detect_every=detect_every, smoothing=smoothing, **search)
    frames, target, status = Video(video), None, 0
    check_writable([save_doubtful / video.name] if save_doubtful else [])
    with writing(output), ExitStack() as stack:
        if output is not None and not is_stream(output):
            stack.enter_context(sole_writer(output))
        drawing = None if draw is None else stack.enter_context(closing(VideoWriter(draw, frames.rate)))
        try:
            for number, frame in enumerate(stack.enter_context(progress_bar(iterable=frames, unit="frame"))):
                faces = tracker(frame.pixels())
                if drawing is not None:
                    drawn = ftalign.draw(frame.pixels(colour=True), faces, head_pose=draw_pose)
                    drawing.write(np.asarray(drawn), frame.time)
                # Opened only now, so that a job which cannot start leaves an old output as it was.
                target = target or _open(output, kind, aligner, stack)
                target.add(number, round(frame.time, 4), faces)
                if doubtful:
                    doubtful.add(number, frame, faces)
        except VideoError as error:
            print_message(error)
            status = 1 if target else 2
    if doubtful and target:
        with writing(save_doubtful):
            doubtful.save(overwrite)
    raise typer.Exit(status)


def _open(
    output: Path | None, kind: str | None, aligner: ftalign.Aligner, stack: ExitStack
) -> FrameRecords | FaceRows | DeepLabCutRows:
    from ftalign.cli.job_output import TEXT
    from ftalign.cli.track_output import DeepLabCutRows, FaceRows, FrameRecords

    file = sys.stdout if output is None else stack.enter_context(output.open("w", **TEXT))
    if kind == "dlc":
        return DeepLabCutRows(file, aligner.model, stack, output.parent if output and not is_stream(output) else None)
    return FaceRows(file, aligner.model) if kind == "csv" else FrameRecords(file)
