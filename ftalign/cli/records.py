"""Results as JSON Lines, as CSV, or as specimens for a label file."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ftalign.aligner import Aligner
from ftalign.backend.chunks import cat_rows
from ftalign.data.box_table import COLUMNS
from ftalign.data.labels.specimens import Axes, Labels, Specimen
from ftalign.data.labels.table import coordinate_header
from ftalign.data.tables import AXIS_COLUMN, UP, csv_text, name_cell, text_cell
from ftalign.faces import FaceColumns, Faces
from ftalign.shapes import similarity
from ftalign.shapes.layout import Layout

# The specimens that an input label file lists for each picture.
Listed = Mapping[str, Sequence[Specimen]]
# In widths of an object: a label and a fit whose centres lie closer are of one object.
SAME_OBJECT = 0.75
# The columns of earlier results, which say nothing of new ones.
MEASURED = re.compile(r"score|quality|confidence\d+")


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
    """One picture's results. Each takes the ID, scale and columns of the specimen `listed` for it at its place."""
    records, specimens = face_records(faces), list[Specimen]()
    sources = _match([np.array(record["points"]) for record in records], listed)
    # A specimen without points stands for its picture, and so does its scale.
    scale = next((specimen.scale for specimen in listed if np.isnan(specimen.points).all()), None)
    taken, reserved = set[str](), {specimen.id for specimen in listed}
    for number, record in enumerate(records):
        source = sources.get(number, Specimen("", image, np.empty((0, 2)), scale=scale))
        name = first = source.id or Path(image).stem
        while name in taken or (name != source.id and name in reserved):
            name = f"{first}_{number + 1}" if name == first else f"{name}_"
        taken.add(name)
        columns = {key: value for key, value in source.columns.items() if not MEASURED.fullmatch(key)}
        columns |= {key: str(record[key]) for key in ("score", "quality")}
        points, size = np.array(record["points"]), faces.image_sizes[0]
        specimens.append(Specimen(image, image, points, name, source.scale, record["box"], columns, size))
    return specimens


def as_faces(specimens: Sequence[Specimen], aligner: Aligner) -> Faces:
    """The reverse of `as_specimens`. Missing points are where the model's mean shape would put them.

    Specimens of another layout keep only their boxes.
    """
    mean, rows = aligner.model.landmarks.mean.cpu(), [FaceColumns.none(len(aligner.layout), torch.device("cpu"))]
    for specimen in specimens:
        box = torch.tensor([specimen.box_or_bounds()], dtype=torch.float32)
        points, transform = torch.full_like(mean, torch.nan), similarity.from_boxes(box, torch.zeros(1))
        if specimen.points.shape == mean.shape:
            points = torch.from_numpy(specimen.points).float()
            if (known := points[:, 0].isfinite()).sum() < 2:
                continue
            transform = similarity.fit(mean[known], points[None, known])
        points = torch.where(points.isnan(), similarity.apply(transform, mean), points)
        score, quality = (torch.tensor([value]) for value in specimen.measures() or (1.0, 1.0))
        index = torch.zeros(1, dtype=torch.long)
        rows.append(
            FaceColumns(points, box, score, quality, torch.ones(1, len(mean)), similarity.roll_of(transform), index)
        )
    size = specimens[0].known_size or (0, 0)
    return Faces(**cat_rows(rows)._asdict(), layout=aligner.layout, image_sizes=(size,), mean_shape=mean)


def _match(fits: list[np.ndarray], listed: Sequence[Specimen]) -> dict[int, Specimen]:
    """The closest pairs first. Specimens without points go to the fits that are left, in order."""
    pairs = sorted(
        (_distance(label.points, fit), row, number)
        for row, label in enumerate(listed)
        for number, fit in enumerate(fits)
    )
    rows: dict[int, int] = {}
    for distance, row, number in pairs:
        if distance < np.inf and number not in rows and row not in rows.values():
            rows[number] = row
    return {number: listed[row] for number, row in rows.items()}


def _distance(labelled: np.ndarray, fitted: np.ndarray) -> float:
    """Between their centres, in the larger one's widths. It is infinite where they are different objects."""
    if not len(known := labelled[~np.isnan(labelled).any(1)]):
        return SAME_OBJECT
    width = max(np.ptp(points, axis=0).max() for points in (known, fitted))
    distance = float(np.linalg.norm(known.mean(0) - fitted.mean(0)) / max(width, 1))
    return distance if distance < SAME_OBJECT else np.inf


class JsonLinesWriter:
    """One record a picture."""

    header = ""

    def __init__(self, listed: Listed) -> None:
        self.listed = listed

    def text(self, image: str, faces: Faces, error: Exception | None) -> str:
        record: dict[str, Any] = {"image": image}
        if error is None:
            record["width"], record["height"] = faces.image_sizes[0]
            record["faces"] = face_records(faces)
            if faces.layout.curves:
                record["curves"] = faces.layout.curves
            if image in self.listed:
                for face, specimen in zip(record["faces"], as_specimens(image, faces, self.listed[image]), strict=True):
                    face |= {"id": specimen.id, "scale": specimen.scale}
        else:
            record["error"] = str(error)
        return json.dumps(record) + "\n"


class CsvWriter:
    """One row a face, so a picture that failed or has no face leaves none."""

    def __init__(self, listed: Listed, layout: Layout, y_up: bool) -> None:
        self.listed, self.y_up = listed, y_up
        confidences = (f"confidence{number}" for number in range(len(layout)))
        first = [*COLUMNS, "score", "quality", *["id", "scale"] * bool(listed)]
        self.header = csv_text([[*first, *coordinate_header(layout.names), *confidences, *[AXIS_COLUMN] * y_up]])

    def text(self, image: str, faces: Faces, error: Exception | None) -> str:
        labels, rows = Labels(as_specimens(image, faces, self.listed.get(image, ()))), []
        labels.count_as(Axes.Y_UP if self.y_up else Axes.Y_DOWN)
        for face, specimen in zip(face_records(faces), labels.specimens, strict=True):
            kept = [text_cell(specimen.id or ""), specimen.scale] if self.listed else []
            first = [name_cell(image), *_rounded(specimen.box, 3), face["score"], face["quality"], *kept]
            rows.append([*first, *_rounded(specimen.points.ravel(), 3), *face["confidence"], *[UP] * self.y_up])
        return csv_text(rows)
