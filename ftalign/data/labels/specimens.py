"""What every label format is read into, and written from."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ftalign.io.picture_files import Fetched, file_orientation, file_size

NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "?"})
# COCO's flags for a point.
UNLABELLED, COVERED, IN_VIEW = 0, 1, 2
HEAD_POSE = ("pitch", "yaw", "roll")
# The columns of results that each are about one point.
FOR_A_POINT = re.compile(r"(confidence|visibility)\d+")
# Objects that together name over this many times the points of the fullest are not of one kind.
SPARSEST = 8


class Axes(Enum):
    """How a file counts. Each conversion to pixels from the top left needs the picture."""

    Y_DOWN = "pixels from the top left"
    Y_UP = "pixels from the bottom left"
    STORED = "pixels of the picture as it is stored, before any EXIF turn"
    FRACTIONS = "fractions of the width and height"


class Measures(NamedTuple):
    score: float
    quality: float


@dataclass
class Specimen:
    """One object: `points` (K, 2) with NaN for missing ones, and `origin`, the file and line for messages.

    `image` is the picture's name as the file gives it, until it is found. `scale` is real units a pixel, and `box` is
    x1, y1, x2, y2. `columns` holds whatever else the file says of the object, and `stated_size` is what it says of the
    picture's width and height. `visibility` is (K,) flags, and `in_view` the probabilities that a fit's came from.
    `embedded` is the picture, if only the label file holds it.
    """

    origin: str
    image: str
    points: np.ndarray
    id: str | None = None
    scale: float | None = None
    box: Sequence[float] | None = None
    columns: dict[str, str] = field(default_factory=dict)
    known_size: tuple[int, int] | None = None
    stated_size: tuple[int, int] | None = None
    visibility: np.ndarray | None = None
    in_view: np.ndarray | None = None
    embedded: Fetched | None = None

    def size(self) -> tuple[int, int]:
        self.known_size = self.known_size or file_size(self.embedded or self.image)
        return self.known_size

    def flags(self) -> list[int]:
        """For each point, as COCO means them. A label that says nothing of its points has them in view."""
        covered = False if self.visibility is None else self.visibility < IN_VIEW
        return np.where(np.isnan(self.points[:, 0]), UNLABELLED, np.where(covered, COVERED, IN_VIEW)).tolist()

    def set_in_view(self, probabilities: np.ndarray, optional: Sequence[int] = ()) -> None:
        """From a fit's (K,) visibility. An `optional` point that is not seen is absent, and any other covered."""
        unseen = probabilities < 0.5
        self.points[[point for point in optional if unseen[point]]] = np.nan
        flags = np.where(np.isnan(self.points[:, 0]), UNLABELLED, np.where(unseen, COVERED, IN_VIEW))
        self.in_view, self.visibility = probabilities, flags.astype(np.float64)

    def with_points(self, order: Sequence[int]) -> Specimen:
        """With these of its points. -1 is a missing one."""

        def taken(values: np.ndarray, missing: float) -> np.ndarray:
            return np.concatenate([values, np.full((1, *values.shape[1:]), missing)])[list(order)]

        return replace(
            self,
            points=taken(self.points, np.nan),
            visibility=None if self.visibility is None else taken(self.visibility, UNLABELLED),
            in_view=None if self.in_view is None else taken(self.in_view, 0),
            columns={name: value for name, value in self.columns.items() if not FOR_A_POINT.fullmatch(name)},
        )

    def numbers(self, columns: Iterable[str]) -> list[float] | None:
        """The values of these columns, if it has them all."""
        try:
            return [float(self.columns[name].replace(",", ".")) for name in columns]
        except KeyError, ValueError:
            return None

    def measures(self) -> Measures | None:
        """Of a fit that `align` wrote. A label has none."""
        values = self.numbers(Measures._fields)
        return Measures(*values) if values else None

    def box_or_bounds(self) -> Sequence[float]:
        known = self.points[~np.isnan(self.points[:, 0])]
        return self.box or ([*known.min(0).tolist(), *known.max(0).tolist()] if len(known) else [0, 0, 1, 1])


