"""DeepLabCut's CSV: header rows called scorer, individuals (of several animals), bodyparts and coords.

A row starts with its picture's path from the project's folder, in one cell or in three.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ftalign.data.labels.documents import MALFORMED, read_yaml
from ftalign.data.labels.placing import Files, encoded, seen_from
from ftalign.data.labels.specimens import Labels, Specimen, as_points, number_text, parse_number
from ftalign.data.tables import Table, csv_text, from_text_cell, name_cell, read_table, text_cell
from ftalign.io.folders import absolute

FOLDER, PREFIX, SETTINGS = "labeled-data", "CollectedData_", "config.yaml"
# The individual whose parts belong to no animal, such as the corners of an arena.
UNIQUE = "single"
FIRST_ROWS = ("scorer", "individuals", "bodyparts")
# For each individual, the places of each part's x and y.
type Columns = dict[str, dict[str, dict[str, int]]]


def is_collected(path: Path) -> bool:
    return path.name.lower().startswith(PREFIX.lower())


def project_files(folder: Path, below: Sequence[Path]) -> list[Path]:
    """Of the files `below` a project's folder or a part of it, the table of each video."""
    videos: dict[Path, list[Path]] = {}
    for file in below:
        if is_collected(file) and file.suffix.lower() in (".csv", ".h5") and _project(file.parent):
            videos.setdefault(file.parent, []).append(file)
    if len(projects := sorted({str(_project(video)) for video in videos})) > 1:
        raise ValueError(f"{folder}: holds several projects, such as {projects[0]} and {projects[1]}; name one")
    scorer = _settings(Path(projects[0])).get("scorer") if projects else None
    chosen = []
    for video, files in videos.items():
        files = [file for file in files if file.stem == f"{PREFIX}{scorer}"] or files
        if len(stems := sorted({file.stem for file in files})) > 1:
            raise ValueError(f"{video}: holds the labels of several scorers, {stems[0]} and {stems[1]}; name one file")
        chosen.append(min(files, key=lambda file: file.suffix.lower() != ".csv"))
    return chosen


def _project(folder: Path) -> Path | None:
    """The project whose labelled data are in this folder, or whose video this folder is of."""
    folder = absolute(folder)
    return next((place.parent for place in (folder, folder.parent) if place.name == FOLDER), None)


def _settings(project: Path | None) -> dict[str, Any]:
    """They only help, so the labels are read without them, too."""
    with suppress(ValueError, OSError):
        return read_yaml(project / SETTINGS) if project else {}
    return {}


def read(path: Path) -> Labels:
    table = read_table(path, lambda cells: len(cells) > 2 and cells[0].lower() in FIRST_ROWS, "a row called bodyparts")
    labels, empty, find_folder = Labels(), 0, cache(partial(_picture_folder, path))
    index, columns, repeats = _read_header(path, table, labels.notes)
    labels.names = list(dict.fromkeys(part for parts in columns.values() for part in parts))
    for line, cells in table.rows:
        if cells in repeats:
            continue
        written = PurePosixPath("/".join(filter(None, cells[:index])).replace("\\", "/"))
        if written.name.isdecimal() and index == 1 and not written.parent.parts:
            raise ValueError(
                f"{path}: holds predictions for a video's frames, in DeepLabCut's layout, and names no pictures; "
                f"labels are in {FOLDER}/*/{PREFIX}*.csv"
            )
        try:
            shapes = {name: _points(cells, parts, labels.names, table) for name, parts in columns.items()}
        except ValueError as error:
            labels.problems.append(f"{path}, line {line}: {error}")
            continue
        image = (find_folder(written.parent) / written.name).as_posix() if written.name else ""
        shapes = {name: points for name, points in shapes.items() if not np.isnan(points).all()}
        labels.specimens += [Specimen(f"{path}, line {line}", image, shapes[name], name or None) for name in shapes]
        empty += not shapes
    if empty:
        labels.notes.append(f"{path}: {empty} pictures without any point are left out")
    labels.contours = _skeleton(_settings(_project(path.parent)).get("skeleton"), labels.names)
    return labels


