"""Messages, and the guards round what a command writes."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

from tqdm import tqdm

from ftalign.io.atomic import is_device_or_pipe, write_whole

if TYPE_CHECKING:
    from ftalign.io.labels.formats import Format
    from ftalign.io.labels.specimens import Labels


def complain(message: object) -> None:
    """Print to standard error, above any progress bar."""
    if isinstance(message, OSError) and message.filename:
        message = f"{message.filename}: {message.strerror}"
    tqdm.write(f"ftalign: {message}", sys.stderr)


def check_outputs(outputs: Iterable[Path], inputs: Iterable[str | Path], overwrite: bool) -> None:
    """Raise, before any work is done, if an output would replace something that it must not."""
    # Files are compared by identity, which sees through links and letter case.
    outputs = list(outputs)
    if len(set(map(os.path.abspath, outputs))) < len(outputs):
        raise ValueError("two outputs have the same name")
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


def check_writable(outputs: Iterable[Path]) -> None:
    """Raise now, and not after minutes of work."""
    for output in outputs:
        if output.is_dir():
            raise ValueError(f"{output} is a folder; name a file")
        output.parent.mkdir(parents=True, exist_ok=True)
        with writing(output):
            TemporaryFile(dir=output.parent).close()


def is_stream(output: Path | None) -> bool:
    """Whether this is standard output, a device or a pipe."""
    return output is None or is_device_or_pipe(output)


@contextmanager
def writing(output: Path | None) -> Iterator[None]:
    """Name the output in the errors of a full disk and a closed pipe, which name no file."""
    try:
        yield
    except OSError as error:
        output = None if isinstance(error, BrokenPipeError) and not is_stream(output) else output
        if output is None:
            # Python would try the dead output again as it exits, and print a traceback.
            sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
        name = error.filename if error.filename and not str(error.filename).endswith(".partial") else output
        raise ValueError(f"{name or 'standard output'}: {error.strerror or error}; the job has stopped") from error


def save_labels(
    labels: "Labels",
    output: Path,
    kind: "Format",
    y_up: bool | None,
    inputs: Iterable[str | Path],
    overwrite: bool,
    also_lost: Sequence[str] = (),
) -> None:
    from ftalign.io.labels.writing import losses, render_labels

    try:
        files = render_labels(labels, output, kind, y_up)
    except ValueError as error:
        raise ValueError(f"this format needs each picture's size; --pictures names their folder. {error}") from error
    check_outputs(files, inputs, overwrite)
    with writing(output):
        for file, content in files.items():
            write_whole(file, content)
    if lost := [*losses(labels, kind), *also_lost]:
        complain(f"{output} cannot hold, and so lacks: {', '.join(lost)}")
