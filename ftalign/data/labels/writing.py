"""Writing labels in any format, and saying what it cannot hold."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

import numpy as np

from ftalign.data.labels.formats import FORMATS, Format, axes_of, format_of
from ftalign.data.labels.specimens import Labels
from ftalign.io.folders import mirrored_paths

WRITABLE = [name for name, kind in FORMATS.items() if kind.write]


def target_format(path: Path, name: str | None) -> Format:
    kind = FORMATS.get(name.lower()) if name else format_of(path, reading=False)
    if kind is None or kind.write is None:
        raise ValueError(f"{path}: name the format with --format ({', '.join(WRITABLE)}), or by the file's ending")
    return kind


def render_labels(
    labels: Labels, path: Path, kind: Format, y_up: bool | None = None, pictures: Sequence[str] = ()
) -> dict[Path, bytes]:
    """The files to write. For a format of one file a specimen, `path` is their folder, unless it names the one.

    Those mirror the folders of the labels' pictures, and of further `pictures`.
    """
    assert kind.write is not None
    labels.count_as(axes_of(kind, y_up))
    parts = {path: labels.specimens}
    if kind.single and not (len(labels.specimens) == 1 and format_of(path) is kind):
        names = _file_names(labels, kind, label_stems([*labels.by_picture(), *pictures]))
        parts = {path / name: [specimen] for name, specimen in zip(names, labels.specimens, strict=True)}
    files = {}
    for file, specimens in parts.items():
        # COCO states sizes, which can no longer be read once the names are relative.
        sized = [
            replace(specimen, known_size=specimen.size()) if kind is FORMATS["coco"] else specimen
            for specimen in specimens
        ]
        relative = [replace(specimen, image=_seen_from(file.parent, specimen.image)) for specimen in sized]
        files[file] = kind.write(replace(labels, specimens=relative)).encode(errors="surrogateescape")
    return files


def _seen_from(folder: Path, image: str) -> str:
    if not Path(image).is_file():
        return image
    real = Path(image).parent.resolve() / Path(image).name
    try:
        return Path(os.path.relpath(real, folder.resolve())).as_posix()
    except ValueError:  # No relative path leads to another drive.
        return real.as_posix()


def label_stems(pictures: Sequence[str]) -> dict[str, Path]:
    """Where the file of each picture's first specimen lies in its folder, without its ending."""
    places = mirrored_paths([image.replace("\\", "/") for image in pictures])
    return {image: place.with_suffix("") for image, place in zip(pictures, places, strict=True)}


def _file_names(labels: Labels, kind: Format, stems: dict[str, Path]) -> list[Path]:
    # A second object's name must not be that of another picture.
    reserved, taken, names = {str(stem).casefold() for stem in stems.values()}, set(), []
    for specimen in labels.specimens:
        first = str(stems[specimen.image])
        others = (name for number in count(2) if (name := f"{first}_{number}").casefold() not in reserved)
        name = next(name for name in chain([first], others) if name.casefold() not in taken)
        taken.add(name.casefold())
        names.append(Path(name + kind.suffix))
    return names


def losses(labels: Labels, kind: Format) -> list[str]:
    """What these labels have that the format cannot hold, in words."""
    specimens, names = labels.specimens, labels.point_names()
    present = {
        "IDs": any(specimen.id for specimen in specimens),
        "scales": any(specimen.scale for specimen in specimens),
        "boxes": any(specimen.box for specimen in specimens),
        "point names": not all(name.isdecimal() for name in names),
        "contours": bool(labels.contours),
        "curves": bool(labels.curves),
    }
    lost = [thing for thing, there in present.items() if there and thing not in kind.holds]
    columns = dict.fromkeys(name for specimen in specimens for name, value in specimen.columns.items() if value)
    if "columns" not in kind.holds:
        lost += [f"the column {name!r}" for name in columns if not (name == "comment" and name in kind.holds)]
    if (
        kind is FORMATS["xml"]
        and specimens
        and np.isnan(np.stack([specimen.points[:, 0] for specimen in specimens])).all(0).any()
    ):
        lost.append("points that are missing from every specimen")
    if kind.suffix in (".xml", ".json") and any(np.isnan(specimen.points).all() for specimen in specimens):
        lost.append("specimens without any point")
    return lost
