"""Reading a `Dataset` from label files."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from ftalign.data.box_table import read_box_table
from ftalign.data.dataset import Dataset, recognise_layout
from ftalign.data.labels.matching import corrected
from ftalign.data.labels.reading import check_counts, check_split, read_labels, to_pixels
from ftalign.data.labels.specimens import IN_VIEW, Labels, Specimen
from ftalign.shapes.boxes import as_boxes, check_boxes
from ftalign.shapes.layout import Layout

PathName = str | PathLike[str]


def read_dataset(
    path: PathName | Iterable[PathName],
    boxes: PathName | None = None,
    layout: Layout | PathName | None = None,
    *,
    group: str | None = None,
    y_up: bool | None = None,
    pictures: PathName | None = None,
    curves: bool = False,
    split: str | None = None,
) -> Dataset:
    """A label file or labelled folder, or several, of which later ones correct earlier ones.

    It reads TPS, CSV, dlib XML, COCO, DeepLabCut, YOLO pose, LabelMe, `.pts` and `.asf`. One error lists all that is
    wrong. `boxes` is a CSV file with one row for each picture. `group` is a column, or a regular expression on the
    picture's name. `y_up` says which way a CSV or TPS file counts; by default TPS counts up and CSV down.
    `pictures` is their folder, if they are not found near the labels. `curves` adds the points of TPS curves.
    `split` chooses among a YOLO set's: "train", which is the default, "val", "test", or several with commas.

    >>> ftalign.read_dataset("leaves.tps")
    Dataset(40 shapes of 10 points)
    """
    paths = [Path(path)] if isinstance(path, str | PathLike) else list(map(Path, path))
    if not paths:
        raise ValueError("path must name a label file or folder, got none")
    check_split(paths, split)
    folder = None if pictures is None else Path(pictures)
    labels = _read_set(paths[0], folder, y_up, curves, split)
    had_boxes = all(specimen.box for specimen in labels.specimens)
    for later in paths[1:]:
        labels.raise_problems()
        labels = corrected(labels, _read_corrections(later, folder, y_up, curves, split), str(later))
    groups = None if group is None else _groups(labels, group)
    if boxes is not None:
        _list_boxes(labels, Path(boxes), [path if path.is_dir() else path.parent for path in paths])
    labels.raise_problems()
    if unlabelled := [specimen.origin for specimen in labels.specimens if np.isfinite(specimen.points[:, 0]).sum() < 2]:
        labels.notes.append(f"{len(unlabelled)} objects with under two points are left out, from {unlabelled[0]} on")
    if had_boxes and not all(specimen.box for specimen in labels.specimens):
        labels.notes.append("only some of the objects have boxes once they are corrected, so none are used")
    for note in labels.notes:
        warnings.warn(note, stacklevel=2)
    data = _as_dataset(*_laid_out(labels, layout), groups)
    return data[data.known.sum(1) >= 2]


def _read_set(path: Path, pictures: Path | None, y_up: bool | None, curves: bool, split: str | None) -> Labels:
    labels = read_labels(path, pictures, y_up, curves, split=split)
    check_counts(labels)
    to_pixels(labels)
    flagged = [specimen.visibility for specimen in labels.specimens if specimen.visibility is not None]
    if flagged and not any((flags == IN_VIEW).any() for flags in flagged):
        labels.notes.append(f"{path}: no point is flagged 2, for in view, so its flags only say which are labelled")
        for specimen in labels.specimens:
            specimen.visibility = None
    return labels


def _read_corrections(path: Path, pictures: Path | None, y_up: bool | None, curves: bool, split: str | None) -> Labels:
    """The folder of `pictures` may be meant for an earlier file, and hold namesakes of this one's own."""
    with suppress(ValueError):
        if pictures is not None and not (labels := _read_set(path, None, y_up, curves, split)).problems:
            return labels
    labels = _read_set(path, pictures, y_up, curves, split)
    labels.raise_problems()
    return labels


def _laid_out(labels: Labels, layout: Layout | PathName | None) -> tuple[list[Specimen], Layout]:
    names = list(labels.point_names())
    if layout is None:
        layout = recognise_layout(torch.tensor(np.stack([specimen.points for specimen in labels.specimens])).float())
        if not (layout.mirror_pairs and all(name.isdecimal() for name in names)):
            pairs, contours = layout.mirror_pairs or labels.mirror_pairs, layout.contours or labels.contours
            layout = replace(layout, names=names, mirror_pairs=pairs, contours=contours)
    elif not isinstance(layout, Layout):
        layout = Layout.read(layout)
    # Where the file and the layout call the points alike, the layout's order holds.
    if sorted(names) == sorted(layout.names):
        labels = labels.in_order(layout.names)
    return labels.specimens, replace(layout, curves=layout.curves or labels.curves)


def _as_dataset(specimens: list[Specimen], layout: Layout, groups: list[str] | None) -> Dataset:
    points, boxes, visibility = np.stack([specimen.points for specimen in specimens]), None, None
    if all(specimen.box for specimen in specimens):
        boxes = check_boxes(
            torch.from_numpy(as_boxes([specimen.box for specimen in specimens], "boxes")),
            lambda n: f"{specimens[n].origin}: its box",
        )
    if any(specimen.visibility is not None for specimen in specimens):
        unknown = np.full(points.shape[1], np.nan)
        visibility = [unknown if specimen.visibility is None else specimen.visibility for specimen in specimens]
    images = [specimen.embedded or Path(specimen.image) for specimen in specimens]
    ids, scales = [specimen.id for specimen in specimens], [specimen.scale or np.nan for specimen in specimens]
    data = Dataset(images, points, boxes, layout, groups, ids=ids, scales=scales, visibility=visibility)
    data.sizes = [specimen.size() for specimen in specimens]
    return data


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


def _list_boxes(labels: Labels, path: Path, folders: list[Path]) -> None:
    table = read_box_table(path, folders)
    for image, specimens in labels.by_picture().items():
        rows = table.get(Path(image).resolve(), [])
        if image and len(rows) != len(specimens):
            labels.problems.append(f"{path}: expected {len(specimens)} boxes for {image}, found {len(rows)}")
        for specimen, row in zip(specimens, rows, strict=False):
            specimen.box = row
