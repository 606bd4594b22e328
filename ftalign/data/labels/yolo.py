"""Ultralytics' YOLO pose. A line is a class, a box's centre and size, and each point's x, y and perhaps a flag.

All are fractions of the upright picture's width and height.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ftalign.data.labels.documents import MALFORMED
from ftalign.data.labels.placing import Files, distinct_stems, encoded, label_stems, places_within
from ftalign.data.labels.specimens import IN_VIEW, Axes, Labels, Specimen, parse_number
from ftalign.data.labels.yolo_folders import SPLITS, YAML_SUFFIXES, Pairs, YoloSet, find_set, split_called
from ftalign.data.tables import read_text
from ftalign.io.folders import absolute
from ftalign.io.picture_files import Fetched, as_png, file_content
from ftalign.shapes.boxes import OVERHANG

BOX_END = 5
# Pictures of other kinds are copied as PNG.
COPIED_AS_THEY_ARE = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")


def read(path: Path, split: str | None = None) -> Labels:
    """Names are relative to `path`, or to its folder if it is a file. `split` may list several, with commas."""
    found, labels = find_set(path), Labels(axes=Axes.FRACTIONS)
    pairs, rows, empty = _chosen(path, found, split, labels.notes), [], 0
    for label, picture in pairs.items():
        try:
            lines = _lines(label)
        except ValueError as error:
            labels.problems.append(str(error))
            continue
        image = _name(picture, path if path.is_dir() else path.parent)
        rows += [(f"{label}, line {number}", image, values) for values, number in lines.items()]
        empty += not lines
    count, width = _point_shape(path, found, [values for _, _, values in rows])
    for origin, image, values in rows:
        try:
            labels.specimens.append(_specimen(origin, image, values, count, width))
        except ValueError as error:
            labels.problems.append(f"{origin}: {error}")
    if empty:
        labels.notes.append(f"{path}: {empty} pictures whose label files are empty are left out")
    _describe_points(found, labels, count)
    return labels


def _name(picture: Path, folder: Path) -> str:
    return str(picture.relative_to(folder) if picture.is_relative_to(folder) else absolute(picture))


def _chosen(path: Path, found: YoloSet, split: str | None, notes: list[str]) -> Pairs:
    there = [name for name in dict.fromkeys(SPLITS.values()) if name in found.splits or name in found.faults]
    wanted = there[:1] if split is None else [split_called(name.strip()) or name for name in split.split(",")]
    for name in wanted:
        if name not in found.splits:
            raise ValueError(found.faults.get(name) or f"{path}: has no split {name!r}, only {', '.join(there)}")
    pairs = {label: picture for name in wanted for label, picture in found.splits[name].items()}
    others = [name for name in there if name not in wanted and found.splits.get(name, {}).keys() - pairs.keys()]
    if others and split is None:
        notes.append(f"{path}: its {wanted[0]} split is read, without {' and '.join(others)}; --split chooses")
    return pairs


def _lines(label: Path) -> dict[tuple[float, ...], int]:
    """Each line's numbers, and where it is. A line that is repeated counts once, as in Ultralytics."""
    lines: dict[tuple[float, ...], int] = {}
    for number, line in enumerate(read_text(label).split("\n"), 1):
        try:
            if fields := line.partition("#")[0].split():
                lines.setdefault(tuple(parse_number(field.rstrip(",").replace(",", ".")) for field in fields), number)
        except ValueError as error:
            raise ValueError(f"{label}, line {number}: {error}") from None
    return lines


def _point_shape(path: Path, found: YoloSet, rows: Sequence[tuple[float, ...]]) -> tuple[int, int]:
    """The number of points, and of values for each."""
    if found.settings_file is not None:
        try:
            count, width = map(int, found.settings["kpt_shape"])
        except MALFORMED:
            count = width = 0
        if count < 1 or width not in (2, 3):
            raise ValueError(
                f"{found.settings_file}: a YOLO pose set needs a kpt_shape such as [17, 3] or [17, 2]; "
                "one of boxes or outlines has no landmarks"
            )
        return count, width
    lengths = {len(row) - BOX_END for row in rows}
    if len(lengths) == 1 and (length := min(lengths)) > 0:
        if length % 3 == 0 and all(set(row[BOX_END + 2 :: 3]) <= {0, 1, 2} for row in rows):
            return length // 3, 3
        if length % 2 == 0 and length % 3:
            return length // 2, 2
    if lengths == {0}:
        raise ValueError(f"{path}: holds YOLO's labels of boxes, which have no landmarks")
    raise ValueError(f"{path}: its YOLO labels need a dataset.yaml with their kpt_shape, such as [17, 3] or [17, 2]")


def _specimen(origin: str, image: str, values: tuple[float, ...], count: int, width: int) -> Specimen:
    if len(values) != (needed := BOX_END + count * width):
        raise ValueError(f"has {len(values)} numbers, but a class, a box and {count} points need {needed}")
    kind, x, y, across, down = values[:BOX_END]
    table = np.array(values[BOX_END:]).reshape(count, width)
    points, flags = table[:, :2], table[:, -1]
    missing = np.isnan(table).any(1) | ((points == 0).all(1) & (flags != IN_VIEW))
    missing |= (points < 0).any(1) if width == 2 else flags <= 0
    points[missing] = np.nan
    if max(x, y, across, down) > 1 + OVERHANG or (points > 1 + 2 * OVERHANG).any():
        raise ValueError("its numbers must be fractions of the picture's width and height; is kpt_shape right?")
    specimen = Specimen(origin, image, points, columns={"class": f"{kind:g}"})
    specimen.box = [x - across / 2, y - down / 2, x + across / 2, y + down / 2] if across > 0 and down > 0 else None
    if width == 3 and set(flags[~missing].tolist()) <= {1, 2}:
        specimen.visibility = np.where(missing, 0, flags)
    elif width == 3:  # Predictions hold a probability there.
        if (flags > 1).any():
            raise ValueError("a point's third number must be 0, 1 or 2")
        specimen.set_in_view(flags)
    return specimen


