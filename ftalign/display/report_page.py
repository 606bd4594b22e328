"""A report as one HTML page."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ftalign.display.markup import facts, plot, table, thumbnail
from ftalign.report import Report

WORST, SUSPECTS = 6, 300
NAMED_TICKS = 80


def report_page(report: Report) -> str:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>ftalign report</title>'
    style = "font-family:sans-serif;max-width:960px;margin:2em auto;padding:0 1em"
    body = f'<body style="{style}">{report_body(report)}</body>'
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head>{body}</html>\n'


def report_body(report: Report) -> str:
    data, errors = report.data, report.errors
    worst = errors.argsort(descending=True)[:WORST].tolist()
    pictures = [
        thumbnail(
            data.images[row],
            f"{_name(report, row)}: {errors[row]:.2f}%",
            data.points[row].numpy(),
            report.points[row].numpy(),
        )
        for row in worst
    ]
    return "".join(
        [
            facts("ftalign report", report.lines()),
            plot(_plots(report), "The error curve, and the error of each point"),
            "<h3>The worst fits</h3><p>Labels are green, and the model's points magenta.</p>",
            *pictures,
            "<h3>Labels to check</h3>",
            _suspects(report),
        ]
    )


def _name(report: Report, row: int) -> str:
    name, own = Path(report.data.name(row)).name, report.data.ids[row]
    return name if own in (None, name) else f"{name} (ID {own})"


def _plots(report: Report) -> Figure:
    figure = Figure((9.6, 3.6), layout="constrained")
    curve, bars = figure.subplots(1, 2, width_ratios=(2, 3))
    errors, names = np.sort(report.errors.numpy()), report.data.layout.names
    limit = max(1.5 * report.tolerance, float(np.quantile(errors, 0.95)))
    curve.step([0, *errors, max(limit, errors[-1])], [*np.linspace(0, 100, len(errors) + 1), 100], where="post")
    curve.axvline(report.tolerance, color="grey", linestyle="--", label="fit tolerance")
    curve.set(
        title="Error curve", xlim=(0, limit), ylim=(0, 102), xlabel="Mean error (%)", ylabel="Objects within it (%)"
    )
    curve.legend(loc="lower right")
    bars.bar(range(len(names)), report.pixel_errors.nanmean(0).nan_to_num(0).numpy())
    bars.set(title="Error by point", ylabel="Mean error (pixels)", xlabel="Point")
    if len(names) <= NAMED_TICKS:
        labels = [name[:20].encode(errors="replace").decode() for name in names]
        crowded = sum(map(len, labels)) > 50
        bars.set_xticks(
            range(len(names)), labels, rotation=90 * crowded, fontsize=5 if len(names) > 40 else 9, parse_math=False
        )
    return figure


def _suspects(report: Report) -> str:
    suspects, names, pixels = report.suspects(), report.data.layout.names, report.pixel_errors
    if not suspects:
        return "<p>None looks swapped or misplaced.</p>"
    suspects.sort(key=lambda suspect: (suspect.swapped_with is None, -float(report.point_errors[suspect[:2]])))
    rows = (
        (
            _name(report, row),
            names[point],
            "misplaced" if other is None else f"swapped with {names[other]}",
            f"{pixels[row, point]:.1f}",
        )
        for row, point, other in suspects[:SUSPECTS]
    )
    note = "<p>These labels lie far from the model's points. Either of the two may be wrong.</p>"
    more = f"<p>and {len(suspects) - SUSPECTS} more</p>" if len(suspects) > SUSPECTS else ""
    return note + table(("Picture", "Point", "Looks", "Pixels from the fit"), rows) + more
