"""The iBUG `.pts` format: a header, then one 1-based `x y` line a point between braces. A file is one specimen."""

import re
from pathlib import Path

from ftalign.data.labels.specimens import Labels, Specimen, as_points, number_text, parse_point
from ftalign.data.tables import read_text


def read(path: Path) -> Labels:
    text = read_text(path)
    body = re.search(r"\{([^{}]*)\}", text)
    if body is None:
        raise ValueError(f"{path}: expected points between {{ and }}; is the file cut off?")
    if re.search(r"[{}]", text[body.end() :]):
        raise ValueError(f"{path}: holds more than one list of points; a .pts file describes one shape")
    points = []
    for number, line in enumerate(body[1].split("\n"), text.count("\n", 0, body.start()) + 1):
        try:
            points += [parse_point(line)] if line.strip() else []
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    declared = re.search(r"n_points\s*:\s*(\d+)", text, re.IGNORECASE)
    if declared and int(declared[1]) != len(points):
        raise ValueError(f"{path}: n_points says {declared[1]}, but {len(points)} points follow")
    return Labels([Specimen(str(path), "", as_points(points) - 1)])


def write(labels: Labels) -> str:
    (specimen,) = labels.specimens
    lines = "".join(f"{number_text(x)} {number_text(y)}\n" for x, y in specimen.points + 1)
    return f"version: 1\nn_points: {len(specimen.points)}\n{{\n{lines}}}\n"
