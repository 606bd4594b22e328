"""Where written label files go, and what they call their pictures."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from ftalign.data.labels.specimens import Labels
from ftalign.io.folders import mirrored_paths, without_ending

# What to write in each file. Pictures are made only in their turn, so that memory holds one.
type Files = dict[Path, bytes | Callable[[], bytes]]


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def seen_from(folder: Path, labels: Labels) -> Labels:
    """With the names of the pictures relative to `folder`. Those that were not found stay as they are."""
    real, names = folder.resolve(), {}
    for image, (first, *_) in labels.by_picture().items():
        names[image] = _relative(Path(image), real) if first.embedded or Path(image).is_file() else image
    return replace(labels, specimens=[replace(specimen, image=names[specimen.image]) for specimen in labels.specimens])


def _relative(picture: Path, folder: Path) -> str:
    real = picture.parent.resolve() / picture.name
    try:
        return Path(os.path.relpath(real, folder)).as_posix()
    except ValueError:  # No relative path leads to another drive.
        return real.as_posix()


def label_stems(pictures: Sequence[str], within: Path | None = None) -> dict[str, Path]:
    """Where the file of each picture's first specimen lies in its folder, without its ending.

    That mirrors the pictures' folders. If they all lie `within` a folder, it is their place there.
    """
    places = within and places_within(within, pictures)
    places = places or mirrored_paths([image.replace("\\", "/") for image in pictures])
    return {image: without_ending(place) for image, place in zip(pictures, places, strict=True)}


def places_within(folder: Path, pictures: Sequence[str]) -> list[Path] | None:
    real, places = folder.resolve(), []
    for picture in map(Path, pictures):
        if not (home := picture.parent.resolve()).is_relative_to(real):
            return None
        places.append(home.relative_to(real) / picture.name)
    return places


def distinct_stems(pictures: Iterable[str], stems: dict[str, Path]) -> Iterator[str]:
    """The stem of each picture. One that has come before gains _2, _3 and so on, unless that is another picture's."""
    reserved, numbers = {str(stem).casefold() for stem in stems.values()}, dict[str, Iterator[int]]()
    for name in (str(stems[picture]) for picture in pictures):
        if name.casefold() in numbers:
            yield next(new for n in numbers[name.casefold()] if (new := f"{name}_{n}").casefold() not in reserved)
        else:
            numbers[name.casefold()] = count(2)
            yield name
