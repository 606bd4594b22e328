"""The JSON Lines that `ftalign align` writes, read as labels."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ftalign.data.labels.documents import MALFORMED
from ftalign.data.labels.specimens import HEAD_POSE, Labels, Specimen, stated_size
from ftalign.data.tables import read_text
from ftalign.io.folders import without_ending
from ftalign.shapes.layout import KNOWN_LAYOUTS, Layout

# What label files need of a layout. `curves` have a key of their own.
DESCRIBED = ("names", "mirror_pairs", "contours", "optional")


@cache
def _known_layouts() -> dict[str, Layout]:
    return {path.stem: Layout.read(path) for path in KNOWN_LAYOUTS.glob("*.toml")}


def describe_layout(layout: Layout) -> str | dict[str, Any]:
    """A record's `layout`. That of a shipped model is just named."""
    for name, known in _known_layouts().items():
        if all(getattr(layout, field) == getattr(known, field) for field in DESCRIBED):
            return name
    return {field: value for field in DESCRIBED if (value := getattr(layout, field))}


def _layout(described: Any) -> Layout:
    return _known_layouts()[described] if isinstance(described, str) else Layout(**described)


def as_specimen(origin: str, image: str, face: Mapping[str, Any], optional: Sequence[int]) -> Specimen:
    """From a face's record. The `optional` points that are not in view are missing."""
    specimen = Specimen(origin, image, np.array(face["points"], dtype=np.float64).reshape(-1, 2))
    specimen.box = np.array(face["box"], dtype=np.float64).reshape(4).tolist()
    specimen.id, specimen.scale = face.get("id"), face.get("scale")
    specimen.columns = {name: str(face[name]) for name in ("score", "quality")}
    if face.get("head_pose") is not None:
        specimen.columns |= dict(zip(HEAD_POSE, map(str, face["head_pose"]), strict=True))
    if face.get("visibility") is not None:
        specimen.set_in_view(np.array(face["visibility"], np.float64).reshape(len(specimen.points)), optional)
    return specimen


def name_specimens(specimens: Sequence[Specimen], reserved: Collection[str | None] = ()) -> None:
    """Give one picture's results IDs that differ. Those without one are called after the picture."""
    taken = set[str]()
    for number, specimen in enumerate(specimens, 1):
        name = first = specimen.id or without_ending(Path(specimen.image)).name
        while name in taken or (name != specimen.id and name in reserved):
            name = f"{first}_{number}" if name == first else f"{name}_"
        taken.add(name)
        specimen.id = name


def read(path: Path) -> Labels:
    labels, empty, described, layout = Labels(), 0, None, Layout([])
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            record = json.loads(line) if line.strip() else {}
            empty += bool(record and not record.get("faces"))
            if (stated := record.get("layout", described)) != described:
                if described is not None:
                    raise ValueError("its layout is not that of the records before it")
                described, layout = stated, _layout(stated)
            for face in record.get("faces", []):
                specimen = as_specimen(f"{path}, line {number}", str(record["image"]), face, layout.optional)
                specimen.stated_size, labels.curves = stated_size(record), record.get("curves", ())
                labels.specimens.append(specimen)
        except MALFORMED as error:
            labels.problems.append(f"{path}, line {number}: not a record of ftalign align ({error})")
    # Records whose points were cut down by hand are no longer of that layout.
    if all(len(specimen.points) == len(layout) for specimen in labels.specimens):
        labels.names, labels.contours, labels.mirror_pairs = layout.names, layout.contours, layout.mirror_pairs
    if empty:
        labels.notes.append(f"{path}: {empty} pictures that failed or have no result are left out")
    return labels
