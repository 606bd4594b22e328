"""The AAM-API's `.asf` format, which IMM uses.

After `#` comments come the number of points, a line for each (path, type, x, y, number, from, to), and the
picture's name. x and y are fractions of the picture's width and height.
"""

from pathlib import Path

import numpy as np


def read_asf(path: Path) -> np.ndarray:
    """(K, 2) float32 fractions."""
    lines = enumerate(path.read_text(encoding="utf-8-sig", errors="replace").split("\n"), 1)
    rows = [(number, text) for number, line in lines if (text := line.strip()) and not text.startswith("#")]
    number, text = rows[0] if rows else (1, "")
    if not text.isdecimal():
        raise ValueError(f"{path}, line {number}: expected the number of points in UTF-8 text, got {text[:40]!r}")
    count = int(text)
    points = [_point(path, *row) for row in rows[1 : 1 + count]]
    if len(points) < count or len(rows) > count + 2:
        number = rows[min(count + 1, len(rows) - 1)][0]
        raise ValueError(f"{path}, line {number}: expected {count} points and then at most a picture's name")
    return np.array(points, dtype=np.float32).reshape(-1, 2)


def _point(path: Path, number: int, text: str) -> tuple[float, float]:
    try:
        _, _, x, y, _, _, _ = map(float, text.split()[:7])
    except ValueError:
        raise ValueError(f"{path}, line {number}: expected a point's seven numbers, got {text!r}") from None
    if not (-1 <= x <= 2 and -1 <= y <= 2):
        raise ValueError(f"{path}, line {number}: x and y must be fractions of the picture's size, got {x:g} and {y:g}")
    return x, y
