"""Reading labelled folders."""

from collections import Counter, defaultdict
from os import PathLike
from pathlib import Path

import numpy as np

from ftalign.boxes import as_boxes, check_boxes
from ftalign.dataset import Dataset
from ftalign.io.asf import read_asf
from ftalign.io.box_table import read_box_table
from ftalign.io.folders import is_picture_name, visible_files
from ftalign.io.images import read_grey
from ftalign.io.pts import read_pts
from ftalign.shapes.layout import Layout

PROBLEMS_SHOWN = 20
READERS = {".pts": read_pts, ".asf": read_asf}


def read_dataset(
    path: str | PathLike[str], boxes: str | PathLike[str] | None = None, layout: Layout | None = None
) -> Dataset:
    """Every `.pts` or `.asf` file below a folder, each with the picture of the same name beside it.

    `boxes` is a CSV file (image, x1, y1, x2, y2) with one row for each of those pictures.
    """
    folder = Path(path)
    files = list(visible_files(folder))
    labels = [file for file in files if file.suffix.lower() in READERS]
    if not labels:
        raise ValueError(f"{folder}: holds no .pts or .asf files")
    pictures = defaultdict(list)
    for file in filter(is_picture_name, files):
        pictures[file.parent, file.stem.casefold()].append(file)

    images, shapes, problems = [], {}, []
    for label in labels:
        matches = pictures[label.parent, label.stem.casefold()]
        matches = [match for match in matches if match.stem == label.stem] or matches
        if len(matches) != 1:
            problems.append(f"{label}: expected one picture of the same name, found {[m.name for m in matches]}")
        images += matches
        try:
            shapes[label] = READERS[label.suffix.lower()](label)
            if label.suffix.lower() == ".asf" and matches:
                shapes[label] *= read_grey(matches[0]).shape[::-1]
        except ValueError as error:
            problems.append(str(error))
    for usual, _ in Counter(map(len, shapes.values())).most_common(1):
        problems += [f"{k}: has {len(v)} points, and most have {usual}" for k, v in shapes.items() if len(v) != usual]
    _raise_all(problems)
    listed = None if boxes is None else _one_box_each(images, Path(boxes), folder)
    return Dataset(images, np.stack(list(shapes.values())), listed, layout)


def _one_box_each(images: list[Path], path: Path, folder: Path) -> object:
    table = read_box_table(path, [folder])
    rows = [table.get(image.resolve(), []) for image in images]
    _raise_all(
        [
            f"{path}: expected one box for {image}, found {len(row)}"
            for image, row in zip(images, rows, strict=True)
            if len(row) != 1
        ]
    )
    return check_boxes(as_boxes([row[0] for row in rows], str(path)), lambda row: f"{path}: the box of {images[row]}")


def _raise_all(problems: list[str]) -> None:
    if problems:
        more = [f"and {len(problems) - PROBLEMS_SHOWN} more"] if len(problems) > PROBLEMS_SHOWN else []
        raise ValueError("\n".join(problems[:PROBLEMS_SHOWN] + more))
