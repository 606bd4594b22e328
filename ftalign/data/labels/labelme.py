"""LabelMe's JSON. A file is one picture's `shapes`; those of one `group_id` are an object.

`point_names`, `specimen_id` and `units_per_pixel` are additions, which LabelMe keeps when it saves.
"""

import base64
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from ftalign.data.labels.documents import MALFORMED, cause_of, parse_json
from ftalign.data.labels.pictures import pictures_called
from ftalign.data.labels.placing import Files, distinct_stems, encoded, label_stems, seen_from
from ftalign.data.labels.specimens import (
    COVERED,
    IN_VIEW,
    Labels,
    Specimen,
    in_number_order,
    joined,
    parse_scale,
    stated_size,
)
from ftalign.data.tables import read_text
from ftalign.io.picture_files import Fetched, PictureError, file_size

# The release whose layout is written. Later ones read it.
VERSION = "5.5.0"
TYPES = ("point", "points", "rectangle", "polygon", "line", "linestrip", "circle", "mask", "oriented_rectangle")
COVERED_FLAGS = ("occluded", "hidden")


class _Shape(NamedTuple):
    kind: str
    label: str
    group: str | None
    points: np.ndarray
    fields: dict[str, Any]

    def box(self) -> list[float]:
        """A rectangle may have been drawn from any corner."""
        return [*self.points.min(0).tolist(), *self.points.max(0).tolist()]

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which of (N, 2) points lie within a rectangle or polygon."""
        if self.kind == "polygon":
            from matplotlib.path import Path as Outline

            return Outline(self.points).contains_points(points)
        return ((points >= self.points.min(0)) & (points <= self.points.max(0))).all(-1)


def read(path: Path) -> Labels:
    text = read_text(path)
    try:
        document = parse_json(text)
        points, outlines, others = _shapes(document["shapes"])
        image, embedded = _picture(path, document)
        picture = Specimen(str(path), image, np.empty(0), stated_size=stated_size(document), embedded=embedded)
        stated = [str(name) for name in document.get("point_names") or ()]
        objects = [_object(picture, *shapes) for shapes in _objects(points, outlines)]
        labels = joined([Labels(names=stated), *objects] if stated else objects)
    except MALFORMED as error:
        raise ValueError(f"{path}: cannot be read as LabelMe's JSON: {cause_of(error)}") from None
    labels.notes += [f"LabelMe's shapes of the type {kind} are left out, since they are not points" for kind in others]
    return labels


def _shapes(listed: list[dict[str, Any]]) -> tuple[list[_Shape], list[_Shape], list[str]]:
    """The points, the rectangles and polygons that may outline objects, and the types of what is not read."""
    points, outlines, others = [], [], []
    for fields in listed:
        corners, group = np.array(fields["points"], np.float64), fields.get("group_id")
        label, group = (
            "" if fields["label"] is None else str(fields["label"]).strip(),
            None if group in (None, "") else str(group),
        )
        kind = str(fields.get("shape_type") or ("point" if len(corners) == 1 else "polygon")).strip().lower()
        if kind not in TYPES and len(corners) == 1:
            raise ValueError(f"the shape {label!r} has the unknown shape_type {kind!r}")
        if kind in ("point", "points") and not label:
            raise ValueError(f"the point at {fields['points']} has no label")
        if kind not in ("point", "points", "rectangle", "polygon"):
            others.append(kind)
        elif corners.ndim != 2 or corners.shape[1] != 2 or not np.isfinite(corners).all():
            raise ValueError(f"the points of {label!r} must be pairs of numbers")
        elif kind in ("rectangle", "polygon"):
            others += [kind] * (kind == "polygon")
            outlines += [_Shape(kind, label, group, corners, fields)] * bool(np.ptp(corners, axis=0).all())
        else:
            names = [label] if len(corners) == 1 else [f"{label}{number + 1}" for number in range(len(corners))]
            points += [_Shape(kind, name, group, point, fields) for name, point in zip(names, corners, strict=True)]
    return points, outlines, others


def _picture(path: Path, document: dict[str, Any]) -> tuple[str, Fetched | None]:
    """The picture's name, and its embedded copy if no file of the right size is there."""
    name = str(document.get("imagepath") or "").strip()
    namesake = path.stem + (PureWindowsPath(name).suffix or ".png")
    found = pictures_called(name, [path.parent])
    if not found and (found := pictures_called(namesake, [path.parent])):
        name = namesake
    if not document.get("imagedata"):
        return name or path.stem, None
    with suppress(PictureError):
        if found and (not (size := stated_size(document)) or file_size(found[0]) == size):
            return name, None
    name = str(path.with_name(namesake))
    return name, Fetched(name, base64.b64decode(document["imagedata"]))


