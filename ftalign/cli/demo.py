"""`ftalign demo`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import ftalign
from ftalign.cli import options
from ftalign.cli.outputs import check_outputs


def demo(
    picture: Annotated[Path | None, typer.Argument(help="By default a public-domain portrait.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write.")] = Path("ftalign-demo.png"),
    leaves: Annotated[
        Path | None, typer.Option(help="Instead, write made-up labelled leaves to train on here.")
    ] = None,
    model: options.Model = "hybrid",
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw landmarks on one picture."""
    from matplotlib.cbook import get_sample_data

    from ftalign.io.picture_files import write_picture

    if leaves is not None:
        _write_leaves(leaves, overwrite)
        return
    picture = picture or Path(get_sample_data("grace_hopper.jpg", asfileobj=False))
    check_outputs([output], [picture, model], overwrite)
    faces = ftalign.load(model, device)(picture)
    write_picture(ftalign.draw(picture, faces), output)
    print(f"Drew {len(faces)} {'face' if len(faces) == 1 else 'faces'}: {output}", file=sys.stderr)


def _write_leaves(folder: Path, overwrite: bool) -> None:
    from ftalign.practice import practice_files, write_leaves

    check_outputs(practice_files(folder), [], overwrite)
    write_leaves(folder)
    print(f"Wrote {folder / 'leaves.tps'}, its pictures, and unlabelled ones in {folder / 'more'}", file=sys.stderr)
