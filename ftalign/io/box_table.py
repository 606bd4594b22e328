"""CSV files of boxes, with the columns image, x1, y1, x2, y2."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

COLUMNS = ("image", "x1", "y1", "x2", "y2")


def read_box_table(path: Path, folders: Sequence[Path]) -> dict[Path, list[list[float]]]:
    """Each picture's boxes, under its resolved path. The boxes are not checked here.

    A name is looked for in `folders`, then beside the table, then in the working folder.
    """
    boxes = defaultdict(list)
    for line, name, box in _rows(path):
        for roots in (folders, [path.parent], [Path()]):
            spellings = {root / spelling for root in roots for spelling in (name, name.replace("\\", "/"))}
            if found := sorted({spelling.resolve() for spelling in spellings if spelling.is_file()}):
                break
        if len(found) != 1:
            cause = f"could be {found[0]} or {found[1]}" if found else "was not found"
            raise ValueError(f"{path}, line {line}: the picture {name!r} {cause}")
        boxes[found[0]].append(box)
    return dict(boxes)


def _rows(path: Path) -> Iterator[tuple[int, str, list[float]]]:
    """The line number, name and box of each row below the header, which also shows the delimiter."""
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        headers = ([cell.strip().lower() for cell in row] for row in reader)
        if header := next((cells for cells in headers if set(COLUMNS) <= set(cells)), None):
            break
    else:
        raise ValueError(f"{path}: expected UTF-8 CSV with the columns {', '.join(COLUMNS)}")
    places = [header.index(column) for column in COLUMNS]
    for row in reader:
        cells = [cell.strip() for cell in row]
        if not any(cells) or [cell.lower() for cell in cells] == header:
            continue
        try:
            if any(cells[len(header) :]):
                raise ValueError("more cells than the header")
            name, *numbers = (cells[place] for place in places)
            box = [float(number if delimiter == "," else number.replace(",", ".")) for number in numbers]
        except (ValueError, IndexError):
            raise ValueError(f"{path}, line {reader.line_num}: expected a name and four numbers, got {row}") from None
        yield reader.line_num, name, box
