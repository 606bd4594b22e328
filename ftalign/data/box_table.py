"""CSV files of boxes, with the columns image, x1, y1, x2, y2."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ftalign.data.labels.pictures import pictures_called
from ftalign.data.tables import NOT_UTF8, is_utf8, read_table
from ftalign.io.picture_files import file_size

COLUMNS = ("image", "x1", "y1", "x2", "y2")


def read_box_table(path: Path, folders: Sequence[Path]) -> dict[Path, list[list[float]]]:
    """Each picture's boxes, under its resolved path. The boxes are not checked here.

    A name is looked for in `folders`, then beside the table, then in the working folder.
    """
    boxes = defaultdict(list)
    for line, name, box, y_up in _rows(path):
        found = sorted({file.resolve() for file in pictures_called(name, folders, [path.parent], [Path()])})
        if len(found) != 1:
            cause = f"could be {found[0]} or {found[1]}" if found else "was not found"
            cause = f"the picture {name!r} {cause}" if found or is_utf8(name) else NOT_UTF8
            raise ValueError(f"{path}, line {line}: {cause}")
        if y_up:
            box[1::2] = [file_size(found[0])[1] - y for y in (box[3], box[1])]
        boxes[found[0]].append(box)
    return dict(boxes)


def _rows(path: Path) -> Iterator[tuple[int, str, list[float], bool]]:
    """The line number, name and box of each row, and whether it says that y counts up."""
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
        try:
            yield line, name, box, table.counts_up(cells)
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