def _read_header(path: Path, table: Table, notes: list[str]) -> tuple[int, Columns, list[list[str]]]:
    """How many cells name a picture, where the points are, and the header's rows."""
    rows = {table.header[0].lower(): table.header}
    for _, (_, cells) in zip(FIRST_ROWS, table.rows, strict=False):
        rows[cells[0].lower()] = cells
        if "coords" in rows:
            break
    if not {"bodyparts", "coords"} <= rows.keys():
        raise ValueError(f"{path}: expected DeepLabCut's header, with the rows scorer, bodyparts and coords")
    axes = [cell.lower() for cell in rows["coords"]]
    index = len(list(takewhile(lambda axis: axis not in ("x", "y"), axes)))
    individuals, parts = (_filled(rows.get(name, []), index, len(axes)) for name in ("individuals", "bodyparts"))
    columns: Columns = {}
    for place, individual, part in zip(range(index, len(axes)), individuals, parts, strict=True):
        if axes[place] in ("x", "y"):
            places = columns.setdefault(individual, {}).setdefault(part, {})
            if places.setdefault(axes[place], place) != place:
                raise ValueError(f"{path}: the point {part!r} has two {axes[place]} columns; are there two scorers?")
    if odd := [part for parts in columns.values() for part, places in parts.items() if len(places) < 2 or not part]:
        raise ValueError(f"{path}: the point {odd[0]!r} needs a name, one x column and one y column")
    if "z" in axes:
        raise ValueError(f"{path}: holds 3D landmarks, and pictures have two dimensions")
    if UNIQUE in columns and len(columns) > 1:
        notes.append(f"{path}: the points that belong to no animal are left out: {', '.join(columns.pop(UNIQUE))}")
    if "likelihood" in axes:
        notes.append(f"{path}: holds predictions, which are all taken as labels, whatever their likelihood")
    # The rows that follow are as wide as this one.
    table.header[:] = table.header + [""] * (len(axes) - len(table.header))
    return index, columns, list(rows.values())


def _filled(cells: list[str], start: int, end: int) -> Iterator[str]:
    """A spreadsheet's merged cells are saved with their text in the first."""
    text = ""
    for place in range(start, end):
        yield (text := from_text_cell("".join(cells[place : place + 1])) or text)


def _points(cells: list[str], parts: dict[str, dict[str, int]], names: Sequence[str], table: Table) -> np.ndarray:
    if any(cells[len(table.header) :]):
        raise ValueError("has more cells than the header; does a comma stand for a decimal point?")
    return as_points(
        [parse_number(table.plain(cells[parts[name][axis]])) if name in parts else math.nan for axis in "xy"]
        for name in names
    )


def _picture_folder(table: Path, written: PurePosixPath) -> Path:
    """A path from the project's folder, as one from the table's. Any other stays as it is."""
    if FOLDER not in written.parts or (table.parent / written).is_dir():
        return Path(written)
    tail, home = Path(*written.parts[written.parts.index(FOLDER) :]), absolute(table.parent)
    found = next((above / tail for above in (home, *home.parents) if (above / tail).is_dir()), None)
    return Path() if found == home else found or Path(written)


def _skeleton(edges: Any, names: Sequence[str]) -> list[list[int]]:
    with suppress(*MALFORMED):
        return [[names.index(name) for name in edge] for edge in edges if len(edge) > 1 and set(edge) <= set(names)]
    return []


def header_rows(
    scorer: str, individuals: Sequence[str], parts: Sequence[str], coords: Sequence[str], index: int = 1
) -> list[list[str]]:
    """Without `individuals`, this is the header of a single animal."""
    columns = [(scorer, one, part, axis) for one in individuals or [""] for part in parts for axis in coords]
    rows = zip((*FIRST_ROWS, "coords"), *columns, strict=True)
    return [
        [title, *[""] * (index - 1), *map(text_cell, cells)]
        for title, *cells in rows
        if individuals or title != "individuals"
    ]


def kept_ids(labels: Labels) -> list[str]:
    """The IDs, if they are of a few animals that come together. A column for each specimen would not do."""
    ids = list(dict.fromkeys(specimen.id or "" for specimen in labels.specimens))
    together = labels.by_picture().values()
    crowd = max(map(len, together), default=0)
    apart = all(len({specimen.id for specimen in specimens}) == len(specimens) for specimens in together)
    return ids if all(ids) and apart and UNIQUE not in ids and crowd > 1 and len(ids) <= 2 * crowd else []


def lacks(labels: Labels) -> list[str]:
    return ["IDs"] * (any(specimen.id for specimen in labels.specimens) and not kept_ids(labels))


def files(labels: Labels, path: Path, pictures: Sequence[str]) -> Files:
    ids, names, project = kept_ids(labels), labels.point_names(), _project(path.parent)
    together = seen_from(project or path.parent, labels).by_picture()
    in_project = all(len(parts := image.split("/")) == 3 and parts[0] == FOLDER for image in together)
    if project and not in_project:
        together = seen_from(path.parent, labels).by_picture()
    crowd = max(map(len, together.values()), default=1)
    individuals = ids or [f"individual{number + 1}" for number in range(crowd * (crowd > 1))]
    scorer = path.stem[len(PREFIX) :] if is_collected(path) else "ftalign"
    rows = header_rows(scorer, individuals, names, "xy", 3 if in_project else 1)
    places = {name: number for number, name in enumerate(ids)}
    for image, specimens in together.items():
        points = np.full((len(individuals) or 1, len(names), 2), np.nan)
        for number, specimen in enumerate(specimens):
            points[places.get(specimen.id or "", number)] = specimen.points
        index = list(map(name_cell, image.split("/"))) if in_project else [name_cell(image)]
        rows.append(index + ["" if math.isnan(value) else number_text(value) for value in points.ravel().tolist()])
    return {path: encoded(csv_text(rows))}
