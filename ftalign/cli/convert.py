"""`ftalign convert`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ftalign.cli import options
from ftalign.cli.outputs import print_message


def convert(
    data: options.Data,
    target: Annotated[Path | None, typer.Argument(help="The same as -o.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A file, or a folder for pts and asf.")] = None,
    kind: options.Format = None,
    y_up: Annotated[
        bool | None, typer.Option("--y-up/--y-down", help="Which way y counts in CSV, read or written; or else in TPS.")
    ] = None,
    pictures: options.Pictures = None,
    curves: options.Curves = False,
    points: options.Points = None,
    min_quality: options.MinQuality = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write labels in another format, and say what it cannot hold."""
    from ftalign.cli.label_output import blank_poor_fits, save_labels
    from ftalign.data.labels.formats import format_of
    from ftalign.data.labels.reading import check_counts, label_files, read_labels
    from ftalign.data.labels.writing import target_format

    if (output := output or target) is None:
        raise ValueError("name the file to write with -o")
    files, written = label_files(data), target_format(output, kind)
    read = format_of(files[0])
    assert read is not None
    # With CSV on one side, the option is about that side. TPS to TPS is for mending a file that counts down.
    read_y_up = y_up if read.suffix == ".csv" or written.suffix != ".csv" else None
    written_y_up = y_up if written.suffix == ".csv" or read.suffix not in (".csv", ".tps") else None
    labels = read_labels(data, pictures, read_y_up, curves, find=False)
    check_counts(labels)
    labels.raise_problems()
    if points is not None:
        names = labels.point_names()
        chosen = options.point_list(points, len(names))
        specimens = [replace(specimen, points=specimen.points[chosen]) for specimen in labels.specimens]
        runs = [run for curve in labels.curves if (run := [chosen.index(point) for point in curve if point in chosen])]
        labels = replace(
            labels, specimens=specimens, names=[names[point] for point in chosen], contours=(), curves=runs
        )
        labels.names = None if all(name.isdecimal() for name in labels.point_names()) else labels.names
    for note in labels.notes:
        print_message(note)
    poor = blank_poor_fits(labels, written, min_quality)
    save_labels(labels, output, written, written_y_up, [*files, *labels.by_picture()], overwrite)
    if poor:
        raise typer.Exit(1)
