"""Finding picture files."""

import errno
import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from os import PathLike
from pathlib import Path, PurePath

from ftalign.io.atomic import is_device_or_pipe

DICOM_SUFFIXES = frozenset({".dcm", ".dicom"})
PICTURE_SUFFIXES = DICOM_SUFFIXES | frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".jp2"}
    | {".heic", ".heif", ".hif", ".avif", ".pbm", ".pgm", ".ppm", ".pnm"}
)
DICOM_PREAMBLE, DICOM_START = 128, 132


def absolute(path: str | PathLike[str]) -> Path:
    """Without .. in it, and with its links as they are."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def is_picture_name(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def may_be_dicom(name: str | PathLike[str]) -> bool:
    """By the name alone. Scanners often give none an ending, or call a file by its UID, which ends in a number."""
    suffix = PurePath(name).suffix.lower()
    return suffix in (*DICOM_SUFFIXES, ".ima", ".img", ".dic") or not suffix[1:2].isalpha()


def starts_as_dicom(start: bytes) -> bool:
    return start[DICOM_PREAMBLE:DICOM_START] == b"DICM"


def is_picture(path: Path) -> bool:
    """By its name, or by its first bytes if it may be DICOM without that ending."""
    if is_picture_name(path) or not may_be_dicom(path):
        return is_picture_name(path)
    with suppress(OSError):
        if path.name.upper() != "DICOMDIR" and path.is_file():
            with path.open("rb") as file:
                return starts_as_dicom(file.read(DICOM_START))
    return False


def without_ending(picture: Path) -> Path:
    """The last number of a UID is not an ending."""
    return picture if picture.suffix[1:].isdecimal() else picture.with_suffix("")


def refuse_pipe(path: str | PathLike[str]) -> Path:
    """Raise for a named pipe or a device, which a reader would wait on for ever. A shell's own, in /dev, pass."""
    if is_device_or_pipe(Path(path)) and not os.fspath(path).startswith(("/dev/stdin", "/dev/fd/", "/proc/self/fd/")):
        raise OSError(errno.EINVAL, "is a pipe or a device, not a file", os.fspath(path))
    return Path(path)


def file_stamp(path: str | PathLike[str]) -> list[int] | None:
    """What changes when a file is written or replaced, or None if it is not there."""
    try:
        status = Path(path).stat()
    except OSError, ValueError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def visible_files(folder: Path) -> Iterator[Path]:
    """All files below a folder that are not hidden, in sorted order. Links are followed, but not in circles.

    A folder that cannot be listed is given as if it were a file, so that reading it reports the cause.
    """
    waiting = [(folder, True, frozenset[Path]())]
    while waiting:
        path, is_folder, ancestors = waiting.pop()
        if not is_folder:
            yield path
        elif (real := path.resolve()) not in ancestors:
            try:
                with os.scandir(path) as entries:
                    children = [(entry.name, _is_folder(entry)) for entry in entries if not entry.name.startswith(".")]
            except OSError:
                yield path
                continue
            within = ancestors | {real}
            waiting += [(path / name, is_folder, within) for name, is_folder in sorted(children, reverse=True)]


def all_visible_files(folder: Path) -> list[Path]:
    """As `visible_files`, but a folder that cannot be listed raises, so that its labels are not left out unnoticed."""
    below = list(visible_files(folder))
    for unreadable in filter(Path.is_dir, below):
        os.scandir(unreadable).close()
    return below


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that leads to itself.
        return False


def find_pictures(argument: str, passed_over: list[Path]) -> Iterator[Path]:
    """The pictures that a file name, folder or glob stands for. Its other files are added to `passed_over`.

    A name that matches nothing is given back, so that reading it reports the cause.
    """
    path = Path(argument)
    if path.is_dir():
        files = visible_files(path)
    elif os.path.lexists(path) or not (matches := sorted(glob.glob(argument, recursive=True))):  # noqa: PTH207
        yield path
        return
    elif "**" in argument:  # It has matched the folders' files already.
        files = (match for match in map(Path, matches) if not (match.is_dir() and os.access(match, os.R_OK)))
    else:
        files = (file for match in map(Path, matches) for file in (visible_files(match) if match.is_dir() else [match]))
    for file in files:
        if is_picture(file) or file.is_dir():
            yield file
        else:
            passed_over.append(file)


def mirrored_paths(names: Sequence[str]) -> list[Path]:
    """Each file's path from the deepest folder that holds them all, so that equal names stay apart."""
    return [Path(*parts) for parts in below_common_folder(list(map(absolute, names)))]


def below_common_folder(paths: Sequence[PurePath]) -> list[tuple[str, ...]]:
    """Where absolute paths lie on several drives, each drive becomes a folder."""
    folders = zip(*{path.parent.parts for path in paths}, strict=False)
    if shared := len(list(takewhile(lambda names: len(set(map(os.path.normcase, names))) == 1, folders))):
        return [path.parts[shared:] for path in paths]
    return [(re.sub(r"\W+", "_", path.drive).strip("_"), *path.parts[1:]) for path in paths]
