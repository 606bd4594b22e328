"""Results as JSON Lines or CSV."""

import csv
import json
from typing import Any, TextIO

import numpy as np

from ftalign.faces import Faces
from ftalign.io.box_table import COLUMNS
from ftalign.shapes.layout import Layout

# A spreadsheet runs a cell that starts with one of these as a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", " ")


def _rounded(values: Any, decimals: int) -> list[Any]:
    return np.asarray(values, dtype=np.float64).round(decimals).tolist()


def _face_records(faces: Faces) -> list[dict[str, Any]]:
    faces = faces.numpy()
    columns = {
        "box": _rounded(faces.boxes, 3),
        "score": _rounded(faces.scores, 4),
        "quality": _rounded(faces.quality, 4),
        "points": _rounded(faces.points, 3),
        "confidence": _rounded(faces.confidence, 4),
    }
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


class JsonLinesWriter:
    """One record a picture."""

    def __init__(self, file: TextIO) -> None:
        self.file = file

    def write(self, image: str, faces: Faces, error: Exception | None) -> None:
        record: dict[str, Any] = {"image": image}
        if error is None:
            record["width"], record["height"] = faces.image_sizes[0]
            record["faces"] = _face_records(faces)
        else:
            record["error"] = str(error)
        self.file.write(json.dumps(record) + "\n")


class CsvWriter:
    """One row a face, so a picture that failed or has no face leaves none."""

    def __init__(self, file: TextIO, layout: Layout) -> None:
        self.rows = csv.writer(file)
        numbers = range(len(layout))
        points = [f"point{number}_{axis}" for number in numbers for axis in "xy"]
        self.rows.writerow([*COLUMNS, "score", "quality", *points, *(f"confidence{n}" for n in numbers)])

    def write(self, image: str, faces: Faces, error: Exception | None) -> None:
        # This prefix keeps the cell text, and still names the same file.
        name = f"./{image}" if image.startswith(FORMULA_STARTS) else image
        for face in _face_records(faces):
            points = [value for point in face["points"] for value in point]
            self.rows.writerow([name, *face["box"], face["score"], face["quality"], *points, *face["confidence"]])
