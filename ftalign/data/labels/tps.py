"""Rohlf's TPS format. A specimen is `LM=n`, n lines of `x y`, and then lines of `KEY=value`. y counts up."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ftalign.data.labels.specimens import (
    Axes,
    Labels,
    Specimen,
    as_points,
    number_text,
    one_line,
    parse_point,
    parse_scale,
)
from ftalign.data.tables import read_text

KEYED = re.compile(r"([a-z]+3?)\s*=\s*(.*)", re.IGNORECASE)
Lines = list[tuple[int, str]]


def read(path: Path, curves: bool = False) -> Labels:
    """With `curves`, the points of CURVES follow a specimen's landmarks."""
    labels = Labels(axes=Axes.Y_UP)
    for lines in _records(path):
        try:
            specimen, groups = _specimen(path, lines, curves, labels.notes)
            if labels.specimens and groups != labels.curves and len(specimen.points) == len(labels.specimens[0].points):
                raise ValueError(f"{specimen.origin}: its curves have other numbers of points than the first's")
            labels.curves = labels.curves if labels.specimens else groups
            labels.specimens.append(specimen)
        except ValueError as error:
            labels.problems.append(str(error))
    labels.notes = list(dict.fromkeys(labels.notes))
    return labels


def _records(path: Path) -> Iterator[Lines]:
    lines = [(number, text) for number, line in enumerate(read_text(path).split("\n"), 1) if (text := line.strip())]
    starts = [row for row, (_, text) in enumerate(lines) if re.match(r"lm3?\s*=", text, re.IGNORECASE)]
    if not starts:
        raise ValueError(f"{path}: expected a line such as LM=12 before each specimen")
    if early := [
        number for number, text in lines[: starts[0]] if re.match(r"(image|id|scale)\s*=", text, re.IGNORECASE)
    ]:
        raise ValueError(f"{path}, line {early[0]}: comes before any LM=, so it is unclear whose it is")
    return (lines[start:end] for start, end in zip(starts, [*starts[1:], len(lines)], strict=True))


def _specimen(path: Path, lines: Lines, curves: bool, notes: list[str]) -> tuple[Specimen, list[range]]:
    """A specimen, and where each of its curves lies among its points."""
    specimen = Specimen(f"{path}, line {lines[0][0]}", "", np.empty(0))
    points: list[tuple[float, float]] = []
    seen: set[str] = set()
    row, wanted, groups = 0, True, []
    while row < len(lines):
        number, text = lines[row]
        try:
            if not (keyed := KEYED.fullmatch(text)):
                raise ValueError(f"expected KEY=value, got {text[:40]!r}; are there more points than the count above?")
            key, value, row = keyed[1].upper(), keyed[2], row + 1
            if key in seen & {"IMAGE", "ID", "SCALE"}:
                raise ValueError(f"a second {key}= for one specimen; is an LM= line missing?")
            seen.add(key)
            if key == "LM3":
                raise ValueError("holds 3D landmarks, and pictures have two dimensions")
            if key in ("LM", "POINTS"):
                block = lines[row : row + int(value)] if value.isdecimal() else []
                if not value.isdecimal() or len(block) < int(value) or any("=" in text for _, text in block):
                    raise ValueError(f"{text!r} is not followed by that many points")
                for number, line in block if wanted else ():  # noqa: B007 - for the message
                    points.append(parse_point(line))
                if key == "POINTS" and wanted and block:
                    groups.append(range(len(points) - len(block), len(points)))
                row += len(block)
            elif key in ("CURVES", "OUTLINES"):
                if not (wanted := curves and key == "CURVES") and value != "0":
                    notes.append(f"{path}: {key} are left out" + ("; --curves adds them" if key == "CURVES" else ""))
            elif key == "IMAGE":
                specimen.image = value.strip('"')
            elif key == "ID":
                specimen.id = value or None
            elif key == "SCALE":
                specimen.scale = parse_scale(value.replace(",", "."))
            else:
                specimen.columns[key.lower()] = f"{specimen.columns.get(key.lower(), '')} {value}".strip()
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    specimen.points, specimen.image = as_points(points), specimen.image or specimen.id or ""
    return specimen, groups


def write(labels: Labels) -> str:
    lines, on_curves = [], {point for curve in labels.curves for point in curve}
    for specimen in labels.specimens:
        points = [f"{number_text(x)} {number_text(y)}" for x, y in np.nan_to_num(specimen.points, nan=-1)]
        landmarks = [line for point, line in enumerate(points) if point not in on_curves]
        lines += [f"LM={len(landmarks)}", *landmarks, *[f"CURVES={len(labels.curves)}"] * bool(labels.curves)]
        for curve in labels.curves:
            lines += [f"POINTS={len(curve)}", *(points[point] for point in curve)]
        fields = {"IMAGE": specimen.image, "ID": specimen.id, "SCALE": specimen.scale}
        fields["COMMENT"] = specimen.columns.get("comment") or None
        lines += [f"{key}={one_line(str(value))}" for key, value in fields.items() if value is not None]
    return "".join(f"{line}\n" for line in lines)
