"""Finding picture files."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".jp2"}
    | {".heic", ".heif", ".hif", ".avif", ".pbm", ".pgm", ".ppm", ".pnm"}
)


def is_picture_name(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def visible_files(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """All files below a folder that are not hidden, in sorted order. Links are followed, but not in circles."""
    real = folder.resolve()
    if real in ancestors:
        return
    with os.scandir(folder) as entries:
        children = sorted((entry.name, entry.is_dir()) for entry in entries if not entry.name.startswith("."))
    for name, is_folder in children:
        if is_folder:
            yield from visible_files(folder / name, ancestors | {real})
        else:
            yield folder / name


def find_pictures(argument: str) -> Iterator[Path]:
    """The pictures that a file name, folder or glob stands for.

    A name that matches nothing is given back, so that reading it reports the cause.
    """
    path = Path(argument)
    if path.is_dir():
        yield from filter(is_picture_name, visible_files(path))
    elif path.exists() or not (matches := sorted(glob.glob(argument, recursive=True))):  # noqa: PTH207
        yield path
    else:
        for match in map(Path, matches):
            if not match.is_dir():
                yield from filter(is_picture_name, [match])
            elif "**" not in argument:  # A recursive glob has matched the folder's files already.
                yield from find_pictures(str(match))


def mirrored_paths(names: Sequence[str]) -> list[Path]:
    """Each file's path from the deepest folder that holds them all, so that equal names stay apart."""
    paths = [Path(os.path.abspath(name)) for name in names]  # noqa: PTH100
    root = os.path.commonpath({path.parent for path in paths}) if paths else ""
    return [path.relative_to(root) for path in paths]
