"""CSV labels, with one row a specimen (wide) or one row a point (long)."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from ftalign.data.labels.specimens import (
    UNLABELLED,
    Axes,
    Labels,
    Specimen,
    as_points,
    in_number_order,
    number_text,
    parse_number,
    parse_scale,
)
from ftalign.data.tables import AXIS_COLUMN, UP, Table, csv_text, from_text_cell, name_cell, read_table, text_cell
from ftalign.io.folders import is_picture_name

PICTURE_COLUMNS = ("image", "picture", "photo", "file", "filename", "imagename", "imagepath", "path", "img")
ID_COLUMNS = ("id", "specimen", "specimenid", "name")
POINT_COLUMNS = ("point", "landmark", "lm", "keypoint", "part", "bodypart", "pointid", "landmarkid")
BOX_COLUMNS = ("x1", "y1", "x2", "y2")
BOX_PREFIXES = ("bbox", "box", "boundingbox", "bb", "rect", "face", "")
BOX_CORNERS = [
    BOX_COLUMNS,
    ("xmin", "ymin", "xmax", "ymax"),
    ("minx", "miny", "maxx", "maxy"),
    ("left", "top", "right", "bottom"),
]
BOX_SIZES = [(*corner, *size) for corner in (("x", "y"), ("left", "top")) for size in (("w", "h"), ("width", "height"))]
SUMMARY = re.compile(r"(grand |sub)?totals?|sum|means?|average|median", re.IGNORECASE)
# How a wide table's coordinate columns are called, the plainest first.
COORDINATES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<name>.+?)[\s_.:-]+(?P<axis>[xy])",
        r"(?P<name>.*\d)(?P<axis>[xy])",
        r"(?P<axis>[xy])(?:[\s_.:-]+|(?=\d))(?P<name>.+)",
    )
]
# The column of a point's visibility flag is called so, after its name in a wide table.
FLAG = "v"
FLAG_CELLS = {"": math.nan, "NA": math.nan} | {f"{flag}{end}": float(flag) for flag in range(3) for end in ("", ".0")}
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


def _box_columns(header: Sequence[str]) -> tuple[list[int], bool]:
    """The places of a box's four columns, if there are points beside them, and whether the last two are its size."""
    keys = [_key(cell) for cell in header]
    for prefix, names in product(BOX_PREFIXES, BOX_CORNERS + BOX_SIZES):
        if set(wanted := [prefix + name for name in names]) <= set(keys):
            places = [keys.index(key) for key in wanted]
            rest = ["" if place in places else cell for place, cell in enumerate(header)]
            # Beside x3 and y3, x1 to y2 are points too.
            numbered = wanted == list(BOX_COLUMNS) and any(re.fullmatch(r"[xy]\d+", _key(cell)) for cell in rest)
            if _is_header(rest) and not numbered:
                return places, names in BOX_SIZES
    return [], False


def _is_header(cells: list[str]) -> bool:
    paired = any(axes["x"] and axes["y"] for axes in _wide_columns(cells).values())
    return len(cells) > 2 and (paired or {"x", "y"} <= set(map(_key, cells)))


class _Columns:
    """What each of a table's columns is."""

    def __init__(self, path: Path, header: list[str]) -> None:
        self.header, self.free = header, dict(enumerate(map(_key, header)))
        self.box, self.box_has_size = _box_columns(header)
        for place in self.box:
            del self.free[place]
        wide = _wide_columns([cell if place in self.free else "" for place, cell in enumerate(header)])
        self.long = {"x", "y"} <= set(self.free.values()) and len(wide) <= 2
        if self.long:
            wide = {"": {axis: [place for place, key in self.free.items() if key == axis] for axis in "xy"}}
        if odd := [name for name, axes in wide.items() if len(axes["x"]) != 1 or len(axes["y"]) != 1]:
            raise ValueError(f"{path}: the point {odd[0]!r} needs exactly one x column and one y column")
        self.names = in_number_order(wide)
        self.coordinates = [wide[name][axis][0] for name in self.names for axis in "xy"]
        for place in self.coordinates:
            del self.free[place]
        self._take([_key(AXIS_COLUMN)])
        self.point = self._take(POINT_COLUMNS) if self.long else None
        self.image, self.id, self.scale = map(self._take, (PICTURE_COLUMNS, ID_COLUMNS, ["scale"]))
        if self.image is None and self.id is None:
            self.id = self._take(list(self.free.values())[:1])
        if (self.image is None and self.id is None) or (self.long and self.point is None):
            raise ValueError(f"{path}: expected {EXPECTED}")

    def _take(self, keys: Sequence[str]) -> int | None:
        place = next((place for key in keys for place, name in self.free.items() if name == key), None)
        self.free.pop(-1 if place is None else place, None)
        return place

    def specimen(self, origin: str, cells: list[str], table: Table) -> Specimen:
        if any(cells[len(self.header) :]):
            raise ValueError("has more cells than the header; does a comma stand for a decimal point?")
        image, name, scale = ("" if place is None else cells[place] for place in (self.image, self.id, self.scale))
        numbers, box = (
            [parse_number(table.plain(cells[p])) for p in places] for places in (self.coordinates, self.box)
        )
        if self.box_has_size:
            box[2:] = box[0] + box[2], box[1] + box[3]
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
            if table.counts_up(cells):
                labels.stated_axes = Axes.Y_UP
            labels.specimens.append(columns.specimen(f"{path}, line {line}", cells, table))
            points.append("" if columns.point is None else from_text_cell(cells[columns.point]))
        except ValueError as error:
            labels.problems.append(f"{path}, line {line}: {error}")
    while labels.specimens and _is_summary(labels.specimens):
        labels.notes.append(f"{labels.specimens.pop().origin}: sums up the rows above it, and is left out")
        points.pop()
    labels.names = [re.sub(r"^point(?=\d+$)", "", name) for name in columns.names]
    _take_visibility(labels, [FLAG] if columns.long else [f"{name}_{FLAG}" for name in columns.names])
    if columns.long:
        _join_points(labels, points)
    return labels


