"""CSV as spreadsheets save it, and cells that stay text in a spreadsheet."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ftalign.io.folders import refuse_pipe

NOT_UTF8 = "the file is not UTF-8 text; save it as UTF-8"
# A column of these names and values says that y counts up from the bottom.
AXIS_COLUMN, UP = "vertical_axis", "up"
# A spreadsheet runs a cell that starts with one of these as a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", " ")
# Lines that may come before the header.
MAX_TITLE_ROWS = 50


class Table(NamedTuple):
    """The header's cells, and each later row's line number and cells. Short rows are padded."""

    header: list[str]
    rows: Iterator[tuple[int, list[str]]]
    decimal_commas: bool

    def plain(self, number: str) -> str:
        return number.replace(",", ".") if self.decimal_commas else number

    def counts_up(self, cells: list[str]) -> bool:
        """Whether a row says that its y counts up."""
        said = next((cell for name, cell in zip(self.header, cells, strict=False) if is_axis_column(name)), "")
        if said.lower() not in (UP, "down", ""):
            raise ValueError(f"{AXIS_COLUMN} must be up or down, got {said[:40]!r}")
        return said.lower() == UP


def is_axis_column(name: str) -> bool:
    return re.sub(r"[\s_.-]*", "", name.lower()) == AXIS_COLUMN.replace("_", "")


def read_text(path: Path) -> str:
    """Bytes that are not UTF-8 are kept, since a file's name may hold them."""
    text = refuse_pipe(path).read_text(encoding="utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise ValueError(f"{path}: {NOT_UTF8}")
    return text


def is_utf8(text: str) -> bool:
    """For a piece of `read_text`'s result."""
    return not re.search("[\udc80-\udcff]", text)


def read_table(path: Path, is_header: Callable[[list[str]], bool], expected: str) -> Table:
    """The first row that `is_header` also shows the delimiter. Blank rows and repeats of it are passed over."""
    text = read_text(path)
    for delimiter in ",;\t":
        rows = _rows(path, text, delimiter)
        for _, (_, header) in zip(range(MAX_TITLE_ROWS), rows, strict=False):
            if is_header(header):
                below = ((line, cells + [""] * (len(header) - len(cells))) for line, cells in rows if cells != header)
                return Table(header, below, delimiter != ",")
    raise ValueError(f"{path}: expected UTF-8 CSV with {expected}")


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: not CSV, or a quote is left open ({error})") from error


def name_cell(name: str) -> str:
    """A file's name. The prefix keeps the cell text, and still names the same file."""
    return f"./{name}" if name.startswith(FORMULA_STARTS) else name


def text_cell(text: str) -> str:
    formula = text.lstrip("'").startswith(FORMULA_STARTS) and not re.fullmatch(r"-\d+(\.\d+)?", text)
    return f"'{text}" if formula else text


def from_text_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and text_cell(cell[1:]) == cell else cell


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    file = io.StringIO()
    csv.writer(file).writerows(rows)
    return file.getvalue()
