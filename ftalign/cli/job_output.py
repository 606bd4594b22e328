"""The output file of a long job: one writer at a time, and a way to go on after a kill.

`OUTPUT.job` is JSON Lines: the job's settings, then an entry for each picture, written before its drawing and record.
"""

import csv
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self, TextIO

from filelock import FileLock, Timeout

from ftalign.cli.outputs import print_message
from ftalign.io.atomic import replacing, write_whole
from ftalign.io.folders import file_stamp

TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}
MARK = "ftalign job"


class Entry(NamedTuple):
    """A picture's `file_stamp` before it was read, and where it was drawn."""

    stamp: list[int] | None
    drawing: str | None


class Record(NamedTuple):
    """A picture's part of the output, and its faces' `qualities`."""

    image: str
    text: str
    qualities: list[float]


def job_file(output: Path) -> Path:
    return output.with_name(f"{output.name}.job")


def _key(path: str | Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100


class Journal(NamedTuple):
    """What an earlier run wrote in its job file. `settings` is None if there is none, or it is a stranger's."""

    settings: dict[str, Any] | None
    entries: dict[str, Entry]

    @classmethod
    def read(cls, output: Path) -> Self:
        settings, entries = None, {}
        # A kill may have cut the last line.
        with suppress(ValueError, KeyError, TypeError, RecursionError), ExitStack() as stack:
            if job_file(output).is_file():
                file = stack.enter_context(job_file(output).open("rb"))
                settings = dict(json.loads(file.readline(1 << 20))[MARK])
                for image, *entry in map(json.loads, file):
                    entries[image] = Entry(*entry)
        return cls(settings, entries)

    def strangers(self, output: Path, drawings: Sequence[Path]) -> list[Path]:
        """The job file and the drawings, unless the earlier run wrote them."""
        drawn = {entry.drawing for entry in self.entries.values()}
        return [job_file(output)] * (self.settings is None) + [path for path in drawings if _key(path) not in drawn]


@contextmanager
def sole_writer(output: Path) -> Iterator[None]:
    """Raise if another process is writing this file. The system frees the lock when its holder dies."""
    real = output.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(real.with_name(f".{real.name}.ftalign-lock"), timeout=0)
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


class JobOutput:
    """Records for a file, which stays as it was until `open` is called."""

    def __init__(self, path: Path, settings: dict[str, Any], header: str, earlier: Journal | None) -> None:
        """A job is resumed from the `earlier` journal. A CSV file has a `header`."""
        self.path, self.settings, self.header = path, settings, header
        self._entries = earlier.entries if earlier else {}
        self._resumed = earlier is not None and path.is_file() and path.stat().st_size > 0
        self._kept: set[int] = set()
        self._stamps: dict[str, list[int] | None] = {}
        if earlier is not None and self._resumed:
            _check_settings(path, earlier.settings, settings)

    def still_to_do(self, pictures: list[str], elsewhere: Sequence[str], drawings: Mapping[str, Path]) -> list[str]:
        """Keep the records of unchanged pictures, unless they lack a drawing or now belong to a shard `elsewhere`.

        Records of failures and whatever may be half written are dropped, so that those pictures are done again.
        """
        self._stamps = {name: file_stamp(name) for name in pictures}
        if not self._resumed:
            return pictures
        names, wanted = {_key(name): name for name in pictures}, Counter(map(_key, pictures))
        given_away, outdated = set(map(_key, elsewhere)), 0
        for number, (image, *_) in enumerate(self._records()):
            entry = self._entries.get(key := _key(image))
            if entry is None or entry.stamp != file_stamp(key):
                outdated += 1
            elif key not in names:
                self._kept.update([number] * (key not in given_away))
            elif wanted[key] and ((drawing := drawings.get(names[key])) is None or _is_drawn(entry, drawing)):
                self._kept.add(number)
                wanted[key] -= 1
        if outdated:
            print_message(
                f"{outdated} pictures have changed or gone since their records were made, which no longer count"
            )
        left = []
        for name in pictures:
            left += [name] * (wanted[_key(name)] > 0)
            wanted[_key(name)] -= 1
        return left

    def has_results(self) -> bool:
        return bool(self._kept)

    def open(self, stack: ExitStack, on_kept: Callable[[str, list[float]], None]) -> TextIO:
        """Put the kept records in the old file's place, and pass each one's picture and qualities to `on_kept`."""
        if self._resumed:
            # The old file is closed first, since Windows replaces none that is open.
            with replacing(self.path) as partial, partial.open("w", **TEXT) as new:
                new.write(self.header)
                for number, record in enumerate(self._records()):
                    if number in self._kept:
                        new.write(record.text)
                        on_kept(record.image, record.qualities)
        # Emptied first, so that a kill never leaves old records under new settings.
        file = stack.enter_context(self.path.open("a" if self._resumed else "w", **TEXT))
        file.write("" if self._resumed else self.header)
        lines = [{MARK: self.settings}, *([image, *entry] for image, entry in self._entries.items())]
        write_whole(job_file(self.path), "".join(f"{json.dumps(line)}\n" for line in lines).encode())
        self._journal = stack.enter_context(job_file(self.path).open("a", **TEXT))
        return file

    def begin(self, name: str, drawing: Path | None) -> None:
        """Note a picture, before anything is written for it."""
        drawn = _key(drawing) if drawing else self._entries.get(_key(name), Entry(None, None)).drawing
        print(json.dumps([_key(name), self._stamps[name], drawn]), file=self._journal, flush=True)

    def _records(self) -> Iterator[Record]:
        with self.path.open(**TEXT) as file:
            yield from _csv_records(file, self.path) if self.header else _json_records(file, self.path)


def _is_drawn(entry: Entry, drawing: Path) -> bool:
    return entry.drawing == _key(drawing) and drawing.is_file()


def _check_settings(output: Path, earlier: dict[str, Any] | None, settings: dict[str, Any]) -> None:
    if earlier is None:
        cause = f"{job_file(output).name}, which says how it was made, is missing, damaged or of another version"
        raise ValueError(f"{output} cannot be resumed: {cause}")
    if changed := [
        f"{key} was {earlier.get(key)}, now {now}" for key, now in settings.items() if earlier.get(key) != now
    ]:
        raise ValueError(f"{output} was made with other settings, which will not be mixed: {'; '.join(changed)}")


def _json_records(file: TextIO, path: Path) -> Iterator[Record]:
    for number, line in enumerate(file, 1):
        try:
            if line.endswith("\n") and line.strip() and "error" not in (record := json.loads(line)):
                yield Record(os.fspath(record["image"]), line, [float(face["quality"]) for face in record["faces"]])
        except ValueError, KeyError, TypeError, RecursionError:
            raise ValueError(f"{path}, line {number}: not a record of this job, so it cannot be resumed") from None


def _csv_records(file: TextIO, path: Path) -> Iterator[Record]:
    """Each picture's rows but the last one's, which may lack some."""
    lines: list[str] = []

    def whole_lines() -> Iterator[str]:
        for line in file:
            if line.endswith("\n"):
                lines.append(line)
                yield line

    image, text, qualities, header = None, "", list[float](), list[str]()
    try:
        for row in csv.reader(whole_lines()):
            if header and row and row[0] != image:
                yield from [] if image is None else [Record(image, text, qualities)]
                image, text, qualities = row[0], "", []
            with suppress(ValueError, IndexError):  # A row may be cut off within a name of several lines.
                qualities.append(float(row[header.index("quality")]))
            header = header or row
            text += "".join(lines)
            lines.clear()
    except csv.Error as error:
        raise ValueError(f"{path}: not a table of this job, so it cannot be resumed ({error})") from None
