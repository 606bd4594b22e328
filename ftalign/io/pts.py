"""The iBUG `.pts` format: a header, then one 1-based `x y` line a point between braces."""

import re
from pathlib import Path

import numpy as np


def read_pts(path: Path) -> np.ndarray:
    """(K, 2) float32 points, 0-based."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    body = re.search(r"\{([^{}]*)\}", text)
    if body is None:
        raise ValueError(f"{path}: expected UTF-8 text with points between {{ and }}; is the file cut off?")
    if re.search(r"[{}]", text[body.end() :]):
        raise ValueError(f"{path}: holds more than one list of points; a .pts file describes one shape")
    points = []
    for number, line in enumerate(body[1].split("\n"), text.count("\n", 0, body.start()) + 1):
        if fields := line.split():
            try:
                x, y = map(float, fields)
            except ValueError:
                raise ValueError(f"{path}, line {number}: expected 'x y', got {line.strip()!r}") from None
            points.append((x - 1, y - 1))
    declared = re.search(r"n_points\s*:\s*(\d+)", text, re.IGNORECASE)
    if declared and int(declared[1]) != len(points):
        raise ValueError(f"{path}: n_points says {declared[1]}, but {len(points)} points follow")
    return np.array(points, dtype=np.float32).reshape(-1, 2)
