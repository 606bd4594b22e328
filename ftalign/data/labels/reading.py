"""From a label file or a labelled folder to specimens with their pictures found."""

import os
from collections import Counter
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from ftalign.data.labels import tps
from ftalign.data.labels.formats import FORMATS, axes_of, format_of
from ftalign.data.labels.pictures import Mention, PictureFinder
from ftalign.data.labels.specimens import Axes, Labels
from ftalign.data.tables import NOT_UTF8, is_utf8
from ftalign.io.folders import visible_files
from ftalign.io.picture_files import PictureError

SUFFIXES = ", ".join(dict.fromkeys(kind.suffix for kind in FORMATS.values()))
# A point is far outside its picture beyond this share of the longer side.
FAR_OUTSIDE = 0.25


def read_labels(
    path: Path, pictures: Path | None = None, y_up: bool | None = None, curves: bool = False, find: bool = True
) -> Labels:
    """Specimens in their file's coordinates. What is wrong with single ones is gathered in `problems`.

    Without `find`, a picture that is not found keeps the name that the file gives it.
    """
    labels, mentions = Labels(), []
    for file in label_files(path):
        kind = format_of(file)
        assert kind is not None
        try:
            read = tps.read(file, curves) if kind is FORMATS["tps"] else kind.read(file)
        except ValueError as error:
            labels.problems.append(str(error))
            continue
        labels.axes = read.stated_axes or axes_of(kind, y_up)
        labels.names, labels.contours, labels.curves = read.names, read.contours, read.curves
        labels.notes += read.notes
        labels.problems += read.problems
        labels.specimens += read.specimens
        mentions += [Mention(file, specimen.image, kind.single) for specimen in read.specimens]
    named = (mention for mention in mentions if mention.name or mention.single)
    finder = PictureFinder(path if path.is_dir() else path.parent, pictures, named)
    labels.notes += [f"{path}: {note}" for note in finder.notes]
    for specimen, mention in zip(labels.specimens, mentions, strict=True):
        if mention in finder.found:
            specimen.image = str(finder.found[mention])
        elif find or not specimen.image or not is_utf8(specimen.image):
            cause = finder.causes.get(mention, "names no picture") if is_utf8(specimen.image) else NOT_UTF8
            labels.problems.append(f"{specimen.origin}: {cause}")
            specimen.image = ""
    _check_stated_sizes(labels)
    _clear_placeholders(labels)
    texts = (text for specimen in labels.specimens for text in (specimen.id or "", *specimen.columns.values()))
    if not all(map(is_utf8, chain(texts, labels.names or ()))):
        labels.notes.append(f"{path}: some letters cannot be read, since {NOT_UTF8}")
    if not labels.specimens and not labels.problems:
        labels.problems.append(f"{path}: holds no labelled objects")
    return labels


def _check_stated_sizes(labels: Labels) -> None:
    for specimen, *others in labels.by_picture().values():
        with suppress(PictureError):  # It is reported where the picture is needed.
            if (stated := specimen.stated_size) and stated != (size := specimen.size()):
                cause = "is turned by its EXIF tag" if stated == size[::-1] else "was resized or replaced"
                sizes = "{} x {} pixels, but {} has {} x {}".format(*stated, specimen.image, *size)
                labels.problems.append(f"{specimen.origin}: is for a picture of {sizes}; perhaps it {cause}")
        for other in others:
            other.known_size = specimen.known_size


def _clear_placeholders(labels: Labels) -> None:
    """geomorph fills a specimen that has not been digitised with 0 0."""
    empty = [
        specimen for specimen in labels.specimens if len(points := specimen.points) > 1 and (points == points[0]).all()
    ]
    for specimen in empty:
        specimen.points = np.full_like(specimen.points, np.nan)
    if empty:
        labels.notes.append(
            f"{len(empty)} objects have all their points in one place, and so no labels, from {empty[0].origin} on"
        )


def label_files(path: Path) -> list[Path]:
    """A file itself; or a folder's one-specimen files of one format, its TPS files, or else its one label file."""
    if not path.is_dir():
        path.stat()
        if format_of(path) is None:
            raise ValueError(f"{path}: a label file's name must end in one of {SUFFIXES}")
        return [path]
    below = list(visible_files(path))
    for unreadable in filter(Path.is_dir, below):
        os.scandir(unreadable).close()  # Raises, so that its labels are not left out unnoticed.
    files = [(file, kind) for file in below if (kind := format_of(file))]
    kinds = {kind for _, kind in files if kind.single} or {kind for _, kind in files}
    chosen = [file for file, kind in files if kind in kinds]
    if not chosen:
        raise ValueError(f"{path}: holds no label files ({SUFFIXES})")
    if len(kinds) > 1 or (len(chosen) > 1 and kinds.isdisjoint(FORMATS[name] for name in ("pts", "asf", "tps"))):
        examples = list({file.suffix.lower(): file for file in chosen}.values()) if len(kinds) > 1 else chosen
        raise ValueError(f"{path}: holds several sets of labels, such as {examples[0]} and {examples[1]}; name one")
    return chosen


def check_counts(labels: Labels) -> None:
    """Note as problems the specimens whose number of points differs from the commonest."""
    for usual, _ in Counter(len(specimen.points) for specimen in labels.specimens).most_common(1):
        odd = (specimen for specimen in labels.specimens if len(specimen.points) != usual)
        labels.problems += [
            f"{specimen.origin}: has {len(specimen.points)} points, and most have {usual}" for specimen in odd
        ]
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
