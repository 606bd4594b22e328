"""Writing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4


def is_device_or_pipe(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once the block has ended well."""
    with suppress(FileNotFoundError):
        path.stat()  # Unlike `resolve`, this raises for a link that leads to itself.
    path = path.resolve()
    if is_device_or_pipe(path):  # It must stay what it is.
        yield path
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes, durable: bool = False) -> None:
    """With `durable` it also outlasts a loss of power, at the price of waiting for the disk."""
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(content)
        if durable and partial.is_file():
            file.flush()
            os.fsync(file.fileno())
