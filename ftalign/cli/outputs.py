"""Messages, and the guards round what a command writes."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

import typer
from tqdm import tqdm

from ftalign.io.atomic import is_device_or_pipe
from ftalign.io.folders import PICTURE_SUFFIXES

# A file with one of these endings is expected to be of that format.
KNOWN_SUFFIXES = PICTURE_SUFFIXES | {
    *(".jsonl", ".json", ".csv", ".tsv", ".tps", ".xml", ".pts", ".asf", ".nts", ".yaml", ".yml", ".toml"),
    *(".xlsx", ".xls", ".ods", ".parquet", ".feather", ".h5", ".hdf5", ".npy", ".npz", ".mat", ".pkl", ".sqlite"),
    *(".safetensors", ".onnx", ".pt", ".pth", ".html", ".htm", ".pdf", ".svg", ".docx", ".md"),
    *(".mp4", ".mov", ".mkv", ".avi", ".webm", ".zip", ".gz", ".tar", ".bz2", ".xz", ".zst"),
}


def print_message(message: object) -> None:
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
    for output in outputs:
        with suppress(FileNotFoundError):
            output.stat()  # Raises for a link that leads to itself, or a file in the place of a folder.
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


def check_ending(output: Path | None, content: str, *fitting: str) -> None:
    """Raise if the name promises another format than `content`, for which these endings are right."""
    if output is not None and output.suffix.lower() in KNOWN_SUFFIXES.difference(fitting) and not output.is_dir():
        advice = f"; end it in {', '.join(fitting)}" if fitting else ""
        raise ValueError(f"{output}: {output.suffix} cannot be written here, only {content}{advice}")


def finish(failed: int, total: int, has_results: bool) -> None:
    """Exit with the status of a job of which some pictures failed."""
    if failed:
        print_message(f"{failed} of {total} pictures failed" + ("" if has_results else ", so no file was written"))
        raise typer.Exit(1 if has_results else 2)
