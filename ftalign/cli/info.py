"""`ftalign info`."""

from typing import Annotated

import typer

import ftalign
from ftalign.cli.shared import ModelOption


def info(
    path: Annotated[str | None, typer.Argument(metavar="[MODEL]", help="The same as --model.")] = None,
    model: ModelOption = "hybrid",
) -> None:
    """Describe a model, the terms of its training data, and the devices that it can run on."""
    import torch

    loaded = ftalign.load(path or model, "cpu").model
    layout, assessor, detector = loaded.layout, loaded.assessor, loaded.detector
    normaliser = "the centroid size"
    if layout.normaliser:
        normaliser = "the distance from {} to {}".format(*(layout.names[point] for point in layout.normaliser))
    cards = [f"cuda:{n} ({torch.cuda.get_device_name(n)})" for n in range(torch.cuda.device_count())]
    lines = {
        "ftalign": f"{ftalign.__version__}, torch {torch.__version__}",
        "devices": ", ".join([*cards, "cpu"]),
        "model": f"{path or model} (method {loaded.method}, {len(layout)} points)",
        "tolerances": f"fit {assessor.fit_tolerance:.1%} and point {assessor.point_tolerance:.1%} of {normaliser}",
        "landmark data": loaded.provenance.data,
        "landmark terms": loaded.provenance.terms,
        "detector": "none, so calls need boxes and the shipped detector's terms do not apply",
    }
    if detector is not None:
        lines["detector"] = f"trained on {detector.provenance.data}"
        lines["detector terms"] = detector.provenance.terms
    for label, text in lines.items():
        print(f"{label + ':':16}{text}")
