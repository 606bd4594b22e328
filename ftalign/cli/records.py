"""Results as JSON Lines, as CSV, or as specimens for a label file."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ftalign.aligner import Aligner
from ftalign.backend.chunks import cat_rows
from ftalign.data.box_table import COLUMNS
from ftalign.data.labels.matching import centre_distances, cheapest_pairs
from ftalign.data.labels.results import as_specimen, describe_layout, name_specimens
from ftalign.data.labels.specimens import FOR_A_POINT, HEAD_POSE, Axes, Labels, Measures, Specimen
from ftalign.data.labels.table import coordinate_header
from ftalign.data.tables import AXIS_COLUMN, UP, csv_text, name_cell, text_cell
from ftalign.faces import FaceColumns, Faces
from ftalign.io.picture_files import file_scale
from ftalign.models.model import Model
from ftalign.shapes import similarity
from ftalign.shapes.layout import Layout

# The specimens that an input label file lists for each picture.
Listed = Mapping[str, Sequence[Specimen]]
# In widths of an object: a label and a fit whose centres lie closer are of one object.
SAME_OBJECT = 0.75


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
        **({} if faces.visibility is None else {"visibility": _rounded(faces.visibility, 4)}),
        **({} if faces.head_pose is None else {"head_pose": _rounded(faces.head_pose, 2)}),
    }
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def as_specimens(image: str, faces: Faces, listed: Sequence[Specimen] = ()) -> list[Specimen]:
    """One picture's results. Each takes the ID, scale and columns of the specimen `listed` for it at its place."""
    specimens = [as_specimen(image, image, face, faces.layout.optional) for face in face_records(faces)]
    if not specimens:
        return []
    rows = _match(listed, specimens) if listed else {}
    # A specimen without points stands for its picture, and so does its scale.
    scale = next((specimen.scale for specimen in listed if np.isnan(specimen.points).all()), None) or file_scale(image)
    for number, specimen in enumerate(specimens):
        specimen.scale, specimen.known_size = scale, faces.image_sizes[0]
        specimen.embedded = listed[0].embedded if listed else None
        if number in rows:
            source = listed[rows[number]]
            specimen.id, specimen.scale = source.id, source.scale
            specimen.columns = _descriptive_columns(source) | specimen.columns
    name_specimens(specimens, {specimen.id for specimen in listed})
    return specimens


def _match(listed: Sequence[Specimen], fits: Sequence[Specimen]) -> dict[int, int]:
    """The closest pairs first. Specimens without points go to the fits that are left, in order."""
    distances = centre_distances(listed, fits)
    return cheapest_pairs(np.where(distances >= SAME_OBJECT, np.inf, np.fmin(distances, SAME_OBJECT)))


def _descriptive_columns(specimen: Specimen) -> dict[str, str]:
    """Those of earlier results say nothing of new ones."""
    measured = Measures._fields + (HEAD_POSE if specimen.measures() else ())
    return {key: text for key, text in specimen.columns.items() if not (key in measured or FOR_A_POINT.fullmatch(key))}


def as_labels(specimens: list[Specimen], layout: Layout) -> Labels:
    return Labels(
        specimens, names=layout.names, contours=layout.contours, curves=layout.curves, mirror_pairs=layout.mirror_pairs
    )


