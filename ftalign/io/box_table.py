"""CSV files of boxes, with the columns image, x1, y1, x2, y2."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ftalign.io.tables import read_table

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
    """The line number, name and box of each row."""
    expected = f"the columns {', '.join(COLUMNS)}"
    table = read_table(path, lambda cells: set(COLUMNS) <= {cell.lower() for cell in cells}, expected)
    places = [[cell.lower() for cell in table.header].index(column) for column in COLUMNS]
    for line, cells in table.rows:
        try:
            if any(cells[len(table.header) :]):
                raise ValueError("more cells than the header")
            name, *numbers = (cells[place] for place in places)
            box = [float(table.plain(number)) for number in numbers]
        except ValueError:
            raise ValueError(f"{path}, line {line}: expected a name and four numbers, got {cells}") from None
        yield line, name, box
