"""From a label file or a labelled folder to specimens with their pictures found."""

from collections import Counter
from pathlib import Path

import numpy as np

from ftalign.io.folders import visible_files
from ftalign.io.labels import tps
from ftalign.io.labels.formats import FORMATS, axes_of, format_of
from ftalign.io.labels.pictures import PictureFinder
from ftalign.io.labels.specimens import Axes, Labels, Specimen

SUFFIXES = ", ".join(dict.fromkeys(kind.suffix for kind in FORMATS.values()))
# A point is far outside its picture beyond this share of the longer side.
FAR_OUTSIDE = 0.25


def read_labels(
    path: Path, pictures: Path | None = None, y_up: bool | None = None, curves: bool = False, find: bool = True
) -> Labels:
    """Specimens in their file's coordinates. What is wrong with single ones is gathered in `problems`.

    Without `find`, a picture that is not found keeps the name that the file gives it.
    """
    files = label_files(path)
    finder, labels = PictureFinder(path if path.is_dir() else path.parent, pictures), Labels()
    for file in files:
        kind = format_of(file)
        assert kind is not None
        try:
            read = tps.read(file, curves) if kind is FORMATS["tps"] else kind.read(file)
        except ValueError as error:
            labels.problems.append(str(error))
            continue
        labels.axes, labels.names, labels.contours = axes_of(kind, y_up), read.names, read.contours
        labels.notes += read.notes
        labels.problems += read.problems
        for specimen in read.specimens:
            try:
                specimen.image = str(_picture(finder, specimen, file, kind.single))
            except ValueError as error:
                if find or not specimen.image:
                    labels.problems.append(f"{specimen.origin}: {error}")
                    specimen.image = ""
            labels.specimens.append(specimen)
    if not labels.specimens and not labels.problems:
        labels.problems.append(f"{path}: holds no labelled objects")
    return labels


def label_files(path: Path) -> list[Path]:
    """A file itself; or a folder's one-specimen files of one format, its TPS files, or else its one label file."""
    if not path.is_dir():
        path.stat()
        if format_of(path) is None:
            raise ValueError(f"{path}: a label file's name must end in one of {SUFFIXES}")
        return [path]
    files = [(file, kind) for file in visible_files(path) if (kind := format_of(file))]
    kinds = {kind for _, kind in files if kind.single} or {kind for _, kind in files}
    chosen = [file for file, kind in files if kind in kinds]
    if not chosen:
        raise ValueError(f"{path}: holds no label files ({SUFFIXES})")
    if len(kinds) > 1 or (len(chosen) > 1 and kinds.isdisjoint(FORMATS[name] for name in ("pts", "asf", "tps"))):
        examples = list({file.suffix.lower(): file for file in chosen}.values()) if len(kinds) > 1 else chosen
        raise ValueError(f"{path}: holds several sets of labels, such as {examples[0]} and {examples[1]}; name one")
    return chosen


def _picture(finder: PictureFinder, specimen: Specimen, file: Path, single: bool) -> Path:
    if not single:
        if not specimen.image:
            raise ValueError("names no picture")
        return finder.named(specimen.image, file)
    # A renamed copy still names its old picture, so one of its own name beside it comes first.
    try:
        if (found := finder.beside(file)).parent == file.parent or not specimen.image:
            return found
    except ValueError:
        if not specimen.image:
            raise
    return finder.named(specimen.image, file)


def check_counts(labels: Labels) -> None:
    """Note as problems the specimens whose number of points differs from the commonest."""
    for usual, _ in Counter(len(specimen.points) for specimen in labels.specimens).most_common(1):
        odd = (specimen for specimen in labels.specimens if len(specimen.points) != usual)
        labels.problems += [f"{own.origin}: has {len(own.points)} points, and most have {usual}" for own in odd]
        if not usual:
            labels.problems.append(f"{labels.specimens[0].origin}: has no landmarks; if they are CURVES, pass --curves")


def to_pixels(labels: Labels) -> None:
    """Count from the top left, and note as problems the unreadable pictures and the points far outside theirs."""
    readable = []
    for image, specimens in labels.by_picture().items():
        try:
            for specimen in specimens if image else ():
                specimen.known_size = specimens[0].size()
                readable.append(specimen)
        except ValueError as error:
            labels.problems.append(f"{specimens[0].origin}: {error}")
    Labels(readable, labels.axes).count_as(Axes.Y_DOWN)
    labels.axes = Axes.Y_DOWN
    for specimen in readable:
        size = np.array(specimen.size())
        if (
            far := (np.abs(specimen.points - size / 2) > size / 2 + FAR_OUTSIDE * size.max())
            .any(1)
            .nonzero()[0]
            .tolist()
        ):
            names = ", ".join(labels.names[point] if labels.names else str(point) for point in far[:8])
            place = "far outside the picture of {} x {} pixels".format(*size)
            labels.problems.append(f"{specimen.origin}: {len(far)} of its points lie {place}: {names}")
