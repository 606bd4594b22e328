"""Options and guards that several commands share."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
from tqdm import tqdm

ModelOption = Annotated[str, typer.Option("--model", help="A shipped model's name, or a model file.")]
DeviceOption = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. By default CUDA, if there is a card.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace existing outputs, but never an input.")]


def complain(message: object) -> None:
    """Print to standard error, above any progress bar."""
    if isinstance(message, OSError) and message.filename:
        message = f"{message.filename}: {message.strerror}"
    tqdm.write(f"ftalign: {message}", sys.stderr)


def check_outputs(outputs: Iterable[Path], inputs: Iterable[str | Path], overwrite: bool) -> None:
    """Raise, before any work is done, if an output would replace something that it must not."""
    # Files are compared by identity, which sees through links and letter case.
    existing = {_identity(output): output for output in outputs if output.is_file()}
    if not existing:
        return
    for source in map(Path, inputs):
        if source.is_file() and _identity(source) in existing:
            raise ValueError(f"{existing[_identity(source)]} is an input, so it will not be replaced")
    if not overwrite:
        raise ValueError(f"{next(iter(existing.values()))} exists; pass --overwrite to replace it")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