def _take_visibility(labels: Labels, flag_columns: list[str]) -> None:
    """From a column of flags for each point, or from the probabilities that `align` writes."""
    given = [[row.columns.get(name) for name in flag_columns] for row in labels.specimens]
    flagged = all(cell in FLAG_CELLS for cells in given for cell in cells)
    probabilities = [f"visibility{point}" for point in range(len(flag_columns) + 1)]
    for row in labels.specimens:
        if flagged:
            row.visibility = np.array([FLAG_CELLS[row.columns.pop(name)] for name in flag_columns])
        elif row.measures() and probabilities[-1] not in row.columns and (values := row.numbers(probabilities[:-1])):
            row.set_in_view(np.array(values))


def _is_summary(rows: list[Specimen]) -> bool:
    """Whether the last row is a spreadsheet's total, by its name or, in any language, by its values."""
    *others, last = rows
    if is_picture_name(Path(last.image)):
        return False
    totals = len(others) > 1 and np.allclose(last.points, np.nansum([row.points for row in others], 0), atol=0.01)
    return bool(SUMMARY.fullmatch(last.image.rstrip(":")) or (totals and last.points.any()))


def _join_points(labels: Labels, names: list[str]) -> None:
    """Turn specimens of one point each, called `names`, into whole ones."""
    labels.names = in_number_order(dict.fromkeys(names))
    rows: dict[tuple[str, str | None, tuple[float, ...]], dict[str, Specimen]] = {}
    for name, row in zip(names, labels.specimens, strict=True):
        by_name = rows.setdefault((row.image, row.id, tuple(row.box or ())), {})
        if by_name.setdefault(name, row) is not row:
            labels.problems.append(f"{row.origin}: a second point {name!r}; objects in one picture need an id column")
    labels.specimens = [next(iter(by_name.values())) for by_name in rows.values()]
    for specimen, by_name in zip(labels.specimens, rows.values(), strict=True):
        if specimen.visibility is not None:
            flags = {name: row.visibility[0] for name, row in by_name.items() if row.visibility is not None}
            specimen.visibility = np.array([flags.get(name, UNLABELLED) for name in labels.names])
        specimen.points = np.array(
            [by_name[name].points[0] if name in by_name else (np.nan, np.nan) for name in labels.names]
        )


def coordinate_header(names: Sequence[str]) -> list[str]:
    return [text_cell(f"{'point' * name.isdecimal()}{name}_{axis}") for name in names for axis in "xy"]


def _numbers(values: Sequence[float] | np.ndarray) -> list[str]:
    return ["NA" if math.isnan(value) else number_text(value) for value in values]


def _descriptions(labels: Labels) -> Iterator[list[str]]:
    """The header, and then each specimen's cells, for all but the points. Columns that would be empty are left out."""
    ids, scales, boxes = (
        any(getattr(specimen, name) for specimen in labels.specimens) for name in ("id", "scale", "box")
    )
    others = list(dict.fromkeys(name for specimen in labels.specimens for name in specimen.columns))
    # A table of boxes has no option that says which way it counts.
    up = bool(boxes and labels.axes is Axes.Y_UP)
    yield [
        "image",
        *["id"] * ids,
        *["scale"] * scales,
        *BOX_COLUMNS * boxes,
        *[AXIS_COLUMN] * up,
        *map(text_cell, others),
    ]
    for specimen in labels.specimens:
        cells = [
            name_cell(specimen.image),
            *[text_cell(specimen.id or "")] * ids,
            *[str(specimen.scale or "")] * scales,
        ]
        cells += _numbers(specimen.box or [math.nan] * 4) * boxes + [UP] * up
        yield cells + [text_cell(specimen.columns.get(n, "")) for n in others]


def write(labels: Labels) -> str:
    (header, *rows), flagged = _descriptions(labels), labels.has_covered_points()
    coordinates = coordinate_header(labels.point_names())
    cells = (
        [*row, *_numbers(specimen.points.ravel()), *specimen.flags() * flagged]
        for row, specimen in zip(rows, labels.specimens, strict=True)
    )
    return csv_text([header + coordinates + [name[:-1] + FLAG for name in coordinates[::2]] * flagged, *cells])


def write_long(labels: Labels) -> str:
    # Only the id tells the objects of one picture apart.
    for together in labels.by_picture().values():
        if len({specimen.id for specimen in together}) < len(together):
            for number, specimen in enumerate(together, 1):
                specimen.id = f"{specimen.id or 'object'}_{number}"
    (header, *rows), flagged = _descriptions(labels), labels.has_covered_points()
    cells = (
        [*row, text_cell(name), *_numbers(point), *[flag] * flagged]
        for row, specimen in zip(rows, labels.specimens, strict=True)
        for name, point, flag in zip(labels.point_names(), specimen.points, specimen.flags(), strict=True)
    )
    return csv_text([[*header, "point", "x", "y", *[FLAG] * flagged], *cells])
