"""Writing labels in any format, and saying what it cannot hold."""

import os
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

import numpy as np

from ftalign.io.folders import mirrored_paths
from ftalign.io.labels.formats import FORMATS, Format, axes_of, format_of
from ftalign.io.labels.specimens import Labels

WRITABLE = [name for name, kind in FORMATS.items() if kind.write]


def target_format(path: Path, name: str | None) -> Format:
    kind = FORMATS.get(name.lower()) if name else format_of(path, reading=False)
    if kind is None or kind.write is None:
        raise ValueError(f"{path}: name the format with --format ({', '.join(WRITABLE)}), or by the file's ending")
    return kind


def render_labels(labels: Labels, path: Path, kind: Format, y_up: bool | None = None) -> dict[Path, bytes]:
    """The files to write. For a format of one file a specimen, `path` is their folder, unless it names the one."""
    assert kind.write is not None
    labels.count_as(axes_of(kind, y_up))
    parts = {path: labels.specimens}
    if kind.single and not (len(labels.specimens) == 1 and format_of(path) is kind):
        parts = {path / name: [own] for name, own in zip(_file_names(labels, kind), labels.specimens, strict=True)}
    files = {}
    for file, specimens in parts.items():
        # COCO states sizes, which can no longer be read once the names are relative.
        sized = [replace(own, known_size=own.size()) if kind is FORMATS["coco"] else own for own in specimens]
        relative = [replace(own, image=_seen_from(file.parent, own.image)) for own in sized]
        files[file] = kind.write(replace(labels, specimens=relative)).encode(errors="surrogateescape")
    return files


def _seen_from(folder: Path, image: str) -> str:
    if not Path(image).is_file():
        return image
    return Path(os.path.relpath(Path(image).parent.resolve() / Path(image).name, folder.resolve())).as_posix()


def _file_names(labels: Labels, kind: Format) -> list[Path]:
    places = mirrored_paths([image.replace("\\", "/") for image in labels.by_picture()])
    stems = {image: place.with_suffix("") for image, place in zip(labels.by_picture(), places, strict=True)}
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
        "IDs": any(own.id for own in specimens),
        "scales": any(own.scale for own in specimens),
        "boxes": any(own.box for own in specimens),
        "point names": not all(name.isdecimal() for name in names),
        "contours": bool(labels.contours),
    }
    lost = [thing for thing, there in present.items() if there and thing not in kind.holds]
    columns = dict.fromkeys(name for own in specimens for name, value in own.columns.items() if value)
    if "columns" not in kind.holds:
        lost += [f"the column {name!r}" for name in columns if not (name == "comment" and name in kind.holds)]
    if kind is FORMATS["xml"] and specimens and np.isnan([own.points[:, 0] for own in specimens]).all(0).any():
        lost.append("points that are missing from every specimen")
    if kind.suffix in (".xml", ".json") and any(np.isnan(own.points).all() for own in specimens):
        lost.append("specimens without any point")
    return lost
