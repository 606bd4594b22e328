"""`ftalign train`."""

from pathlib import Path
from typing import Annotated

import typer

import ftalign
from ftalign.cli import options
from ftalign.cli.labelled import read_data, training_config
from ftalign.cli.outputs import check_ending, check_outputs, check_writable, print_message
from ftalign.cli.shards import under_torchrun


def train(
    data: options.DataAndCorrections,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write, such as mine.safetensors.")],
    method: options.Method = "hybrid",
    layout: options.LayoutFile = None,
    group: options.Group = None,
    points: options.Points = None,
    y_up: options.YUp = None,
    pictures: options.Pictures = None,
    curves: options.Curves = False,
    split: options.Split = None,
    boxes: options.Boxes = None,
    detector: options.Detector = None,
    config: options.Config = None,
    seed: options.Seed = None,
    report: options.ReportFile = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a model on labelled pictures. After a kill, the same command continues where it was."""
    from ftalign.backend import ranks
    from ftalign.backend.devices import has_gpu_to_itself, pick_device
    from ftalign.training.progress import clear_checkpoint

    settings = training_config(method, config, detector, seed)
    labelled, reads = read_data(data, boxes, layout, group, points, y_up, pictures, curves, split)
    outputs = [output, *filter(None, [report])]
    check_outputs(outputs, [*reads, *filter(None, [config])], overwrite)
    check_ending(output, "a model", ".safetensors")
    check_ending(report, "a web page", ".html", ".htm")
    check_writable(outputs)
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    with ranks.joined(pick_device(device), under_torchrun(), has_gpu_to_itself(device)):
        aligner = ftalign.train(labelled, method, settings, device, checkpoint=checkpoint)
        if ranks.rank():
            return
    aligner.save(output)
    clear_checkpoint(checkpoint)
    assert aligner.report is not None
    if report is not None:
        aligner.report.write_html(report)
    print_message(f"wrote {' and '.join(map(str, outputs))}")
