"""Results as JSON Lines, as CSV, or as specimens for a label file."""

import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ftalign.faces import Faces
from ftalign.io.box_table import COLUMNS
from ftalign.io.labels.specimens import Axes, Labels, Specimen
from ftalign.io.labels.table import coordinate_header
from ftalign.io.tables import name_cell, text_cell
from ftalign.shapes.layout import Layout

# The specimens that an input label file lists for each picture.
Listed = Mapping[str, Sequence[Specimen]]


def _rounded(values: Any, decimals: int) -> list[Any]:
    return np.asarray(values, dtype=np.float64).round(decimals).tolist()


def face_records(faces: Faces) -> list[dict[str, Any]]:
    faces = faces.numpy()
    columns = {
        **({} if faces.track_id is None else {"track_id": faces.track_id.tolist()}),
        "box": _rounded(faces.boxes, 3),
        "score": _rounded(faces.scores, 4),
        "quality": _rounded(faces.quality, 4),
        "points": _rounded(faces.points, 3),
        "confidence": _rounded(faces.confidence, 4),
    }
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def as_specimens(image: str, faces: Faces, listed: Sequence[Specimen] = ()) -> list[Specimen]:
    """One picture's results. Each takes the ID, scale and columns of the nearest specimen `listed` for it."""
    specimens: list[Specimen] = []
    taken: set[str] = set()
    for record in face_records(faces):
        points, source = np.array(record["points"]), Specimen("", image, np.empty((0, 2)))
        if listed:
            source = min(listed, key=lambda own: (own.id in taken, _distance(own.points, points)))
        name = first = source.id or Path(image).stem
        while name in taken:
            name = f"{first}_{len(specimens) + 1}" if name == first else f"{name}_"
        taken.add(name)
        size = faces.image_sizes[0]
        specimens.append(Specimen(image, image, points, name, source.scale, record["box"], dict(source.columns), size))
    return specimens


def _distance(labelled: np.ndarray, fitted: np.ndarray) -> float:
    known = labelled[~np.isnan(labelled).any(1)]
    return float(np.linalg.norm(known.mean(0) - fitted.mean(0))) if len(known) else np.inf


class JsonLinesWriter:
    """One record a picture."""

    def __init__(self, file: TextIO, listed: Listed) -> None:
        self.file, self.listed = file, listed

    def write(self, image: str, faces: Faces, error: Exception | None) -> None:
        record: dict[str, Any] = {"image": image}
        if error is None:
            record["width"], record["height"] = faces.image_sizes[0]
            record["faces"] = face_records(faces)
            if image in self.listed:
                for face, own in zip(record["faces"], as_specimens(image, faces, self.listed[image]), strict=True):
                    face |= {"id": own.id, "scale": own.scale}
        else:
            record["error"] = str(error)
        self.file.write(json.dumps(record) + "\n")
        self.file.flush()


class CsvWriter:
    """One row a face, so a picture that failed or has no face leaves none."""

    def __init__(self, file: TextIO, listed: Listed, layout: Layout, y_up: bool, header: bool) -> None:
        self.file, self.rows, self.listed, self.axes = (
            file,
            csv.writer(file),
            listed,
            Axes.Y_UP if y_up else Axes.Y_DOWN,
        )
        if header:
            confidences = (f"confidence{number}" for number in range(len(layout)))
            kept = ["id", "scale"] if listed else []
            self.rows.writerow([*COLUMNS, "score", "quality", *kept, *coordinate_header(layout.names), *confidences])

    def write(self, image: str, faces: Faces, error: Exception | None) -> None:
        labels = Labels(as_specimens(image, faces, self.listed.get(image, ())))
        labels.count_as(self.axes)
        for face, own in zip(face_records(faces), labels.specimens, strict=True):
            kept = [text_cell(own.id or ""), own.scale] if self.listed else []
            box, points = _rounded(own.box, 3), _rounded(own.points.ravel(), 3)
            self.rows.writerow(
                [name_cell(image), *box, face["score"], face["quality"], *kept, *points, *face["confidence"]]
            )
        self.file.flush()


class LabelsWriter:
    """Gathers results for a format that is written whole."""

    def __init__(self, listed: Listed, layout: Layout) -> None:
        self.listed, self.labels = listed, Labels(names=layout.names, contours=layout.contours)

    def write(self, image: str, faces: Faces, error: Exception | None) -> None:
        self.labels.specimens += as_specimens(image, faces, self.listed.get(image, ()))
