"""The files of a YOLO set. A picture below `images` has its labels at the same place below `labels`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ftalign.data.labels.documents import read_yaml
from ftalign.data.tables import read_text
from ftalign.io.folders import absolute, all_visible_files, is_picture_name

YAML_SUFFIXES = (".yaml", ".yml")
# What the folders and keys of each split are called.
SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
NOT_LABELS = re.compile(r"(classes|labels|readme.*|licen[cs]e|notes?)\.txt", re.IGNORECASE)
# A split's folder lies this far below the settings, as in train/images.
DEPTH = 2
# Each label file's picture, or the name without an ending of one that is not there.
type Pairs = dict[Path, Path]


class YoloSet(NamedTuple):
    """The `splits` hold the label files that exist. `faults` say why others could not be listed."""

    settings_file: Path | None
    settings: dict[str, Any]
    splits: dict[str, Pairs]
    faults: dict[str, str]

    def files(self) -> list[Path]:
        return [*filter(None, [self.settings_file]), *(label for pairs in self.splits.values() for label in pairs)]


def split_called(folder: str) -> str | None:
    """Also for names such as val2017."""
    return SPLITS.get(folder.lower().rstrip("0123456789_-"))


def settings_in(folder: Path) -> Path | None:
    """The folder's YAML file of a pose set."""
    files = sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in YAML_SUFFIXES and file.is_file())
    # A model's settings have a kpt_shape too.
    texts = {file: file.read_bytes().lower() for file in files}
    files = [file for file, text in texts.items() if b"kpt_shape" in text and b"backbone:" not in text]
    if len(files) > 1:
        raise ValueError(f"{folder}: holds several sets of labels, such as {files[0]} and {files[1]}; name one")
    return files[0] if files else None


def looks_like_yolo(folder: Path) -> bool:
    """Whether the first label file that is not empty starts with a class and a box."""
    for label in _pairs_below(folder):
        with suppress(ValueError, OSError):
            if text := read_text(label).strip():
                return bool(re.search(r"^\s*\d+(\.0*)?(\s+-?\d[-+\d.,eE]*){4}", text, re.MULTILINE))
    return False


def find_set(path: Path) -> YoloSet:
    """From its YAML file, its folder, or a folder within it, which stands for the labels or pictures that it holds."""
    file = settings_in(path) if path.is_dir() else path
    whole = file is not None
    for above in () if whole else absolute(path).parents[:DEPTH]:
        file = file or settings_in(above)
    found = YoloSet(file, read_yaml(file) if file else {}, {}, {})
    for key, split in SPLITS.items():
        try:
            if file and (entries := found.settings.get(key)) and entries not in ("null", "~"):
                found.splits[split] = _listed(file, found.settings, [entries] if isinstance(entries, str) else entries)
        except ValueError as error:
            found.faults[split] = str(error)
    if not whole:
        _keep_below(path, found)
    elif not found.splits and not found.faults:
        _keep_below(path if path.is_dir() else path.parent, found)
    # Where train is the folder above val, that would take it in. Some sets name one folder for both on purpose.
    held_out = {absolute(label) for split, pairs in found.splits.items() if split != "train" for label in pairs}
    if rest := {key: value for key, value in found.splits.get("train", {}).items() if absolute(key) not in held_out}:
        found.splits["train"] = rest
    return found


def _keep_below(folder: Path, found: YoloSet) -> None:
    """Where the settings do not list the folder's labels, the names of its folders say which split they are of."""
    below = _pairs_below(folder)
    listed = {absolute(label): split for split, pairs in found.splits.items() for label in pairs}
    found.splits.clear()
    found.faults.clear()
    depth = len(absolute(folder).parts)
    for label, picture in below.items():
        named = filter(None, map(split_called, absolute(label).parent.parts[depth:]))
        found.splits.setdefault(listed.get(absolute(label)) or next(named, "train"), {})[label] = picture


def _swapped(folder: Path, old: str, new: str) -> Path:
    """With the last folder called `old` called `new`, if there is one."""
    for parts in (folder.parts, absolute(folder).parts):
        if places := [place for place, part in enumerate(parts) if part == old]:
            return Path(*parts[: places[-1]], new, *parts[places[-1] + 1 :])
    return folder


def _twin(folder: Path, old: str, new: str) -> Path:
    """Some tools leave labels and pictures side by side."""
    return twin if (twin := _swapped(folder, old, new)).is_dir() else folder


def _pairs_below(folder: Path) -> Pairs:
    """For a folder of pictures, of labels, or of both."""
    pairs, pictures = {}, dict[Path, tuple[Path, dict[str, list[Path]]]]()
    for label in _label_files(folder) or _label_files(_twin(folder, "images", "labels")):
        if label.parent not in pictures:
            home = _twin(label.parent, "labels", "images")
            pictures[label.parent] = home, {}
            for picture in filter(is_picture_name, home.iterdir()):
                pictures[label.parent][1].setdefault(picture.stem, []).append(picture)
        home, by_stem = pictures[label.parent]
        pairs[label] = by_stem[label.stem][0] if len(by_stem.get(label.stem, ())) == 1 else home / label.stem
    return pairs


def _label_files(folder: Path) -> list[Path]:
    below = all_visible_files(folder)
    files = [file for file in below if file.suffix.lower() == ".txt" and not NOT_LABELS.fullmatch(file.name)]
    # Lists of pictures, such as train.txt, lie outside the folder of labels.
    return [file for file in files if "labels" in file.relative_to(folder).parts] or files


def _listed(file: Path, settings: dict[str, Any], entries: Sequence[Any]) -> Pairs:
    """An entry is a folder of pictures, or a file that lists them."""
    pairs: Pairs = {}
    for entry in entries:
        if not isinstance(entry, str) or not isinstance(root := settings.get("path", ""), str):
            raise ValueError(f"{file}: path and the splits must be paths")
        root = root.replace("\\", "/")
        # The set beside the file comes first, since `path` is often that of another computer or of an older copy.
        roots = [file.parent, file.parent / root, Path(root), file.parent / PurePosixPath(root).name]
        place = _located(entry, roots) or _located(entry.replace("images", "labels"), roots)
        if place is None:
            raise ValueError(f"{file}: {entry!r} was not found, neither beside this file nor in its path")
        pairs |= _pairs_below(place) if place.is_dir() else dict(_pairs_in_list(place, [place.parent, *roots]))
    return pairs


def _located(written: str, roots: Sequence[Path]) -> Path | None:
    """A path as it is written, or else by as many of its last parts as lead somewhere."""
    whole = PurePosixPath(written.strip().replace("\\", "/"))
    tails = [Path(*whole.parts[start:]) for start in range(1, len(whole.parts) - 1)]
    # Roboflow writes ../train/images for what lies beside the file.
    ways = [*tails[:1], Path(whole), *tails[1:]] if whole.parts[:1] == ("..",) else [Path(whole), *tails]
    return next((root / way for way in ways for root in roots if (root / way).exists()), None)


def _pairs_in_list(listing: Path, roots: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    for line in filter(None, map(str.strip, read_text(listing).split("\n"))):
        if (picture := _located(line, roots)) is None:
            raise ValueError(f"{listing}: the picture {line!r} was not found")
        if (label := _twin(picture.parent, "images", "labels") / f"{picture.stem}.txt").is_file():
            yield label, picture
