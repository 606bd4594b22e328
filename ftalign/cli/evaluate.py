"""`ftalign eval`."""

import json
from typing import Annotated

import typer

import ftalign
from ftalign.cli import options
from ftalign.cli.labelled import read_data, training_config
from ftalign.cli.outputs import check_ending, check_outputs, check_writable


def evaluate(
    data: options.Data,
    model: Annotated[
        str | None, typer.Option(help="A shipped model's name, or a model file. By default hybrid.")
    ] = None,
    folds: Annotated[int | None, typer.Option(help="Train this many models, and measure each on its own fold.")] = None,
    report: options.ReportFile = None,
    layout: options.LayoutFile = None,
    group: options.Group = None,
    points: options.Points = None,
    y_up: options.YUp = None,
    pictures: options.Pictures = None,
    curves: options.Curves = False,
    boxes: options.Boxes = None,
    method: Annotated[str | None, typer.Option(help="With --folds: hybrid, parts or hierarchy.")] = None,
    detector: options.Detector = None,
    config: options.Config = None,
    seed: options.Seed = None,
    device: options.Device = None,
    compile: options.Compile = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure a model on labelled pictures, or cross-validate training on them, and print the figures as JSON."""
    if folds is None and any(option is not None for option in (method, detector, config, seed)):
        raise ValueError("--method, --detector, --config and --seed are for training, so they need --folds")
    if folds is not None and model is not None:
        raise ValueError("--folds trains its own models, so it takes --method and not --model")
    check_ending(report, "a web page", ".html", ".htm")
    labelled, reads = read_data(data, boxes, layout, group, points, y_up, pictures, curves)
    if report is not None:
        check_outputs([report], [*reads, config or "", model or ""], overwrite)
        check_writable([report])
    if folds is None:
        measured = ftalign.evaluate(ftalign.load(model or "hybrid", device, compile), labelled)
    else:
        settings = training_config(method or "hybrid", config, detector, seed)
        measured = ftalign.cross_validate(labelled, folds, method or "hybrid", settings, device)
    figures = {
        name: float(f"{value:.5g}") if isinstance(value, float) else value for name, value in measured.summary().items()
    }
    print(json.dumps(figures, indent=2))
    if report is not None:
        measured.write_html(report)
