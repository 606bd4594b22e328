"""`ftalign eval`."""

import json
from typing import Annotated

import typer

import ftalign
from ftalign.cli import options
from ftalign.cli.labelled import read_data, training_config
from ftalign.cli.outputs import check_ending, check_outputs, check_writable, print_message


def evaluate(
    data: options.DataAndCorrections,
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
    split: options.Split = None,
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
    from ftalign.data.labels.finding import held_out_split

    if folds is None and any(option is not None for option in (method, detector, config, seed)):
        raise ValueError("--method, --detector, --config and --seed are for training, so they need --folds")
    if folds is not None and model is not None:
        raise ValueError("--folds trains its own models, so it takes --method and not --model")
    check_ending(report, "a web page", ".html", ".htm")
    if folds is None and split is None and (split := held_out_split(data[0])):
        print_message(f"{data[0]}: its {split} split is measured on; --split chooses")
    labelled, reads = read_data(data, boxes, layout, group, points, y_up, pictures, curves, split)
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
