"""The AAM-API's `.asf` format, which IMM uses. A file is one specimen.

After `#` comments come the number of points, a line for each (path, type, x, y, number, from, to), and the
picture's name. x and y are fractions of the picture's width and height.
"""

from pathlib import Path

from ftalign.data.labels.specimens import Axes, Labels, Specimen, as_points, one_line, parse_number
from ftalign.data.tables import read_text

OPEN_PATH = 4


def read(path: Path) -> Labels:
    lines = enumerate(read_text(path).split("\n"), 1)
    rows = [(number, text) for number, line in lines if (text := line.strip()) and not text.startswith("#")]
    number, text = rows[0] if rows else (1, "")
    if not text.isdecimal():
        raise ValueError(f"{path}, line {number}: expected the number of points in UTF-8 text, got {text[:40]!r}")
    count = int(text)
    points = [_point(path, *row) for row in rows[1 : 1 + count]]
    if len(points) < count or len(rows) > count + 2:
        number = rows[min(count + 1, len(rows) - 1)][0]
        raise ValueError(f"{path}, line {number}: expected {count} points and then at most a picture's name")
    return Labels(
        [Specimen(str(path), rows[-1][1] if len(rows) > count + 1 else "", as_points(points))], Axes.FRACTIONS
    )


def _point(path: Path, number: int, text: str) -> tuple[float, float]:
    try:
        _, _, x, y, _, _, _ = (parse_number(field.replace(",", ".")) for field in text.split()[:7])
    except ValueError:
        raise ValueError(f"{path}, line {number}: expected a point's seven numbers, got {text!r}") from None
    return x, y


def write(labels: Labels) -> str:
    (specimen,) = labels.specimens
    last = len(specimen.points) - 1
    lines = [
        f"0\t{OPEN_PATH}\t{x:.8f}\t{y:.8f}\t{point}\t{max(point - 1, 0)}\t{min(point + 1, last)}"
        for point, (x, y) in enumerate(specimen.points)
    ]
    image = f"./{specimen.image}" if specimen.image.startswith("#") else specimen.image
    header = "# format: <path#> <type> <x rel.> <y rel.> <point#> <connects from> <connects to>"
    return "\n".join(["# number of model points", str(last + 1), header, *lines, "# host image", one_line(image), ""])
