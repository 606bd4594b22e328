"""Options that several commands share."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ftalign.pipeline.search import Search

Model = Annotated[str, typer.Option("--model", help="A shipped model's name, or a model file.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. By default CUDA, if there is a GPU.")]
Compile = Annotated[bool, typer.Option("--compile", help="Faster on long jobs, after a slow start.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace existing outputs, but never an input.")]

Inputs = Annotated[
    list[str] | None, typer.Argument(help="Picture files, folders, globs, or label files that name pictures.")
]
Listing = Annotated[Path | None, typer.Option("--list", help="A file that names one picture a line.")]
BatchSize = Annotated[int | None, typer.Option(min=1, help="Pictures processed together.")]
MinSize = Annotated[
    float | None, typer.Option(help="The narrowest face to find, in pixels. By default 40, or a model's own.")
]
MinScore = Annotated[float, typer.Option(help="The lowest score to keep, from 0 to 1.")]
MinQuality = Annotated[
    float | None,
    typer.Option(
        min=0,
        max=1,
        help="The lowest quality of a fit to keep. By default 0.01 in formats that cannot hold it, else 0.",
    ),
]
MinFoundQuality = Annotated[
    float | None, typer.Option(min=0, max=1, help="The lowest quality to keep. It is the fit's, not the photo's.")
]
MaxFaces = Annotated[
    int | None, typer.Option(min=1, help="The most faces to keep in a picture, by score. By default the model's limit.")
]
MaxTurn = Annotated[
    float | None, typer.Option(min=0, max=180, help="The largest absolute yaw to keep, in degrees. Needs head pose.")
]
DrawPose = Annotated[bool, typer.Option("--draw-pose", help="With --draw, also draw the axes of each head.")]
FaceDetector = Annotated[
    Literal["network", "cascade"] | None,
    typer.Option("--detector", help="A shipped face detector, in place of the model's own."),
]
Rotations = Annotated[str | None, typer.Option(help="The quarter turns to search, such as 0,90,270.")]

LABELS = "A TPS, CSV, dlib XML or COCO file, or a folder of DeepLabCut, YOLO pose, LabelMe, .pts or .asf labels."
Data = Annotated[Path, typer.Argument(help=LABELS)]
DataAndCorrections = Annotated[list[Path], typer.Argument(help=f"{LABELS} Later ones correct earlier ones.")]
Split = Annotated[
    str | None, typer.Option(help="Of a YOLO set: train, val or test. By default train, or val to measure a model on.")
]
Format = Annotated[
    str | None,
    typer.Option(
        "--format", help="pts, asf, xml, tps, coco, csv, csv-long, dlc, yolo or labelme; by default the ending of -o."
    ),
]
YUp = Annotated[
    bool | None, typer.Option("--y-up/--y-down", help="Which way y counts. By default up in TPS, down in CSV.")
]
Pictures = Annotated[Path | None, typer.Option(help="The pictures' folder, if they are not near the labels.")]
Curves = Annotated[bool, typer.Option("--curves", help="Add the points of TPS curves after the landmarks.")]
Boxes = Annotated[Path | None, typer.Option(help="A CSV of image,x1,y1,x2,y2 to start from.")]
LayoutFile = Annotated[Path | None, typer.Option("--layout", help="A TOML file of names, mirror pairs and contours.")]
Group = Annotated[
    str | None, typer.Option(help="A column, or a pattern on the picture's name, that gives the subject.")
]
Points = Annotated[str | None, typer.Option(help="The points to use, counting from 0, such as 0,3,13-57.")]
Method = Annotated[str, typer.Option(help="hybrid, parts or hierarchy.")]
Config = Annotated[Path | None, typer.Option(help="A TOML file of training settings.")]
Detector = Annotated[
    str | None, typer.Option(help="What finds objects: auto, shipped, network, cascade, boosted, whole or none.")
]
Seed = Annotated[int | None, typer.Option(help="The same seed repeats a training run.")]
ReportFile = Annotated[
    Path | None, typer.Option("--report", help="An HTML page to write, with plots and suspect labels.")
]


def search_options(
    min_size: float | None,
    min_score: float,
    rotations: str | None,
    max_faces: int | None = None,
    min_quality: float | None = None,
) -> dict[str, Any]:
    try:
        turns = None if rotations is None else [int(turn) for turn in rotations.split(",")]
    except ValueError:
        raise ValueError(f"--rotations must be degrees with commas, such as 0,90, got {rotations!r}") from None
    return asdict(Search(min_size, min_score, turns, max_faces, min_quality))


def point_list(text: str, count: int) -> list[int]:
    try:
        bounds = [[int(end) for end in item.split("-", 1)] for item in text.split(",")]
    except ValueError:
        bounds = []
    if not bounds or any(not 0 <= ends[0] <= ends[-1] < count for ends in bounds):
        raise ValueError(f"--points must list numbers or ranges from 0 to {count - 1}, such as 0,3-5, got {text!r}")
    return [point for ends in bounds for point in range(ends[0], ends[-1] + 1)]