def _objects(points: list[_Shape], outlines: list[_Shape]) -> Iterator[tuple[list[_Shape], _Shape | None]]:
    """Each object's points and outline."""
    groups: dict[str | None, list[_Shape]] = {}
    for point in points:
        groups.setdefault(point.group, []).append(point)
    if len(groups) == len(points) > 1 and not _repeated(points):  # The group IDs number the points.
        groups = {None: [point._replace(group=None) for point in points]}
    # A polygon only shows which points belong together. It is no box, since it may be of a part.
    rectangles = [outline for outline in outlines if outline.kind == "rectangle"]
    owned = {outline.group: outline for outline in rectangles if outline.group and outline.group in groups}
    free = [outline for outline in rectangles if outline.group not in owned]
    corners = np.reshape([outline.box() for outline in free], (-1, 2, 1, 2))
    polygons = [outline for outline in outlines if outline.kind == "polygon"]
    for group, members in groups.items():
        if group is None and (sorted_out := _by_outline(members, free)):
            yield from sorted_out
        elif group is None and _repeated(members) and (sorted_out := _by_outline(members, polygons)):
            yield from ((inside, None) for inside, _ in sorted_out)
        elif repeated := _repeated(members):
            raise ValueError(
                f"the point {repeated[0]!r} occurs twice in one object; give each point of an object its own label, "
                "and each object a group ID"
            )
        else:
            yield members, owned.get(group or "") or _round(members, free, corners)


def _repeated(points: Sequence[_Shape]) -> list[str]:
    return [label for label, count in Counter(point.label for point in points).items() if count > 1]


def _by_outline(points: list[_Shape], outlines: list[_Shape]) -> list[tuple[list[_Shape], _Shape]]:
    """Points without a group are of several objects if each lies in just one outline."""
    # Outlines with different labels may be round the parts of one object.
    if len(outlines) < 2 or (not _repeated(points) and len({outline.label for outline in outlines}) > 1):
        return []
    places = np.array([point.points for point in points])
    inside = np.array([outline.holds(places) for outline in outlines])
    objects = [([points[n] for n in row.nonzero()[0]], box) for row, box in zip(inside, outlines, strict=True)]
    clear = (inside.sum(0) == 1).all() and not any(_repeated(members) for members, _ in objects)
    return [(members, box) for members, box in objects if members] if clear else []


def _round(points: list[_Shape], rectangles: list[_Shape], corners: np.ndarray) -> _Shape | None:
    """The smallest of the rectangles that hold the most points, if that is over half. `corners` is (N, 2, 1, 2)."""
    places = np.array([point.points for point in points])
    held = ((places >= corners[:, 0]) & (places <= corners[:, 1])).all(2).sum(1)
    if 2 * held.max(initial=0) <= len(points):
        return None
    return rectangles[np.where(held == held.max(), np.diff(corners, axis=1).prod((1, 2, 3)), np.inf).argmin()]


def _object(picture: Specimen, points: list[_Shape], outline: _Shape | None) -> Labels:
    by_name = {point.label: point for point in points}
    names = in_number_order(by_name)
    added = {key: value for point in points for key, value in point.fields.items() if value is not None}
    specimen = replace(picture, points=np.array([by_name[name].points for name in names]), columns={})
    specimen.id = str(added["specimen_id"]) if "specimen_id" in added else points[0].group
    specimen.scale = parse_scale(str(added.get("units_per_pixel")))
    specimen.box = outline.box() if outline else None
    flags = (by_name[name].fields.get("flags") or {} for name in names)
    marks = [[ticks[key] for key in COVERED_FLAGS if key in ticks] for ticks in flags]
    if any(marks):
        specimen.visibility = np.array([COVERED if True in ticked else IN_VIEW for ticked in marks], np.float64)
    return Labels([specimen], names=names)


def files(labels: Labels, path: Path, pictures: Sequence[str]) -> Files:
    """`path` is a folder, unless it names the one picture's file."""
    labels.read_sizes()
    together = labels.by_picture()
    places = [path]
    if len(together) != 1 or path.suffix.lower() != ".json":
        places = [path / f"{stem}.json" for stem in distinct_stems(together, label_stems([*together, *pictures], path))]
    return {
        place: encoded(_text(seen_from(place.parent, replace(labels, specimens=specimens))))
        for place, specimens in zip(places, together.values(), strict=True)
    }


def _text(labels: Labels) -> str:
    names, shapes, first = labels.point_names(), [], labels.specimens[0]
    for number, specimen in enumerate(labels.specimens, 1):
        extras = {"specimen_id": specimen.id, "units_per_pixel": specimen.scale}
        # A lone object has no group, so that a point which is added in LabelMe joins it.
        group = number if len(labels.specimens) > 1 else None
        common: dict[str, Any] = {"group_id": group, "description": "", "mask": None}
        if specimen.box:
            corners = np.reshape(specimen.box, (2, 2)).round(4).tolist()
            shapes.append({"label": "object", "points": corners, "shape_type": "rectangle", "flags": {}, **common})
        common |= {key: value for key, value in extras.items() if value is not None}
        for name, point, flag in zip(names, specimen.points.round(4).tolist(), specimen.flags(), strict=True):
            flags = {} if specimen.visibility is None else {COVERED_FLAGS[0]: flag == COVERED}
            shapes += [{"label": name, "points": [point], "shape_type": "point", "flags": flags, **common}] * bool(flag)
    width, height = first.size()
    picture = {"imagePath": first.image, "imageData": None, "imageHeight": height, "imageWidth": width}
    return json.dumps({"version": VERSION, "flags": {}, "shapes": shapes, **picture, "point_names": list(names)}) + "\n"
