"""Writing labels in any format, and saying what it cannot hold."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ftalign.data.labels.formats import FORMATS, Format, axes_of, format_of
from ftalign.data.labels.placing import Files, distinct_stems, encoded, label_stems, seen_from
from ftalign.data.labels.specimens import FOR_A_POINT, Labels

WRITABLE = [name for name, kind in FORMATS.items() if kind.write or kind.files]


def target_format(path: Path, name: str | None) -> Format:
    kind = FORMATS.get(name.lower()) if name else format_of(path, reading=False)
    if kind is None or not (kind.write or kind.files):
        raise ValueError(f"{path}: name the format with --format ({', '.join(WRITABLE)}), or by the file's ending")
    return kind


def render_labels(
    labels: Labels, path: Path, kind: Format, y_up: bool | None = None, pictures: Sequence[str] = ()
) -> Files:
    """The files to write. For a format of many files, `path` is their folder, unless it names the one.

    Those mirror the folders of the labels' pictures, and of further `pictures`.
    """
    labels.count_as(axes_of(kind, y_up))
    files: Files = {}
    if kind is not FORMATS["yolo"]:  # That copies every picture itself.
        folder = path if kind.in_folder and path.suffix.lower() != kind.suffix else path.with_name(path.stem)
        labels, pictures = _unpacked(labels, pictures, folder, files)
    if kind.files:
        return files | kind.files(labels, path, pictures)
    assert kind.write is not None
    if kind is FORMATS["coco"]:
        labels.read_sizes()
    parts = {path: labels.specimens}
    if kind.single and not (len(labels.specimens) == 1 and format_of(path) is kind):
        stems = label_stems([*labels.by_picture(), *pictures])
        names = distinct_stems((specimen.image for specimen in labels.specimens), stems)
        parts = {path / f"{name}{kind.suffix}": [one] for name, one in zip(names, labels.specimens, strict=True)}
    for file, specimens in parts.items():
        files[file] = encoded(kind.write(seen_from(file.parent, replace(labels, specimens=specimens))))
    return files


def _unpacked(labels: Labels, pictures: Sequence[str], folder: Path, files: Files) -> tuple[Labels, list[str]]:
    """Add to `files` the pictures that only a label file held, and call them by their places in `folder`."""
    embedded = {specimen.image: specimen.embedded for specimen in labels.specimens if specimen.embedded}
    places = {}
    for (image, picture), stem in zip(embedded.items(), label_stems(list(embedded)).values(), strict=True):
        places[image] = str(place := folder / f"{stem}{Path(image).suffix}")
        files[place] = picture.content
    moved = [replace(one, image=places[one.image]) if one.embedded else one for one in labels.specimens]
    return replace(labels, specimens=moved), [places.get(image, image) for image in pictures]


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
        "mirror pairs": bool(labels.mirror_pairs),
        "visibility": labels.has_covered_points(),
    }
    lost = [thing for thing, there in present.items() if there and thing not in kind.holds]
    columns = dict.fromkeys(name for specimen in specimens for name, value in specimen.columns.items() if value)
    if "columns" not in kind.holds:
        for_points = [name for name in columns if FOR_A_POINT.fullmatch(name)]
        others = columns.keys() - {*for_points, *{"comment"}.intersection(kind.holds)}
        lost += [f"the column {name!r}" for name in columns if name in others]
        lost += dict.fromkeys(f"the columns of {re.sub(r'[0-9]', '', name)}" for name in for_points)
    if (
        kind is FORMATS["xml"]
        and specimens
        and np.isnan(np.stack([specimen.points[:, 0] for specimen in specimens])).all(0).any()
    ):
        lost.append("points that are missing from every specimen")
    if kind.suffix in (".xml", ".json", ".yaml") and any(np.isnan(specimen.points).all() for specimen in specimens):
        lost.append("specimens without any point")
    return lost + (kind.lacks(labels) if kind.lacks else [])