@dataclass
class Labels:
    """`names` are the points', if the file has any, and `curves` the groups of them that are semilandmarks.

    `notes` say what was passed over, and `problems` what is wrong. `stated_axes` overrule any option.
    """

    specimens: list[Specimen] = field(default_factory=list)
    axes: Axes = Axes.Y_DOWN
    names: Sequence[str] | None = None
    contours: Sequence[Sequence[int]] = ()
    curves: Sequence[Sequence[int]] = ()
    stated_axes: Axes | None = None
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    mirror_pairs: Sequence[Sequence[int]] = ()

    def point_names(self) -> Sequence[str]:
        return self.names or [str(point) for point in range(len(self.specimens[0].points) if self.specimens else 0)]

    def by_picture(self) -> dict[str, list[Specimen]]:
        pictures: dict[str, list[Specimen]] = {}
        for specimen in self.specimens:
            pictures.setdefault(specimen.image, []).append(specimen)
        return pictures

    def has_covered_points(self) -> bool:
        return any(one.visibility is not None and COVERED in one.flags() for one in self.specimens)

    def select(self, order: Sequence[int], names: Sequence[str] | None) -> Labels:
        """With these points, called `names`; -1 is a missing one. A relation is kept only if all its points are."""
        new = {old: place for place, old in enumerate(order)}

        def kept(groups: Sequence[Sequence[int]]) -> list[list[int]]:
            return [[new[point] for point in group] for group in groups if set(group) <= new.keys()]

        symmetric = all((left in new) == (right in new) for left, right in self.mirror_pairs)
        return replace(
            self,
            specimens=[specimen.with_points(order) for specimen in self.specimens],
            names=names,
            contours=kept(self.contours),
            curves=[run for curve in self.curves if (run := [new[point] for point in curve if point in new])],
            mirror_pairs=kept(self.mirror_pairs) if symmetric else (),
        )

    def in_order(self, names: Sequence[str]) -> Labels:
        """With the points of these names, of which it may lack some."""
        places = {name: place for place, name in enumerate(self.point_names())}
        same = list(names) == list(self.point_names())
        return self if same else self.select([places.get(name, -1) for name in names], names)

    def read_sizes(self) -> None:
        """Once for each picture, and while its name still leads to it."""
        for first, *others in self.by_picture().values():
            try:
                for specimen in (first, *others):
                    specimen.known_size = first.size()
            except ValueError as error:
                cause = "this format needs each picture's size; --pictures names their folder"
                raise ValueError(f"{cause}. {error}") from error

    def count_as(self, axes: Axes) -> None:
        """Convert every specimen's coordinates."""
        if axes != self.axes and {axes, self.axes} & {Axes.Y_UP, Axes.FRACTIONS}:
            self.read_sizes()
        for specimen in self.specimens if axes != self.axes else ():
            matrix = np.linalg.solve(_to_pixels(axes, specimen), _to_pixels(self.axes, specimen))
            linear, shift = matrix[:2, :2].T, matrix[:2, 2]
            specimen.points = specimen.points @ linear + shift
            if specimen.box is not None:
                specimen.box = np.sort(np.reshape(specimen.box, (2, 2)) @ linear + shift, 0).ravel().tolist()
        self.axes = axes

    def raise_problems(self) -> None:
        if self.problems:
            raise ValueError("\n".join(self.problems))


