"""What `track` writes: JSON Lines, CSV with a row for each face, or DeepLabCut's table with one for each frame."""

import json
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import TextIO

import numpy as np

from ftalign.cli.records import FaceTable, face_records
from ftalign.data.box_table import COLUMNS
from ftalign.data.labels.deeplabcut import header_rows
from ftalign.data.labels.results import as_specimen
from ftalign.data.tables import csv_text
from ftalign.faces import Faces
from ftalign.models.model import Model


class FrameRecords:
    def __init__(self, file: TextIO) -> None:
        self.file = file

    def add(self, number: int, time: float, faces: Faces) -> None:
        width, height = faces.image_sizes[0]
        record = {"frame": number, "time": time, "width": width, "height": height, "faces": face_records(faces)}
        print(json.dumps(record), file=self.file, flush=True)


class FaceRows:
    def __init__(self, file: TextIO, model: Model) -> None:
        self.file, self.optional, self.table = file, model.layout.optional, FaceTable(model)
        first = ["frame", "time", "track_id", *COLUMNS[1:], "score", "quality"]
        file.write(csv_text([[*first, *self.table.point_columns, *self.table.learned_columns]]))

    def add(self, number: int, time: float, faces: Faces) -> None:
        rows = (
            [
                *(number, time, face["track_id"], *face["box"], face["score"], face["quality"]),
                *self.table.point_cells(face, as_specimen("", "", face, self.optional).points),
                *self.table.learned_cells(face),
            ]
            for face in face_records(faces)
        )
        print(csv_text(rows), end="", file=self.file, flush=True)


class DeepLabCutRows:
    """Its header needs the most animals that are ever seen together, so the rows wait in a file until `stack` closes.

    A track keeps its columns while it lasts. A new one takes the first that are free.
    """

    def __init__(self, file: TextIO, model: Model, stack: ExitStack, folder: Path | None) -> None:
        self.file, self.layout = file, model.layout
        self._waiting = stack.enter_context(TemporaryFile("w+", encoding="ascii", dir=folder))  # noqa: SIM115
        self._owners: list[int | None] = [None]
        stack.callback(self._finish)

    def add(self, number: int, time: float, faces: Faces) -> None:
        records = {face["track_id"]: face for face in face_records(faces)}
        free = (place for place, owner in enumerate(list(self._owners)) if owner not in records)
        for track in sorted(records.keys() - set(self._owners)):
            place = next(free, len(self._owners))
            self._owners[place : place + 1] = [track]
        cells = np.full((len(self._owners), len(self.layout), 3), np.nan)
        for place, owner in enumerate(self._owners):
            if face := records.get(owner):
                cells[place, :, :2] = as_specimen("", "", face, self.layout.optional).points
                cells[place, :, 2] = np.where(np.isnan(cells[place, :, 0]), 0, face["confidence"])
        print(",".join(map(str, [number, *cells.ravel().tolist()])).replace("nan", ""), file=self._waiting)

    def _finish(self) -> None:
        count = len(self._owners)
        individuals = [f"individual{number + 1}" for number in range(count * (count > 1))]
        self.file.write(csv_text(header_rows("ftalign", individuals, self.layout.names, ("x", "y", "likelihood"))))
        self._waiting.seek(0)
        for line in self._waiting:
            self.file.write(line.rstrip("\n") + "," * (3 * count * len(self.layout) - line.count(",")) + "\r\n")
        self.file.flush()