def _describe_points(found: YoloSet, labels: Labels, count: int) -> None:
    classes = sorted({specimen.columns["class"] for specimen in labels.specimens})
    if len(classes) > 1:
        labels.notes.append(f"the objects of {len(classes)} YOLO classes are read as one kind")
    for specimen in labels.specimens if len(classes) == 1 else ():
        specimen.columns.clear()
    stated: Any = found.settings.get("kpt_names") or {}
    lists = [stated.get(kind) for kind in classes] if isinstance(stated, dict) else [stated]
    names = {tuple(names) for names in lists if isinstance(names, list) and all(isinstance(n, str) for n in names)}
    if len(names) > 1:
        labels.problems.append(f"{found.settings_file}: its classes have different kpt_names; keep one class")
    elif names and len(set(first := names.pop())) == len(first) == count:
        labels.names = first
    if order := found.settings.get("flip_idx"):
        try:
            partners = [int(point) for point in order]
            valid = len(partners) == count and [partners[point] for point in partners] == list(range(count))
        except MALFORMED:
            valid = False
        if valid and min(partners) >= 0:
            labels.mirror_pairs = [(point, partner) for point, partner in enumerate(partners) if point < partner]
        else:
            labels.notes.append(f"{found.settings_file}: flip_idx does not pair the {count} points, and is left out")


def settings_file(path: Path) -> Path:
    """Of a set that is written to this YAML file or folder."""
    return path if path.suffix.lower() in YAML_SUFFIXES else path / "dataset.yaml"


def places(path: Path, pictures: Sequence[str]) -> dict[str, Path]:
    """Each picture's place below `images` and `labels`, without its ending."""
    images = settings_file(path).parent / "images"
    stems = label_stems(pictures, images)
    # Pictures that come from several splits stay in them.
    if places_within(images, pictures) or all(len(s.parts) > 1 and split_called(s.parts[0]) for s in stems.values()):
        return stems
    return {image: "train" / stem for image, stem in stems.items()}


def lacks(labels: Labels) -> list[str]:
    """Ultralytics passes over a picture that has any such point."""
    outside = any((abs(specimen.points - 0.5) > 0.5).any() for specimen in labels.specimens)
    return ["points outside their pictures"] * outside


def files(labels: Labels, path: Path, pictures: Sequence[str]) -> Files:
    """The format finds a picture by its place, so those that lie elsewhere are copied."""
    root, together = settings_file(path).parent, labels.by_picture()
    stems, in_place = places(path, [*together, *pictures]), places_within(root / "images", [*together, *pictures])
    written: Files = {}
    labels.read_sizes()
    for (image, specimens), stem in zip(together.items(), distinct_stems(together, stems), strict=True):
        if not (text := "".join(map(_line, specimens))):  # An empty file would say that the picture shows no object.
            continue
        written[root / "labels" / f"{stem}.txt"] = encoded(text)
        source: str | Fetched = specimens[0].embedded or image
        if in_place and stem != str(stems[image]):
            raise ValueError(f"{image}: would share its YOLO label file with a picture of another ending")
        if Path(image).suffix.lower() not in COPIED_AS_THEY_ARE and not in_place:
            written[root / "images" / f"{stem}.png"] = partial(as_png, source)
        elif not in_place or specimens[0].embedded:
            written[root / "images" / f"{stem}{Path(image).suffix}"] = partial(file_content, source)
    folders = sorted({stem.parts[0] if len(stem.parts) > 1 else "" for stem in stems.values()})
    return written | {settings_file(path): encoded(_settings(labels, folders))}


def _line(specimen: Specimen) -> str:
    flags = np.where((abs(specimen.points - 0.5) <= 0.5).all(1), specimen.flags(), 0)
    if not flags.any():
        return ""
    low, high = np.reshape(specimen.box_or_bounds(), (2, 2)).clip(0, 1)
    points = np.where(flags[:, None], specimen.points, 0).tolist()
    values = chain((low + high) / 2, high - low, *([*point, flag] for point, flag in zip(points, flags, strict=True)))
    return " ".join(["0", *(f"{value:.8f}".rstrip("0").rstrip(".") for value in values)]) + "\n"


def _settings(labels: Labels, folders: Sequence[str]) -> str:
    import yaml

    names = list(labels.point_names())
    splits: dict[str, list[str]] = {}
    for folder in folders:
        splits.setdefault(split_called(folder) or "train", []).append(f"images/{folder}".rstrip("/"))
    every = splits.get("train") or next(iter(splits.values()), ["images/train"])
    comment = "" if "val" in splits else "# Ultralytics needs val. Name held-out pictures there to measure on.\n"
    splits = {"train": every, "val": list(every)} | splits
    settings: dict[str, Any] = {name: entries[0] if len(entries) == 1 else entries for name, entries in splits.items()}
    settings |= {"names": {0: "object"}, "kpt_shape": [len(names), 3]}
    if partners := {one: other for pair in labels.mirror_pairs for one, other in (pair, pair[::-1])}:
        settings["flip_idx"] = [partners.get(point, point) for point in range(len(names))]
    settings["kpt_names"] = {0: names}
    return comment + yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True)
