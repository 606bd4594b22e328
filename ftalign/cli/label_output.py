"""Writing labels or results in a label format."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ftalign.cli.outputs import check_outputs, print_message, writing
from ftalign.data.labels.formats import Format, format_of
from ftalign.data.labels.specimens import Labels
from ftalign.data.labels.writing import label_stems, losses, render_labels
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
    """The one-specimen files of these pictures. Others are not ours to remove, but would read back as results."""
    stems, ours = {folder / stem for stem in label_stems(pictures).values()}, []
    for file in visible_files(folder) if kind.single and folder.is_dir() else ():
        if format_of(file) is kind:
            if {file.with_suffix(""), file.with_name(re.sub(r"(?<=.)_[1-9]\d*$", "", file.stem))} & stems:
                ours.append(file)
            elif refuse_others:
                raise ValueError(
                    f"{folder} holds {kind.suffix} files of other pictures, such as {file}, which would be read with "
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
    try:
        files = render_labels(labels, output, kind, y_up, pictures)
    except ValueError as error:
        raise ValueError(f"this format needs each picture's size; --pictures names their folder. {error}") from error
    outdated = set(earlier_files(output, kind, [*labels.by_picture(), *pictures], overwrite)) - files.keys()
    check_outputs([*files, *sorted(outdated)], inputs, overwrite)
    with writing(output):
        for file, content in files.items():
            write_whole(file, content)
        written = {str(file).casefold(): file for file in files}
        for file in outdated:
            # Where letter case does not count, it may be one of the new files.
            if not ((twin := written.get(str(file).casefold())) and twin.samefile(file)):
                file.unlink()
    if lost := [*losses(labels, kind), *also_lost]:
        print_message(f"{output} cannot hold, and so lacks: {', '.join(lost)}")
