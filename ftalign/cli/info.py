"""`ftalign info`."""

from typing import Annotated

import typer

import ftalign
from ftalign.cli import options


def info(
    path: Annotated[str | None, typer.Argument(metavar="[MODEL]", help="The same as --model.")] = None,
    model: options.Model = "hybrid",
) -> None:
    """Describe a model, the terms of its training data, and the devices that it can run on."""
    import torch

    from ftalign.models.description import describe_model

    gpus = [f"cuda:{n} ({torch.cuda.get_device_name(n)})" for n in range(torch.cuda.device_count())]
    lines = {
        "ftalign": f"{ftalign.__version__}, torch {torch.__version__}",
        "devices": ", ".join([*gpus, "cpu"]),
        "model": path or model,
        **describe_model(ftalign.load(path or model, "cpu").model),
    }
    for label, text in lines.items():
        print(f"{label + ':':16}{text}")
