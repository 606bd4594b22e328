"""From a label file or a labelled folder to specimens with their pictures found."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from ftalign.data.labels import tps, yolo
from ftalign.data.labels.finding import find_labels
from ftalign.data.labels.formats import FORMATS, Format, axes_of
from ftalign.data.labels.pictures import Mention, PictureFinder
from ftalign.data.labels.specimens import Axes, Labels, joined
from ftalign.data.tables import NOT_UTF8, is_utf8
from ftalign.io.picture_files import PictureError, file_scale

# A point is far outside its picture beyond this share of the longer side.
FAR_OUTSIDE = 0.25
# Among this many files, a point that only one names is probably misspelt.
MANY_FILES = 5


def read_labels(
    path: Path,
    pictures: Path | None = None,
    y_up: bool | None = None,
    curves: bool = False,
    find: bool = True,
    split: str | None = None,
) -> Labels:
    """Specimens in their file's coordinates. What is wrong with single ones is gathered in `problems`.

    Without `find`, a picture that is not found keeps the name that the file gives it.
    """
    kind, files = find_labels(path)
    parts = [_read_file(file, kind, curves, split) for file in files]
    try:
        labels = joined(parts)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    labels.axes = parts[-1].stated_axes or axes_of(kind, y_up)
    naming = Counter(name for part in parts for name in part.names or ())
    if len(files) >= MANY_FILES:
        rare = ((file, name) for file, part in zip(files, parts, strict=True) for name in part.names or ())
        labels.notes += [f"{file}: no other file has a point {name!r}" for file, name in rare if naming[name] == 1]
    # Names are relative to a label file's folder, and YOLO's reader takes that folder itself.
    homes = [file / "labels" if file.is_dir() else file for file in files]
    mentions = [
        Mention(home, specimen.image, kind.single)
        for home, part in zip(homes, parts, strict=True)
        for specimen in part.specimens
    ]
    _find_pictures(labels, mentions, path, pictures, find)
    _check_stated_sizes(labels)
    _clear_placeholders(labels)
    _add_picture_scales(labels)
    texts = (text for specimen in labels.specimens for text in (specimen.id or "", *specimen.columns.values()))
    if not all(map(is_utf8, chain(texts, labels.names or ()))):
        labels.notes.append(f"{path}: some letters cannot be read, since {NOT_UTF8}")
    if not labels.specimens and not labels.problems:
        labels.problems += [f"{path}: holds no labelled objects", *labels.notes]
    return labels


def _read_file(file: Path, kind: Format, curves: bool, split: str | None) -> Labels:
    try:
        if kind is FORMATS["yolo"]:
            return yolo.read(file, split)
        return tps.read(file, curves) if kind is FORMATS["tps"] else kind.read(file)
    except ValueError as error:
        return Labels(problems=[str(error)])


def _find_pictures(labels: Labels, mentions: list[Mention], path: Path, pictures: Path | None, find: bool) -> None:
    sought = [pair for pair in zip(labels.specimens, mentions, strict=True) if not pair[0].embedded]
    named = dict.fromkeys(mention for _, mention in sought if mention.name or mention.single)
    finder = PictureFinder(path if path.is_dir() else path.parent, pictures, named)
    labels.notes += [f"{path}: {note}" for note in finder.notes]
    for specimen, mention in sought:
        if mention in finder.found:
            specimen.image = str(finder.found[mention])
        elif find or not specimen.image or not is_utf8(specimen.image):
            cause = finder.causes.get(mention, "names no picture") if is_utf8(specimen.image) else NOT_UTF8
            labels.problems.append(f"{specimen.origin}: {cause}")
            specimen.image = ""


def _check_stated_sizes(labels: Labels) -> None:
    for specimen, *others in labels.by_picture().values():
        with suppress(PictureError):  # It is reported where the picture is needed.
            if (stated := specimen.stated_size) and stated != (size := specimen.size()):
                cause = "is turned by its EXIF tag" if stated == size[::-1] else "was resized or replaced"
                sizes = "{} x {} pixels, but {} has {} x {}".format(*stated, specimen.image, *size)
                labels.problems.append(f"{specimen.origin}: is for a picture of {sizes}; perhaps it {cause}")
        for other in others:
            other.known_size = specimen.known_size


def _add_picture_scales(labels: Labels) -> None:
    for image, specimens in labels.by_picture().items():
        if (lacking := [specimen for specimen in specimens if not specimen.scale]) and (scale := file_scale(image)):
            for specimen in lacking:
                specimen.scale = scale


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


def check_split(paths: Sequence[Path], split: str | None) -> None:
    if split is not None and all(find_labels(path)[0] is not FORMATS["yolo"] for path in paths):
        raise ValueError(f"{paths[0]}: has no split {split!r}; only a YOLO set has splits")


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
