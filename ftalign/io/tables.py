"""CSV as spreadsheets save it, and cells that stay text in a spreadsheet."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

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


def read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="surrogateescape")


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
