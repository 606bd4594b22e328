"""Which pictures a command reads, and where their drawings go."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ftalign.io.box_table import read_box_table
from ftalign.io.folders import find_pictures, mirrored_paths

if TYPE_CHECKING:
    from ftalign.io.labels.specimens import Specimen

DRAWN_AS_THEY_ARE = (".jpg", ".jpeg", ".png")


class Sources(NamedTuple):
    """The pictures' names, the other `files` read, what label files have `listed` for each, and any `boxes`."""

    pictures: list[str]
    files: list[Path]
    listed: "dict[str, list[Specimen]]"
    boxes: dict[Path, list[list[float]]] | None

    def with_boxes(self, pictures: list[str]) -> list[Any]:
        """What to stream for some of the pictures."""
        return (
            pictures if self.boxes is None else [(name, self.boxes.get(Path(name).resolve(), [])) for name in pictures]
        )


def gather_sources(inputs: Sequence[str], listing: Path | None, boxes: Path | None) -> Sources:
    """The pictures named by files, folders, globs, label files and a file of names."""
    from ftalign.io.labels.formats import format_of
    from ftalign.io.labels.reading import read_labels, to_pixels

    pictures: list[str] = []
    listed: dict[str, list[Specimen]] = {}
    files = list(filter(None, (listing, boxes)))
    for argument in inputs:
        if format_of(path := Path(argument)) and path.is_file():
            labels = read_labels(path, find=False)
            labels.raise_problems()
            if len(labels.by_picture()) < len(labels.specimens):
                to_pixels(labels)  # Their points tell the objects of one picture apart.
            listed |= labels.by_picture()
            pictures += labels.by_picture()
            files.append(path)
        else:
            pictures += map(str, find_pictures(argument))
    pictures += _listed(listing) if listing else ()
    folders = list(dict.fromkeys(path if path.is_dir() else path.parent for path in map(Path, inputs)))
    table = None if boxes is None else read_box_table(boxes, folders)
    if table and not inputs and not listing:
        pictures = list(map(str, table))
    if not pictures:
        given = [*inputs, *map(str, filter(None, (listing, boxes)))]
        raise ValueError(f"no pictures in {', '.join(given)}" if given else "name some pictures, folders or a --list")
    return Sources(pictures, files, listed, table)


def _listed(listing: Path) -> Iterator[str]:
    text = listing.read_text(encoding="utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise ValueError(f"{listing}: expected UTF-8 text with one picture a line; is it UTF-16?")
    for line in text.split("\n"):
        if tidied := line.strip().strip('"'):
            yield line if os.path.lexists(line) else tidied


def drawing_paths(pictures: Sequence[str], folder: Path) -> dict[str, Path]:
    """Each picture's place below `folder`, which mirrors the pictures' folders so that equal names stay apart."""
    names = list(filter(os.path.isfile, pictures))
    places = dict(zip(names, mirrored_paths(names), strict=True))
    taken, paths = set(places.values()), {}
    for name, path in places.items():
        if path.suffix.lower() not in DRAWN_AS_THEY_ARE:
            path = path.with_name(f"{path.name}.jpg")
            while path in taken:
                path = path.with_name(f"{path.name}.jpg")
            taken.add(path)
        paths[name] = folder / path
    return paths
