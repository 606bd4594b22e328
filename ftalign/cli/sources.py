"""Which pictures a command reads, and where their drawings go."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ftalign.io.folders import find_pictures

DRAWN_AS_THEY_ARE = (".jpg", ".jpeg", ".png")


def list_pictures(arguments: Sequence[str], listing: Path | None) -> list[str]:
    """The pictures named by files, folders, globs and a file of names."""
    names = [str(path) for argument in arguments for path in find_pictures(argument)]
    return names + list(_listed(listing)) if listing else names


def _listed(listing: Path) -> Iterator[str]:
    text = listing.read_text(encoding="utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise ValueError(f"{listing}: expected UTF-8 text with one picture a line; is it UTF-16?")
    for line in text.split("\n"):
        if tidied := line.strip().strip('"'):
            yield line if os.path.lexists(line) else tidied


def drawing_paths(pictures: Sequence[str], folder: Path) -> dict[str, Path]:
    """Each picture's place below `folder`, which mirrors the pictures' folders so that equal names stay apart."""
    absolute = {name: Path(os.path.abspath(name)) for name in pictures if os.path.isfile(name)}  # noqa: PTH100, PTH113
    root = os.path.commonpath({path.parent for path in absolute.values()}) if absolute else ""
    taken = set(absolute.values())
    paths = {}
    for name, path in absolute.items():
        if path.suffix.lower() not in DRAWN_AS_THEY_ARE:
            path = path.with_name(f"{path.name}.jpg")
            while path in taken:
                path = path.with_name(f"{path.name}.jpg")
            taken.add(path)
        paths[name] = folder / path.relative_to(root)
    return paths
