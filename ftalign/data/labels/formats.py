"""Which formats there are, and what each can hold."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ftalign.data.labels import asf, coco, dlib_xml, pts, results, table, tps
from ftalign.data.labels.specimens import Axes, Labels


class Format(NamedTuple):
    """`holds` names what it keeps beside the points. With `single`, a file is one specimen."""

    suffix: str
    read: Callable[[Path], Labels]
    write: Callable[[Labels], str] | None
    holds: tuple[str, ...] = ()
    axes: Axes = Axes.Y_DOWN
    single: bool = False


EVERYTHING = ("IDs", "scales", "boxes", "point names", "comment", "columns")
FORMATS = {
    "pts": Format(".pts", pts.read, pts.write, single=True),
    "asf": Format(".asf", asf.read, asf.write, axes=Axes.FRACTIONS, single=True),
    "xml": Format(".xml", dlib_xml.read, dlib_xml.write, ("IDs", "scales", "boxes"), Axes.STORED),
    "tps": Format(".tps", tps.read, tps.write, ("IDs", "scales", "comment", "curves"), Axes.Y_UP),
    "coco": Format(".json", coco.read, coco.write, ("IDs", "scales", "boxes", "point names", "contours")),
    "csv": Format(".csv", table.read, table.write, EVERYTHING),
    "csv-long": Format(".csv", table.read, table.write_long, EVERYTHING),
    "jsonl": Format(".jsonl", results.read, None),
}
# The formats whose y may count either way.
EITHER_WAY = (".csv", ".tps")


def format_of(path: Path, reading: bool = True) -> Format | None:
    suffix = ".csv" if reading and path.suffix.lower() == ".tsv" else path.suffix.lower()
    return next((kind for kind in FORMATS.values() if kind.suffix == suffix), None)


def axes_of(kind: Format, y_up: bool | None) -> Axes:
    if y_up is None or kind.suffix not in EITHER_WAY:
        return kind.axes
    return Axes.Y_UP if y_up else Axes.Y_DOWN
