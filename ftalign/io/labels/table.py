"""CSV labels, with one row a specimen (wide) or one row a point (long)."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ftalign.io.labels.specimens import (
    Labels,
    Specimen,
    as_points,
    in_number_order,
    number_text,
    parse_number,
    parse_scale,
)
from ftalign.io.tables import Table, from_text_cell, name_cell, read_table, text_cell

PICTURE_COLUMNS = ("image", "picture", "photo", "file", "filename", "imagename", "imagepath", "path", "img")
ID_COLUMNS = ("id", "specimen", "specimenid", "name")
POINT_COLUMNS = ("point", "landmark", "lm", "keypoint", "part", "bodypart", "pointid", "landmarkid")
BOX_COLUMNS = ("x1", "y1", "x2", "y2")
# How a wide table's coordinate columns are called, the plainest first.
COORDINATES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<name>.+?)[\s_.:-]+(?P<axis>[xy])",
        r"(?P<name>.*\d)(?P<axis>[xy])",
        r"(?P<axis>[xy])(?:[\s_.:-]+|(?=\d))(?P<name>.+)",
    )
]
EXPECTED = "a header that names a picture column, and either x1, y1, x2, y2 and so on, or point, x and y"


def _key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _wide_columns(header: Sequence[str]) -> dict[str, dict[str, list[int]]]:
    """For each point, the places of its x and y. Of several ways to call them, that of the most columns counts."""
    families = []
    for pattern in COORDINATES:
        points: dict[str, dict[str, list[int]]] = {}
        for place, cell in enumerate(header):
            if match := pattern.fullmatch(from_text_cell(cell)):
                points.setdefault(match["name"], {"x": [], "y": []})[match["axis"].lower()].append(place)
        families.append(points)
    return max(families, key=len)


def _is_header(cells: list[str]) -> bool:
    paired = any(axes["x"] and axes["y"] for axes in _wide_columns(cells).values())
    return len(cells) > 2 and (paired or {"x", "y"} <= set(map(_key, cells)))


class _Columns:
    """What each of a table's columns is."""

    def __init__(self, path: Path, header: list[str]) -> None:
        self.header, self.free = header, dict(enumerate(map(_key, header)))
        wide = _wide_columns(header)
        self.long = {"x", "y"} <= set(self.free.values()) and len(wide) <= 2
        if self.long:
            wide = {"": {axis: [place for place, key in self.free.items() if key == axis] for axis in "xy"}}
        if odd := [name for name, axes in wide.items() if len(axes["x"]) != 1 or len(axes["y"]) != 1]:
            raise ValueError(f"{path}: the point {odd[0]!r} needs exactly one x column and one y column")
        self.names = in_number_order(wide)
        self.coordinates = [wide[name][axis][0] for name in self.names for axis in "xy"]
        for place in self.coordinates:
            del self.free[place]
        self.box = [self._take([key]) for key in BOX_COLUMNS] if set(BOX_COLUMNS) <= set(self.free.values()) else []
        self.point = self._take(POINT_COLUMNS) if self.long else None
        self.image, self.id, self.scale = map(self._take, (PICTURE_COLUMNS, ID_COLUMNS, ["scale"]))
        if self.image is None and self.id is None:
            self.id = self._take(list(self.free.values())[:1])
        if (self.image is None and self.id is None) or (self.long and self.point is None):
            raise ValueError(f"{path}: expected {EXPECTED}")

    def _take(self, keys: Sequence[str]) -> int | None:
        place = next((place for key in keys for place, own in self.free.items() if own == key), None)
        self.free.pop(-1 if place is None else place, None)
        return place

    def specimen(self, origin: str, cells: list[str], table: Table) -> Specimen:
        if any(cells[len(self.header) :]):
            raise ValueError("has more cells than the header; does a comma stand for a decimal point?")
        image, name, scale = ("" if place is None else cells[place] for place in (self.image, self.id, self.scale))
        numbers, box = (
            [parse_number(table.plain(cells[p])) for p in own if p is not None] for own in (self.coordinates, self.box)
        )
        return Specimen(
            origin,
            image or from_text_cell(name),
            as_points(np.reshape(numbers, (-1, 2))),
            from_text_cell(name) or None,
            parse_scale(table.plain(scale)),
            box if box and not any(map(math.isnan, box)) else None,
            {from_text_cell(self.header[p]): from_text_cell(cells[p]) for p in self.free if self.header[p]},
        )


