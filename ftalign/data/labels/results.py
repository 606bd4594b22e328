"""The JSON Lines that `ftalign align` writes, read as labels."""

import json
from pathlib import Path

import numpy as np

from ftalign.data.labels.specimens import Labels, Specimen, stated_size
from ftalign.data.tables import read_text


def read(path: Path) -> Labels:
    labels, empty = Labels(), 0
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            record = json.loads(line) if line.strip() else {}
            empty += bool(record and not record.get("faces"))
            for face in record.get("faces", []):
                points = np.array(face["points"], dtype=np.float64).reshape(-1, 2)
                specimen = Specimen(f"{path}, line {number}", str(record["image"]), points)
                specimen.box = np.array(face["box"], dtype=np.float64).reshape(4).tolist()
                specimen.stated_size, labels.curves = stated_size(record), record.get("curves", ())
                specimen.id, specimen.scale = face.get("id"), face.get("scale")
                specimen.columns = {name: str(face[name]) for name in ("score", "quality")}
                labels.specimens.append(specimen)
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            labels.problems.append(f"{path}, line {number}: not a record of ftalign align ({error})")
    if empty:
        labels.notes.append(f"{path}: {empty} pictures that failed or have no result are left out")
    return labels
