"""`ftalign eval`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import ftalign
from ftalign.cli.shared import DeviceOption, ModelOption


def evaluate(
    data: Annotated[Path, typer.Argument(help="A folder of pictures with .pts files.")],
    boxes: Annotated[Path | None, typer.Option(help="A CSV of image,x1,y1,x2,y2 to start from.")] = None,
    model: ModelOption = "hybrid",
    device: DeviceOption = None,
) -> None:
    """Measure a model on labelled pictures, and print the figures as JSON."""
    report = ftalign.evaluate(ftalign.load(model, device), ftalign.read_dataset(data, boxes))
    figures = {name: value if value is None else round(value, 3) for name, value in report.summary().items()}
    print(json.dumps(figures, indent=2))