def joined(parts: Sequence[Labels]) -> Labels:
    """The specimens of several files or objects. Where they name their points, each gets all of those."""
    whole, named = Labels(), [part.names for part in parts if part.names]
    counts = Counter(name for names in named for name in names)
    if len(counts) > SPARSEST * max(map(len, named), default=0):
        examples = ", ".join(map(repr, list(counts)[:: len(counts) // 4 or 1]))
        raise ValueError(f"the objects do not call their points alike: there are {len(counts)} names, as {examples}")
    if named:
        fullest = max(named, key=len)
        whole.names = (
            fullest if len(set(fullest)) == len(counts) else in_number_order(dict.fromkeys([*fullest, *counts]))
        )
    for part in parts:
        part = part.in_order(whole.names) if whole.names and part.names else part
        whole.specimens += part.specimens
        whole.notes += part.notes
        whole.problems += part.problems
        whole.contours, whole.curves = whole.contours or part.contours, whole.curves or part.curves
        whole.mirror_pairs = whole.mirror_pairs or part.mirror_pairs
    whole.notes = list(dict.fromkeys(whole.notes))
    return whole


def _to_pixels(axes: Axes, specimen: Specimen) -> np.ndarray:
    """The (3, 3) matrix to pixels from the top left of the upright picture."""
    matrix = np.eye(3)
    if axes is Axes.Y_UP:
        matrix[1] = 0, -1, specimen.size()[1]
    elif axes is Axes.FRACTIONS:
        matrix[[0, 1], [0, 1]] = specimen.size()
    elif axes is Axes.STORED and Path(specimen.image).is_file():
        orientation = file_orientation(specimen.image)
        matrix = matrix[[1, 0, 2]] if orientation > 4 else matrix
        for axis, reversed_in in enumerate([(2, 3, 6, 7), (3, 4, 7, 8)]):
            if orientation in reversed_in:
                matrix[axis] = (0, 0, specimen.size()[axis] - 1) - matrix[axis]
    return matrix


def parse_number(text: str) -> float:
    """A finite number, or NaN for the marks that people use for none."""
    if text.strip().lower() in NO_VALUE:
        return math.nan
    try:
        if math.isfinite(number := float(text)) and "_" not in text:
            return number
    except ValueError:
        pass
    raise ValueError(f"expected a number, got {text[:40]!r}")


def parse_scale(text: str) -> float | None:
    """tpsDig writes a scale of 0 where none was set."""
    scale = parse_number(text)
    if scale < 0:
        raise ValueError(f"a scale cannot be negative, got {text!r}")
    return scale if scale > 0 else None


def stated_size(record: Mapping[str, Any]) -> tuple[int, int] | None:
    """Some tools write 0 for a size that they do not know."""
    width, height = (round(float(record.get(key) or 0)) for key in ("width", "height"))
    return (width, height) if width > 0 and height > 0 else None


def parse_point(line: str) -> tuple[float, float]:
    """'x y', with decimal points or commas."""
    fields = line.split()
    if len(fields) != 2:
        raise ValueError(f"expected 'x y', got {line.strip()[:60]!r}")
    x, y = (parse_number(text.rstrip(",").replace(",", ".")) for text in fields)
    return x, y


def as_points(pairs: Iterable[Sequence[float]]) -> np.ndarray:
    """(K, 2). A point is missing if it lacks a coordinate, or is the digitisers' mark, -1 -1."""
    points = np.array(list(pairs), dtype=np.float64).reshape(-1, 2)
    points[np.isnan(points).any(1) | (points == -1).all(1)] = np.nan
    return points


def number_text(value: float) -> str:
    return f"{value:.4f}".rstrip("0").rstrip(".")


def in_number_order(names: Iterable[str]) -> list[str]:
    """Names that are one prefix and a number go by that number. Any others keep their order."""
    names = list(names)
    matches = [match for name in names if (match := re.fullmatch(r"(\D*)(\d+)", name))]
    if len(matches) < len(names) or len({match[1] for match in matches}) > 1:
        return names
    return [match[0] for match in sorted(matches, key=lambda match: int(match[2]))]


def one_line(text: str) -> str:
    """For formats in which a line break would start another field."""
    return " ".join(text.splitlines())