def as_faces(specimens: Sequence[Specimen], aligner: Aligner) -> Faces:
    """The reverse of `as_specimens`. Missing points are where the model's mean shape would put them.

    Specimens of another layout keep only their boxes. Visibility and head pose are there if all have them.
    """
    mean = aligner.model.landmarks.mean.cpu()
    poses = [specimen.numbers(HEAD_POSE) if specimen.measures() else None for specimen in specimens]
    has_visibility = all(one.in_view is not None and len(one.in_view) == len(mean) for one in specimens)
    rows = [FaceColumns.none(len(mean), torch.device("cpu"), has_visibility, all(poses))]
    for specimen, pose in zip(specimens, poses, strict=True):
        box = torch.tensor([specimen.box_or_bounds()], dtype=torch.float32)
        points, transform = torch.full_like(mean, torch.nan), similarity.from_boxes(box, torch.zeros(1))
        if specimen.points.shape == mean.shape:
            points = torch.from_numpy(specimen.points).float()
            if (known := points[:, 0].isfinite()).sum() < 2:
                continue
            transform = similarity.fit_or_reflect(mean[known], points[None, known])
        points = torch.where(points.isnan(), similarity.apply(transform, mean), points)
        score, quality = (torch.tensor([value]) for value in specimen.measures() or (1.0, 1.0))
        roll, index = similarity.roll_of(similarity.unreflected(transform)), torch.zeros(1, dtype=torch.long)
        visibility = torch.tensor(specimen.in_view).float()[None] if has_visibility else None
        head_pose = torch.tensor([pose]) if all(poses) else None
        confidence = torch.ones(1, len(mean))
        rows.append(FaceColumns(points, box, score, quality, confidence, roll, index, visibility, head_pose))
    size = specimens[0].known_size or (0, 0)
    return Faces(**cat_rows(rows)._asdict(), layout=aligner.layout, image_sizes=(size,), mean_shape=mean)


class JsonLinesWriter:
    """One record a picture."""

    header = ""

    def __init__(self, listed: Listed, layout: Layout) -> None:
        self.listed, self._layout = listed, describe_layout(layout)

    def text(self, image: str, faces: Faces, error: Exception | None) -> str:
        record: dict[str, Any] = {"image": image}
        if error is None:
            record["width"], record["height"] = faces.image_sizes[0]
            record["faces"] = face_records(faces)
            if faces.layout.curves:
                record["curves"] = faces.layout.curves
            if len(faces):
                record["layout"] = self._layout
            if image in self.listed:
                for face, specimen in zip(record["faces"], as_specimens(image, faces, self.listed[image]), strict=True):
                    face |= {"id": specimen.id, "scale": specimen.scale}
            elif scale := file_scale(image):
                record["faces"] = [face | {"scale": scale} for face in record["faces"]]
        else:
            record["error"] = str(error)
        return json.dumps(record) + "\n"


class FaceTable:
    """The columns that the tables of `align` and `track` share, and a face's cells in them."""

    def __init__(self, model: Model) -> None:
        numbers = range(len(model.layout))
        self.point_columns = [*coordinate_header(model.layout.names), *(f"confidence{number}" for number in numbers)]
        visibility = [f"visibility{number}" for number in numbers]
        self.learned_columns = [*visibility * model.has_visibility, *HEAD_POSE * model.has_head_pose]

    @staticmethod
    def point_cells(face: dict[str, Any], points: np.ndarray) -> list[Any]:
        return [*("" if math.isnan(value) else value for value in _rounded(points.ravel(), 3)), *face["confidence"]]

    @staticmethod
    def learned_cells(face: dict[str, Any]) -> list[float]:
        return [*face.get("visibility", ()), *face.get("head_pose", ())]


class CsvWriter:
    """One row a face, so a picture that failed or has no face leaves none. With `scaled`, pictures may have scales."""

    def __init__(self, listed: Listed, model: Model, y_up: bool, scaled: bool) -> None:
        self.listed, self.y_up, self.table, self.scaled = listed, y_up, FaceTable(model), scaled and not listed
        first = [*COLUMNS, "score", "quality", *["id", "scale"] * bool(listed), *self.table.point_columns]
        self.header = csv_text([[*first, *[AXIS_COLUMN] * y_up, *self.table.learned_columns, *["scale"] * self.scaled]])

    def text(self, image: str, faces: Faces, error: Exception | None) -> str:
        labels, rows = Labels(as_specimens(image, faces, self.listed.get(image, ()))), []
        labels.count_as(Axes.Y_UP if self.y_up else Axes.Y_DOWN)
        for face, specimen in zip(face_records(faces), labels.specimens, strict=True):
            kept = [text_cell(specimen.id or ""), specimen.scale] if self.listed else []
            first = [name_cell(image), *_rounded(specimen.box, 3), face["score"], face["quality"], *kept]
            last = [*[UP] * self.y_up, *self.table.learned_cells(face), *[specimen.scale] * self.scaled]
            rows.append([*first, *self.table.point_cells(face, specimen.points), *last])
        return csv_text(rows)
