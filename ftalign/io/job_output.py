"""The output file of a long job: one writer at a time, and a way to go on after a kill."""

import csv
import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from filelock import FileLock, Timeout

from ftalign.io.atomic import replacing, write_whole

TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}


def settings_file(output: Path) -> Path:
    return output.with_name(f"{output.name}.job")


@contextmanager
def sole_writer(output: Path) -> Iterator[None]:
    """Raise if another process is writing this file. The system frees the lock when its holder dies."""
    real = output.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(real.with_name(f".{real.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(f"{output}: another job is writing it") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes it on release.
            Path(lock.lock_file).unlink()
        lock.release()


def start_afresh(output: Path, settings: dict[str, Any]) -> TextIO:
    # Emptied first, so that a kill never leaves old records under new settings.
    file = output.open("w", **TEXT)
    write_whole(settings_file(output), json.dumps(settings, indent=2).encode())
    return file


def resume(output: Path, settings: dict[str, Any]) -> tuple[TextIO, Counter[str]]:
    """The file to append to, and how often each picture's absolute path is in it.

    Records of failures and whatever may be half written are dropped, so that those pictures are done again.
    `settings["csv"]` says which kind of file it is.
    """
    if not output.is_file() or not output.stat().st_size:
        return start_afresh(output, settings), Counter()
    _check_settings(output, settings)
    done: Counter[str] = Counter()
    with output.open(**TEXT) as old, replacing(output) as partial, partial.open("w", **TEXT) as new:
        for image, text in _csv_records(old) if settings["csv"] else _json_records(old, output):
            if image is not None:
                done[os.path.abspath(image)] += 1  # noqa: PTH100
            new.write(text)
    return output.open("a", **TEXT), done


def _check_settings(output: Path, settings: dict[str, Any]) -> None:
    try:
        earlier = dict(json.loads(settings_file(output).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        cause = f"{settings_file(output).name}, which says how it was made, is missing or damaged"
        raise ValueError(f"{output} cannot be resumed: {cause}") from None
    if changed := [
        f"{key} was {earlier.get(key)}, now {now}" for key, now in settings.items() if earlier.get(key) != now
    ]:
        raise ValueError(f"{output} was made with other settings, which will not be mixed: {'; '.join(changed)}")


def _json_records(file: TextIO, path: Path) -> Iterator[tuple[str | None, str]]:
    for number, line in enumerate(file, 1):
        try:
            if line.endswith("\n") and line.strip() and "error" not in (record := json.loads(line)):
                yield os.fspath(record["image"]), line
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{path}, line {number}: not a record of this job, so it cannot be resumed") from None


def _csv_records(file: TextIO) -> Iterator[tuple[str | None, str]]:
    """The header, and each picture's rows but the last one's, which may lack some."""
    lines: list[str] = []

    def whole_lines() -> Iterator[str]:
        for line in file:
            if line.endswith("\n"):
                lines.append(line)
                yield line

    image, text = None, ""
    for number, row in enumerate(csv.reader(whole_lines())):
        if number and row and row[0] != image:
            yield image, text
            image, text = row[0], ""
        text += "".join(lines)
        lines.clear()
