"""Where `align`'s results go. An old output is not given up until a picture has succeeded."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TextIO

from ftalign.cli.doubtful import DoubtfulPictures
from ftalign.cli.job_output import TEXT, JobOutput
from ftalign.cli.label_output import blank_poor_fits, save_labels
from ftalign.cli.records import CsvWriter, JsonLinesWriter, as_labels, as_specimens
from ftalign.cli.sources import Sources
from ftalign.data.labels.formats import Format
from ftalign.data.labels.specimens import Specimen
from ftalign.faces import Faces
from ftalign.shapes.layout import Layout


class RecordOutput:
    """Writes as it goes: to a `job`'s file, or else to a device, a pipe or standard output."""

    def __init__(
        self,
        writer: CsvWriter | JsonLinesWriter,
        path: Path | None,
        job: JobOutput | None,
        stack: ExitStack,
        doubtful: DoubtfulPictures,
    ) -> None:
        """`doubtful` learns of the records that a resumed job keeps."""
        self._doubtful = doubtful
        self.writer, self.path, self.job, self._stack = writer, path, job, stack
        self.has_results = job is not None and job.has_results()
        self._waiting: list[str] = []

    @cached_property
    def _file(self) -> TextIO:
        if self.job:
            return self.job.open(self._stack, self._doubtful.add)
        stream = self._stack.enter_context(self.path.open("w", **TEXT)) if self.path else sys.stdout
        stream.write(self.writer.header)
        return stream

    def begin(self, name: str, drawing: Path | None) -> None:
        """For a picture that has succeeded, before anything is written for it."""
        self.has_results = True
        if self.job:
            self._flush()
            self.job.begin(name, drawing)

    def add(self, name: str, faces: Faces, error: Exception | None) -> None:
        self._waiting.append(self.writer.text(name, faces, error))
        if self.has_results or not self.job:
            self._flush()

    def finish(self) -> int:
        """As `LabelOutput.finish`."""
        self._flush()
        return 0

    def _flush(self) -> None:
        print(*self._waiting, sep="", end="", file=self._file, flush=True)
        self._waiting.clear()


@dataclass
class LabelOutput:
    """Gathers the results of these `pictures` for a format that is written whole."""

    path: Path
    kind: Format
    layout: Layout
    sources: Sources
    pictures: Sequence[str]
    y_up: bool | None
    min_quality: float | None
    overwrite: bool
    has_results: bool = False
    specimens: list[Specimen] = field(default_factory=list)

    def begin(self, name: str, drawing: Path | None) -> None:
        self.has_results = True

    def add(self, name: str, faces: Faces, error: Exception | None) -> None:
        self.specimens += as_specimens(name, faces, self.sources.listed.get(name, ()))

    def finish(self) -> int:
        """Write what is left, and count the fits that were too poor to."""
        labels = as_labels(self.specimens, self.layout)
        poor, reads = blank_poor_fits(labels, self.kind, self.min_quality), self.sources.files()
        save_labels(labels, self.path, self.kind, self.y_up, reads, self.overwrite, self.pictures, ["confidence"])
        return poor
