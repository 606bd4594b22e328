"""`ftalign convert`."""

from pathlib import Path
from typing import Annotated

import typer

from ftalign.cli import options
from ftalign.cli.outputs import print_message


def convert(
    data: options.Data,
    target: Annotated[Path | None, typer.Argument(help="The same as -o.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A file, or a folder for pts, asf, yolo and labelme.")
    ] = None,
    kind: options.Format = None,
    y_up: Annotated[
        bool | None, typer.Option("--y-up/--y-down", help="Which way y counts in CSV, read or written; or else in TPS.")
    ] = None,
    pictures: options.Pictures = None,
    curves: options.Curves = False,
    split: options.Split = None,
    points: options.Points = None,
    min_quality: options.MinQuality = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write labels in another format, and say what it cannot hold."""
    from ftalign.cli.label_output import blank_poor_fits, save_labels
    from ftalign.data.labels.finding import find_labels, label_files
    from ftalign.data.labels.formats import EITHER_WAY, FORMATS
    from ftalign.data.labels.reading import check_counts, check_split, read_labels
    from ftalign.data.labels.results import name_specimens
    from ftalign.data.labels.writing import target_format

    if (output := output or target) is None:
        raise ValueError("name the file to write with -o")
    (read, _), files, written = find_labels(data), label_files(data), target_format(output, kind)
    check_split([data], split)
    # With CSV on one side, the option is about that side. TPS to TPS is for mending a file that counts down.
    from_csv, to_csv = (side in EITHER_WAY and side is not FORMATS["tps"] for side in (read, written))
    read_y_up = y_up if from_csv or not to_csv else None
    written_y_up = y_up if to_csv or read not in EITHER_WAY else None
    labels = read_labels(data, pictures, read_y_up, curves, find=False, split=split)
    check_counts(labels)
    labels.raise_problems()
    if read is FORMATS["jsonl"] and written is not FORMATS["csv"]:  # As `align` does for these formats.
        for specimens in labels.by_picture().values():
            name_specimens(specimens)
    if points is not None:
        names = labels.point_names()
        chosen = options.point_list(points, len(names))
        numbered = all(names[point].isdecimal() for point in chosen)
        labels = labels.select(chosen, None if numbered else [names[point] for point in chosen])
    for note in labels.notes:
        print_message(note)
    poor = blank_poor_fits(labels, written, min_quality)
    save_labels(labels, output, written, written_y_up, [*files, *labels.by_picture()], overwrite)
    if poor:
        raise typer.Exit(1)