def read(path: Path) -> Labels:
    table = read_table(path, _is_header, EXPECTED)
    columns, labels, points = _Columns(path, table.header), Labels(), []
    for line, cells in table.rows:
        try:
            labels.specimens.append(columns.specimen(f"{path}, line {line}", cells, table))
            points.append("" if columns.point is None else from_text_cell(cells[columns.point]))
        except ValueError as error:
            labels.problems.append(f"{path}, line {line}: {error}")
    labels.names = [re.sub(r"^point(?=\d+$)", "", name) for name in columns.names]
    if columns.long:
        _join_points(labels, points)
    return labels


def _join_points(labels: Labels, names: list[str]) -> None:
    """Turn specimens of one point each, called `names`, into whole ones."""
    labels.names = in_number_order(dict.fromkeys(names))
    rows: dict[tuple[str, str | None, tuple[float, ...]], dict[str, Specimen]] = {}
    for name, row in zip(names, labels.specimens, strict=True):
        own = rows.setdefault((row.image, row.id, tuple(row.box or ())), {})
        if own.setdefault(name, row) is not row:
            labels.problems.append(f"{row.origin}: a second point {name!r}; objects in one picture need an id column")
    labels.specimens = [next(iter(own.values())) for own in rows.values()]
    for specimen, own in zip(labels.specimens, rows.values(), strict=True):
        specimen.points = np.array([own[name].points[0] if name in own else (np.nan, np.nan) for name in labels.names])


def coordinate_header(names: Sequence[str]) -> list[str]:
    return [text_cell(f"{'point' * name.isdecimal()}{name}_{axis}") for name in names for axis in "xy"]


def _numbers(values: Sequence[float] | np.ndarray) -> list[str]:
    return ["NA" if math.isnan(value) else number_text(value) for value in values]


def _descriptions(labels: Labels) -> Iterator[list[str]]:
    """The header, and then each specimen's cells, for all but the points. Columns that would be empty are left out."""
    ids, scales, boxes = (any(getattr(own, name) for own in labels.specimens) for name in ("id", "scale", "box"))
    others = list(dict.fromkeys(name for specimen in labels.specimens for name in specimen.columns))
    yield ["image", *["id"] * ids, *["scale"] * scales, *BOX_COLUMNS * boxes, *map(text_cell, others)]
    for own in labels.specimens:
        cells = [name_cell(own.image), *[text_cell(own.id or "")] * ids, *[str(own.scale or "")] * scales]
        yield cells + _numbers(own.box or [math.nan] * 4) * boxes + [text_cell(own.columns.get(n, "")) for n in others]


def _text(header: list[str], rows: Iterator[list[str]]) -> str:
    file = io.StringIO()
    csv.writer(file).writerows([header, *rows])
    return file.getvalue()


def write(labels: Labels) -> str:
    header, *rows = _descriptions(labels)
    cells = (row + _numbers(own.points.ravel()) for row, own in zip(rows, labels.specimens, strict=True))
    return _text(header + coordinate_header(labels.point_names()), cells)


def write_long(labels: Labels) -> str:
    # Only the id tells the objects of one picture apart.
    for own in labels.by_picture().values():
        if len({specimen.id for specimen in own}) < len(own):
            for number, specimen in enumerate(own, 1):
                specimen.id = f"{specimen.id or 'object'}_{number}"
    header, *rows = _descriptions(labels)
    cells = (
        [*row, text_cell(name), *_numbers(point)]
        for row, own in zip(rows, labels.specimens, strict=True)
        for name, point in zip(labels.point_names(), own.points, strict=True)
    )
    return _text([*header, "point", "x", "y"], cells)
