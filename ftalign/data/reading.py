"""Reading a `Dataset` from label files."""

import re
import warnings
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from ftalign.data.box_table import read_box_table
from ftalign.data.dataset import Dataset, recognise_layout
from ftalign.data.labels.reading import check_counts, read_labels, to_pixels
from ftalign.data.labels.specimens import Labels
from ftalign.shapes.boxes import as_boxes, check_boxes
from ftalign.shapes.layout import Layout

PathName = str | PathLike[str]


def read_dataset(
    path: PathName,
    boxes: PathName | None = None,
    layout: Layout | PathName | None = None,
    *,
    group: str | None = None,
    y_up: bool | None = None,
    pictures: PathName | None = None,
    curves: bool = False,
) -> Dataset:
    """A TPS, CSV, dlib XML or COCO file, or a folder of `.pts` or `.asf` files. One error lists all that is wrong.

    `boxes` is a CSV file with one row for each picture. `group` is a column, or a regular expression on the
    picture's name. `y_up` says which way a CSV or TPS file counts; by default TPS counts up and CSV down.
    `pictures` is their folder, if they are not found near the labels. `curves` adds the points of TPS curves.

    >>> ftalign.read_dataset("leaves.tps")
    Dataset(40 shapes of 10 points)
    """
    path = Path(path)
    labels = read_labels(path, None if pictures is None else Path(pictures), y_up, curves)
    check_counts(labels)
    to_pixels(labels)
    groups = None if group is None else _groups(labels, group)
    if boxes is not None:
        _list_boxes(labels, Path(boxes), path if path.is_dir() else path.parent)
    labels.raise_problems()
    if unlabelled := [specimen.origin for specimen in labels.specimens if np.isfinite(specimen.points[:, 0]).sum() < 2]:
        labels.notes.append(f"{len(unlabelled)} objects with under two points are left out, from {unlabelled[0]} on")
    for note in labels.notes:
        warnings.warn(note, stacklevel=2)

    specimens = labels.specimens
    points, layout = _laid_out(np.stack([specimen.points for specimen in specimens]), labels, layout)
    layout = replace(layout, curves=layout.curves or labels.curves)
    listed = None
    if all(specimen.box for specimen in specimens):
        listed = check_boxes(
            torch.from_numpy(as_boxes([specimen.box for specimen in specimens], "boxes")),
            lambda n: f"{specimens[n].origin}: its box",
        )
    ids, scales = [specimen.id for specimen in specimens], [specimen.scale or np.nan for specimen in specimens]
    data = Dataset(
        [Path(specimen.image) for specimen in specimens], points, listed, layout, groups, ids=ids, scales=scales
    )
    data.sizes = [specimen.size() for specimen in specimens]
    return data[data.known.sum(1) >= 2]


def _laid_out(points: np.ndarray, labels: Labels, layout: Layout | PathName | None) -> tuple[np.ndarray, Layout]:
    names = list(labels.point_names())
    if layout is None:
        layout = recognise_layout(torch.tensor(points).float())
        if layout.mirror_pairs and all(name.isdecimal() for name in names):
            return points, layout
        return points, replace(layout, names=names, contours=layout.contours or labels.contours)
    layout = layout if isinstance(layout, Layout) else Layout.read(layout)
    # Where the file and the layout call the points alike, the layout's order holds.
    if sorted(names) == sorted(layout.names):
        points = points[:, [names.index(name) for name in layout.names]]
    return points, layout


def _groups(labels: Labels, group: str) -> list[str]:
    rows = [
        {"id": specimen.id or "", **{k.casefold(): v for k, v in specimen.columns.items()}}
        for specimen in labels.specimens
    ]
    if any(row.get(group.casefold()) for row in rows):
        values, cause = [row.get(group.casefold(), "") for row in rows], f"has no {group!r} to be grouped by"
    else:
        try:
            matches = [re.search(group, Path(specimen.image).name) for specimen in labels.specimens]
        except re.error as error:
            raise ValueError(f"the group {group!r} is no column, and no regular expression: {error}") from None
        values = [(match[1 if match.re.groups else 0] or "") if match else "" for match in matches]
        cause = f"its picture's name does not match the group pattern {group!r}"
        if rows and not any(values) and not labels.problems:
            columns = ", ".join(name for name, value in rows[0].items() if value) or "none"
            raise ValueError(f"the group {group!r} is no column (there are: {columns}), and matches no picture's name")
    lacking = (
        specimen for specimen, value in zip(labels.specimens, values, strict=True) if specimen.image and not value
    )
    labels.problems += [f"{specimen.origin}: {cause}" for specimen in lacking]
    return values


def _list_boxes(labels: Labels, path: Path, folder: Path) -> None:
    table = read_box_table(path, [folder])
    for image, specimens in labels.by_picture().items():
        rows = table.get(Path(image).resolve(), [])
        if image and len(rows) != len(specimens):
            labels.problems.append(f"{path}: expected {len(specimens)} boxes for {image}, found {len(rows)}")
        for specimen, row in zip(specimens, rows, strict=False):
            specimen.box = row
