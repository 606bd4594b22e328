"""Which formats there are, and what each can hold."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ftalign.data.labels import asf, coco, deeplabcut, dlib_xml, labelme, pts, results, table, tps, yolo
from ftalign.data.labels.placing import Files
from ftalign.data.labels.specimens import Axes, Labels


class Format(NamedTuple):
    """`holds` names what it keeps beside the points, and `lacks` what it loses of some labels all the same.

    It has either `write`, for a file's text, or `files`, which lays out labels at a path for a job's pictures.
    With `single`, a file is one specimen. A format that is `in_folder` is written as many files.
    """

    suffix: str
    read: Callable[[Path], Labels]
    write: Callable[[Labels], str] | None = None
    holds: tuple[str, ...] = ()
    axes: Axes = Axes.Y_DOWN
    single: bool = False
    in_folder: bool = False
    files: Callable[[Labels, Path, Sequence[str]], Files] | None = None
    lacks: Callable[[Labels], list[str]] | None = None


ANNOTATED = ("IDs", "scales", "boxes", "point names", "visibility")
EVERYTHING = (*ANNOTATED, "comment", "columns")
FORMATS = {
    "pts": Format(".pts", pts.read, pts.write, single=True, in_folder=True),
    "asf": Format(".asf", asf.read, asf.write, axes=Axes.FRACTIONS, single=True, in_folder=True),
    "xml": Format(".xml", dlib_xml.read, dlib_xml.write, ("IDs", "scales", "boxes"), Axes.STORED),
    "tps": Format(".tps", tps.read, tps.write, ("IDs", "scales", "comment", "curves"), Axes.Y_UP),
    "coco": Format(".json", coco.read, coco.write, (*ANNOTATED, "contours")),
    "csv": Format(".csv", table.read, table.write, EVERYTHING),
    "csv-long": Format(".csv", table.read, table.write_long, EVERYTHING),
    "dlc": Format(
        ".csv", deeplabcut.read, holds=("IDs", "point names"), files=deeplabcut.files, lacks=deeplabcut.lacks
    ),
    "yolo": Format(
        ".yaml",
        yolo.read,
        holds=("boxes", "point names", "visibility", "mirror pairs"),
        axes=Axes.FRACTIONS,
        in_folder=True,
        files=yolo.files,
        lacks=yolo.lacks,
    ),
    "labelme": Format(".json", labelme.read, holds=ANNOTATED, in_folder=True, files=labelme.files),
    "jsonl": Format(".jsonl", results.read),
}
# The formats whose y may count either way.
EITHER_WAY = [FORMATS[name] for name in ("csv", "csv-long", "tps")]


def format_of(path: Path, reading: bool = True) -> Format | None:
    """By the name alone. Of several formats with one ending, this is the first."""
    suffix = path.suffix.lower()
    if suffix == ".csv" and not reading and deeplabcut.is_collected(path):
        return FORMATS["dlc"]
    suffix = ".csv" if reading and suffix == ".tsv" else ".yaml" if suffix == ".yml" else suffix
    return next((kind for kind in FORMATS.values() if kind.suffix == suffix), None)


def axes_of(kind: Format, y_up: bool | None) -> Axes:
    if y_up is None or kind not in EITHER_WAY:
        return kind.axes
    return Axes.Y_UP if y_up else Axes.Y_DOWN
