"""Writing labels or results in a label format."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ftalign.cli.outputs import check_outputs, print_message, writing
from ftalign.data.labels import yolo
from ftalign.data.labels.formats import FORMATS, Format
from ftalign.data.labels.placing import label_stems
from ftalign.data.labels.specimens import Labels
from ftalign.data.labels.writing import losses, render_labels
from ftalign.io.atomic import write_whole
from ftalign.io.folders import visible_files

# Below this, a fit is of nothing, and must not pass for a specimen.
HOPELESS = 0.01


def blank_poor_fits(labels: Labels, kind: Format, min_quality: float | None) -> int:
    """Name the fits below `min_quality`, make their points missing, and count them.

    By default that spares a format which holds their quality.
    """
    least = min_quality if min_quality is not None else 0 if "columns" in kind.holds else HOPELESS
    poor = 0
    for specimen in labels.specimens:
        if (measures := specimen.measures()) and measures.quality < least:
            specimen.points, poor = np.full_like(specimen.points, np.nan), poor + 1
            print_message(f"{specimen.image}: a fit of quality {measures.quality:g} is written as missing points")
    if poor:
        print_message(f"{poor} fits are under a quality of {least:g}; --min-quality 0 keeps them")
    return poor


def earlier_files(folder: Path, kind: Format, pictures: Sequence[str], refuse_others: bool = True) -> list[Path]:
    """The label files of these pictures in a folder. Others are not ours to remove, but would read back as results."""
    if kind is FORMATS["labelme"]:  # People label a folder bit by bit, so the files of other pictures are welcome.
        return list(filter(Path.is_file, {folder / f"{stem}.json" for stem in label_stems(pictures, folder).values()}))
    suffix, places, ours = kind.suffix, label_stems(pictures if kind.single else ()), list[Path]()
    if kind is FORMATS["yolo"]:
        ours += filter(Path.is_file, [yolo.settings_file(folder)])
        suffix, places, folder = ".txt", yolo.places(folder, pictures), yolo.settings_file(folder).parent / "labels"
    stems = {folder / stem for stem in places.values()}
    for file in visible_files(folder) if kind.in_folder and folder.is_dir() else ():
        if file.suffix.lower() == suffix:
            # In YOLO, a_2.txt is not a second object in a, but the picture a_2's.
            first = file.with_name(re.sub(r"(?<=.)_[1-9]\d*$", "", file.stem)) if kind.single else None
            if {file.with_suffix(""), first} & stems:
                ours.append(file)
            elif refuse_others:
                raise ValueError(
                    f"{folder} holds {suffix} files of other pictures, such as {file}, which would be read with "
                    "the new ones; remove them, or name another folder"
                )
    return ours


def save_labels(
    labels: Labels,
    output: Path,
    kind: Format,
    y_up: bool | None,
    inputs: Iterable[str | Path],
    overwrite: bool,
    pictures: Sequence[str] = (),
    also_lost: Sequence[str] = (),
) -> None:
    """`pictures` are the job's, with specimens or not. No earlier file of theirs is left."""
    files = render_labels(labels, output, kind, y_up, pictures)
    outdated = (
        set(earlier_files(output, kind, [*labels.by_picture(), *pictures], overwrite or kind is FORMATS["yolo"]))
        - files.keys()
    )
    check_outputs([*files, *sorted(outdated)], inputs, overwrite)
    with writing(output):
        for file, content in files.items():
            write_whole(file, content() if callable(content) else content)
        written = {str(file).casefold(): file for file in files}
        for file in outdated:
            # Where letter case does not count, it may be one of the new files.
            if not ((twin := written.get(str(file).casefold())) and twin.samefile(file)):
                file.unlink()
    if lost := [*losses(labels, kind), *also_lost]:
        print_message(f"{output} cannot hold, and so lacks: {', '.join(lost)}")
