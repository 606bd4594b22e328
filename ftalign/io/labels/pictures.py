"""Finding the pictures that a label file names, even after they have moved or come from another computer."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from ftalign.io.folders import is_picture_name, visible_files

# Where COCO sets keep their pictures, seen from the folder of their annotations.
NEIGHBOURS = ("../images",)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class PictureFinder:
    """For the labels in `folder`. `pictures` is a folder that the user has named, and then the only place to look."""

    def __init__(self, folder: Path, pictures: Path | None) -> None:
        if pictures is not None and not pictures.is_dir():
            raise ValueError(f"{pictures}: not a folder of pictures")
        self.folder, self.pictures = folder, pictures
        self._guessed: dict[Path, PurePosixPath] = {}

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """Pictures under their names, with and without the suffix."""
        roots = [self.pictures] if self.pictures else [self.folder, *(self.folder / near for near in NEIGHBOURS)]
        files = {os.path.abspath(f): f for root in roots if root.is_dir() for f in visible_files(root)}  # noqa: PTH100
        index = defaultdict(list)
        for file in filter(is_picture_name, files.values()):
            for name in (file.name, file.stem):
                index[_folded(name)].append(file)
        return index

    def named(self, name: str, label: Path) -> Path:
        """The picture that the file `label` calls `name`: as written, or else the one whose path ends most like it."""
        written = PurePosixPath(name.replace("\\", "/"))
        for path in (Path(self.pictures or label.parent, spelling) for spelling in (name, written)):
            if os.path.isfile(path) and not (self.pictures and written.is_absolute()):  # noqa: PTH113
                self._guessed.setdefault(path, written)
                return path
        if not self.pictures and len(written.parts) > 1 and os.path.isfile(written):  # noqa: PTH113
            return Path(written)  # Relative to the working folder, as `align` writes names.
        candidates = self._by_name.get(_folded(written.name), [])
        if not candidates and not self.pictures and os.path.isfile(written):  # noqa: PTH113
            return Path(written)
        # A picture that is gone from its folder must not be replaced by another folder's of the same name.
        if len(written.parts) > 1 and not self.pictures and os.path.isdir(folder := label.parent / written.parent):  # noqa: PTH112
            candidates = [file for file in candidates if file.parent.samefile(folder)]
        found = _best(name, candidates, written.parent.parts, written.name)
        earlier = self._guessed.setdefault(found, written)
        if len({_folded(path.parent.name) for path in (earlier, written)} - {""}) > 1:
            raise ValueError(f"the pictures {str(earlier)!r} and {name!r} cannot both be {found}")
        return found

    def beside(self, label: Path) -> Path:
        """The picture with the name of a one-specimen file, which for a second object ends in _2 and so on."""
        for stem in dict.fromkeys([label.stem, re.sub(r"_\d+$", "", label.stem)]):
            candidates = self._by_name.get(_folded(stem), [])
            if candidates := [file for file in candidates if file.parent == label.parent] or candidates:
                return _best(stem, candidates, label.parent.parts, stem)
        raise ValueError("there is no picture of the same name; --pictures names their folder")


def _best(name: str, candidates: list[Path], folders: tuple[str, ...], last: str) -> Path:
    def likeness(file: Path) -> tuple[int, bool]:
        pairs = zip(reversed(file.parent.parts), reversed(folders), strict=False)
        alike = [_folded(own) == _folded(other) for own, other in pairs]
        return [*alike, False].index(False), last in (file.name, file.stem)

    if not candidates:
        raise ValueError(f"the picture {name!r} was not found; --pictures names their folder")
    best, *others = sorted(candidates, key=likeness, reverse=True)
    if others and likeness(others[0]) == likeness(best):
        raise ValueError(f"the picture {name!r} could be {best} or {others[0]}")
    return best
