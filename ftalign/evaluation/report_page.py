"""A report's figures as HTML."""

from collections.abc import Mapping, Sequence
from html import escape

import numpy as np
from matplotlib.figure import Figure

from ftalign.display.markup import facts, first_rows, plot
from ftalign.evaluation.metrics import error_curve

NAMED_TICKS = 80


def report_page(body: str) -> str:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>ftalign report</title>'
    style = "font-family:sans-serif;max-width:960px;margin:2em auto;padding:0 1em"
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head><body style="{style}">{body}</body></html>\n'


def report_body(
    lines: Mapping[str, str], advice: Sequence[str], plots: Figure, worst: Sequence[str], suspects: str
) -> str:
    return "".join(
        [
            facts("ftalign report", lines),
            *(f"<p><b>{escape(text)}</b></p>" for text in advice),
            plot(plots, "The error curve, and the error of each point"),
            "<h3>The worst fits</h3><p>Labels are green, and the model's points magenta. Numbers count from 0.</p>",
            *worst,
            "<h3>Labels to check</h3>",
            suspects,
        ]
    )


def error_plots(errors: np.ndarray, tolerance: float, by_point: np.ndarray, names: Sequence[str]) -> Figure:
    """From the objects' (N,) errors in percent, infinite for missed ones, and the points' (K,) in pixels."""
    figure = Figure((9.6, 3.6), layout="constrained")
    curve, bars = figure.subplots(1, 2, width_ratios=(2, 3))
    steps, shares = (values[: np.isfinite(errors).sum() + 1] for values in error_curve(errors))
    limit = max(1.5 * tolerance, float(np.quantile(steps, 0.95)))
    curve.step([*steps, max(limit, steps[-1])], [*shares, shares[-1]], where="post")
    curve.axvline(tolerance, color="grey", linestyle="--", label="fit tolerance")
    curve.set(
        title="Error curve", xlim=(0, limit), ylim=(0, 102), xlabel="Mean error (%)", ylabel="Objects within it (%)"
    )
    curve.legend(loc="lower right")
    bars.bar(range(len(names)), by_point)
    bars.set(title="Error by point", ylabel="Mean error (pixels)", xlabel="Point")
    if len(names) <= NAMED_TICKS:
        labels = [name[:20].encode(errors="replace").decode() for name in names]
        crowded = sum(map(len, labels)) > 50
        bars.set_xticks(
            range(len(names)), labels, rotation=90 * crowded, fontsize=5 if len(names) > 40 else 9, parse_math=False
        )
    return figure


def suspect_table(rows: Sequence[tuple[str, str, str, str]], total: int) -> str:
    if not total:
        return "<p>None looks swapped or misplaced.</p>"
    note = "<p>These labels lie far from the model's points. Either of the two may be wrong.</p>"
    return note + first_rows(("Picture", "Point", "Looks", "Pixels from the fit"), rows, total)
