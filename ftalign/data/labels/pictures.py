"""Finding the pictures that label files name, even after they have moved or come from another computer."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ftalign.io.folders import absolute, is_picture, visible_files, without_ending

# Where COCO sets keep their pictures, seen from the folder of their annotations.
NEIGHBOURS = ("../images",)
ADVICE = "--pictures names their folder"


class Mention(NamedTuple):
    """The `name` that the file `label` gives a picture. A file of one specimen may give none, or an outdated one."""

    label: Path
    name: str
    single: bool


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _likeness(folder: Path, written: Sequence[str]) -> int:
    """How many of their last folders two paths share."""
    pairs = zip(reversed(absolute(folder).parts), reversed(written), strict=False)
    return len(list(takewhile(lambda pair: _folded(pair[0]) == _folded(pair[1]), pairs)))


def pictures_called(name: str, *places: Sequence[Path]) -> list[Path]:
    """The files of this name, with slashes and accents either way, in the first group of folders that has any."""
    slashed = name.replace("\\", "/")
    spellings = dict.fromkeys([name, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))])
    for folders in places:
        for spelling in spellings:
            if found := [path for folder in folders if (path := folder / spelling).is_file()]:
                return found
    return []


class PictureFinder:
    """For the labels in `folder`. `pictures` is a folder that the user has named, and then the only place to look.

    `found` gets each mention's picture, or `causes` why it has none. `notes` say what was found elsewhere.
    """

    def __init__(self, folder: Path, pictures: Path | None, mentions: Iterable[Mention]) -> None:
        if pictures is not None and not pictures.is_dir():
            raise ValueError(f"{pictures}: not a folder of pictures")
        self.folder, self.pictures = folder, pictures
        self.found: dict[Mention, Path] = {}
        self.causes: dict[Mention, str] = {}
        self.notes: list[str] = []
        # The names that share a folder must have moved together, if at all.
        groups: dict[tuple[Path, PurePosixPath], dict[Mention, PurePosixPath]] = defaultdict(dict)
        for mention in mentions:
            written = self._written(mention)
            groups[mention.label.parent, written.parent][mention] = written
            if path := self._in_place(mention, written):
                self.found[mention] = path
        if lacking := [group for group in groups.values() if not group.keys() <= self.found.keys()]:
            written_as = {mention: written for group in groups.values() for mention, written in group.items()}
            self._owners = {absolute(path): written_as[mention] for mention, path in self.found.items()}
            for group in lacking:
                self._relocate(group)

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """Pictures under their names, with and without the suffix."""
        roots = [self.pictures] if self.pictures else [self.folder, *(self.folder / near for near in NEIGHBOURS)]
        files = {absolute(file): file for root in roots if root.is_dir() for file in visible_files(root)}
        index = defaultdict(list)
        for file in filter(is_picture, files.values()):
            for name in {file.name, without_ending(file).name}:
                index[_folded(name)].append(file)
        return index

    def _candidates(self, name: str, folder: Path | None = None) -> list[Path]:
        """Of those in one folder, a name in the same letter case comes before the others."""
        files = self._by_name.get(_folded(name), [])
        if folder is None:
            return files
        files = [file for file in files if file.parent == folder or absolute(file.parent) == absolute(folder)]
        return [file for file in files if name in (file.name, file.stem)] or files

    def _written(self, mention: Mention) -> PurePosixPath:
        if mention.single:
            stem = self._stem(mention.label)
            # A renamed copy still names its old picture, so one of its own name beside it comes first.
            if not mention.name or self._candidates(stem, mention.label.parent):
                return PurePosixPath(stem)
        return PurePosixPath(mention.name.replace("\\", "/"))

    def _stem(self, label: Path) -> str:
        """A picture's further objects end in _2, _3 and so on, so such a file follows the one before it."""
        match = re.fullmatch(r"(.+)_([1-9]\d*)", label.stem)
        if match is None or self._candidates(label.stem):
            return label.stem
        stem, number = match[1], int(match[2])
        before = [f"{stem}_{number - 1}", *[stem] * (number == 2)]
        follows = any(label.with_stem(name).exists() for name in before) or bool(self._candidates(before[0]))
        return stem if follows or (number == 1 and not label.with_stem(stem).exists()) else label.stem

    def _in_place(self, mention: Mention, written: PurePosixPath) -> Path | None:
        root = self.pictures or mention.label.parent
        name = str(written) if mention.single else mention.name
        if not (self.pictures and written.is_absolute()) and (found := pictures_called(name, [root])):
            return found[0]
        # Relative to the working folder, as `align` writes names.
        found = [] if self.pictures else pictures_called(name, [Path()])
        if found and (written.parent.parts or not self._candidates(written.name)):
            return found[0]
        files = self._candidates(written.name, root / written.parent)
        return files[0] if len(files) == 1 else None

    def _relocate(self, group: dict[Mention, PurePosixPath]) -> None:
        """Either the whole folder has moved, or its pictures have names of their own and were sorted into others."""
        first = next(iter(group))
        names, folder = {written.name for written in group.values()}, group[first].parent
        stayed = {written.name for mention, written in group.items() if mention in self.found}
        homes, was = [], (*absolute(first.label.parent).parts, *folder.parts) if first.single else folder.parts
        # A picture that is gone from its folder must not be replaced by another folder's of the same name.
        emptied = bool(folder.parts) and not self.pictures and (first.label.parent / folder).is_dir()
        if not stayed and not emptied:
            held = Counter(home for name in names for home in {file.parent for file in self._candidates(name)})
            likeness = {home: _likeness(home, was) for home, count in held.items() if 2 * count > len(names)}
            homes = [home for home, alike in likeness.items() if alike == max(likeness.values())]
            if self.pictures and all(len(self._candidates(name)) == 1 for name in names):
                homes = []
        shared_names = not self.pictures and any(len(self._candidates(name)) > 1 for name in stayed)
        scattered = not (homes or emptied or shared_names) and (bool(self.pictures) or 2 * len(stayed) <= len(names))
        moved = []
        for mention, written in group.items():
            if mention not in self.found:
                places: Sequence[Path | None] = (
                    [None] if scattered else homes or [(self.pictures or first.label.parent) / folder]
                )
                files = [file for place in places for file in self._candidates(written.name, place)]
                if cause := self._refusal(mention, written, files):
                    self.causes[mention] = cause
                else:
                    self.found[mention], self._owners[absolute(files[0])] = files[0], written
                    moved.append((str(written), files[0]))
        if moved and not self.pictures:
            example = "{!r} is taken to be {}".format(*moved[0])
            self.notes.append(f"{len(set(moved))} pictures are not where their labels say; {example}")

    def _refusal(self, mention: Mention, written: PurePosixPath, files: list[Path]) -> str | None:
        name = mention.name or str(written)
        if len(files) > 1:
            return f"the picture {name!r} could be {files[0]} or {files[1]}"
        if not files:
            cause = f"the picture {name!r} was not found" if mention.name else "there is no picture of the same name"
            namesakes = self._candidates(written.name)
            return (
                f"{cause} where the others are, and {namesakes[0]} may be another's; {ADVICE}"
                if namesakes
                else f"{cause}; {ADVICE}"
            )
        if (owner := self._owners.get(absolute(files[0]), written)).parent != written.parent:
            return f"the pictures {str(owner)!r} and {name!r} cannot both be {files[0]}"
        return None
