"""`ftalign demo`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import ftalign
from ftalign.cli.shared import DeviceOption, ModelOption, OverwriteOption, check_outputs


def demo(
    picture: Annotated[Path | None, typer.Argument(help="By default a public-domain portrait.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write.")] = Path("ftalign-demo.png"),
    model: ModelOption = "hybrid",
    device: DeviceOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Draw landmarks on one picture."""
    from matplotlib.cbook import get_sample_data

    from ftalign.io.images import write_picture

    picture = picture or Path(get_sample_data("grace_hopper.jpg", asfileobj=False))
    check_outputs([output], [picture, model], overwrite)
    faces = ftalign.load(model, device)(picture)
    write_picture(ftalign.draw(picture, faces), output)
    print(f"Drew {len(faces)} {'face' if len(faces) == 1 else 'faces'}: {output}", file=sys.stderr)
