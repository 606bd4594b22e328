"""What a measurement found."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isnan
from os import PathLike
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from ftalign.data.dataset import Dataset
from ftalign.display.markup import thumbnail
from ftalign.evaluation.label_checks import Suspect, mean_shape_errors, suspect_labels
from ftalign.evaluation.metrics import failure_rate, mean_interval, spread_ratio
from ftalign.io.atomic import write_whole
from ftalign.shapes import similarity

WORST_SHOWN, SUSPECTS_SHOWN = 6, 300
# A model is advised against if it misses this share of the objects, or errs by this share of their width.
MOST_MISSED, ROUGH = 0.15, 0.04


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """A model's (N, K, 2) `points` for the `data`. Errors and tolerances are in percent of the normalising distance.

    `detected_errors` (N,) is the mean error of the default call with no box: infinite where it misses the object,
    and None for a model with no detector. Missing labels have NaN errors, and count in no figure. An object with no
    result has NaN points, and counts as a failure.
    """

    data: Dataset
    points: Tensor
    detected_errors: Tensor | None
    tolerance: float
    point_tolerance: float

    @cached_property
    def point_errors(self) -> Tensor:
        """(N, K)."""
        return self.data.errors(self.points)

    @property
    def pixel_errors(self) -> Tensor:
        """(N, K) in pixels."""
        return (self.points - self.data.points).norm(dim=2)

    @property
    def errors(self) -> Tensor:
        """(N,) mean error of each shape."""
        return self.point_errors.nanmean(1)

    @property
    def nme(self) -> float:
        return float(self.errors.nanmean())

    @property
    def interval(self) -> tuple[float, float]:
        """The factors on any mean error within which that of new objects probably lies (95%)."""
        measured = ~self.errors.isnan()
        return mean_interval(self.errors[measured], self.data.folds(len(self.data), 0)[measured])

    @property
    def spread(self) -> float:
        """How much the fitted shapes vary, as a share of how much the labelled ones do."""
        fitted = ~self.points.isnan().any((1, 2))
        return spread_ratio(self.points[fitted], self.data.completed[fitted])

    @property
    def failures(self) -> float:
        """The percentage of fits that are outside the fit tolerance."""
        return failure_rate(self.errors.nan_to_num(torch.inf), self.tolerance)

    @property
    def found(self) -> float | None:
        """The percentage of shapes that the default call, with no box, fits within the tolerance."""
        if self.detected_errors is None:
            return None
        return 100 - failure_rate(self.detected_errors, self.tolerance)

    def suspects(self) -> list[Suspect]:
        """Labels that look swapped or misplaced."""
        return suspect_labels(self.data, self.points, self.point_tolerance)

    def summary(self) -> dict[str, float | None]:
        """The figures. Those in units need a scale, and tolerances in pixels are for an object of median size."""
        pixels = self.data.layout.normalising_distance(self.data.completed) / 100
        figures = {
            "shapes": len(self.data),
            "nme": self.nme,
            "nme_low": self.nme * self.interval[0],
            "nme_high": self.nme * self.interval[1],
            "median_nme": float(self.errors.nanquantile(0.5)),
            "spread": self.spread,
            "failures": self.failures,
            "found": self.found,
            "missed": None if self.detected_errors is None else int(self.detected_errors.isinf().sum()),
            "tolerance": self.tolerance,
            "point_tolerance": self.point_tolerance,
        }
        for unit, scales in (("pixels", torch.ones_like(pixels)), ("units", self.data.scales)):
            if not scales.isnan().all():
                size = float((pixels * scales).nanmedian())
                figures[f"mean_{unit}"] = float((self.pixel_errors * scales[:, None]).nanmean())
                figures[f"tolerance_{unit}"] = self.tolerance * size
                figures[f"point_tolerance_{unit}"] = self.point_tolerance * size
        return {name: None if value is None or isnan(value) else value for name, value in figures.items()}

    def advice(self) -> list[str]:
        """Why the model will not do, if it will not, and the remedy."""
        advice, figures = [], self.summary()
        if self.found is not None and (lost := (figures["missed"] or 0) / len(self.data)) > MOST_MISSED:
            advice.append(
                f"This model will not do without boxes: it misses {lost:.0%} of the objects. Give it boxes from "
                "another detector (--boxes), or crop the pictures round their objects."
            )
        corner, opposite = similarity.bounding_boxes(self.data.completed).chunk(2, 1)
        rough = (self.pixel_errors.nanmean(1) / (opposite - corner).amax(1)).nanmedian() > ROUGH
        if rough and len(self.data) > 2 and self.errors.nanmedian() > mean_shape_errors(self.data).median():
            advice.append(
                "The points are placed no better than the average shape would be, if that were laid on each object. "
                "Label more objects, check the labels (--report), and keep to points that can be seen."
            )
        return advice

    def lines(self) -> dict[str, str]:
        """The main figures in words."""
        figures = self.summary()

        def length(percent: float, name: str) -> str:
            if figures[f"{name}_pixels"] is None:
                return "none, since no object was found"
            real = f", {figures[f'{name}_units']:.3g} in the scale's units" if figures.get(f"{name}_units") else ""
            return f"{figures[f'{name}_pixels']:.2f} px{real} ({percent:.3g}% of {self.data.layout.normaliser_name()})"

        start = "" if self.data.boxes is None else ", from the data's boxes"
        lines = {"objects": str(len(self.data)), "mean error": length(self.nme, "mean") + start}
        if figures["nme_low"] is not None:
            low, high = (factor * (figures["mean_pixels"] or 0) for factor in self.interval)
            lines["95% interval"] = f"{low:.2f} to {high:.2f} px"
        if figures["spread"] is not None:
            lines["spread of shapes"] = f"{self.spread:.0%} of the labels'"
        lines |= {
            "fit tolerance": f"{length(self.tolerance, 'tolerance')}, behind quality",
            "point tolerance": f"{length(self.point_tolerance, 'point_tolerance')}, behind confidence",
            "within tolerance": f"{100 - self.failures:.1f}% of fits",
        }
        if self.found is not None:
            lines["with no box"] = f"{self.found:.1f}% found and within tolerance, {figures['missed']} not found"
        return lines

    def __repr__(self) -> str:
        return "\n".join(f"  {label + ':':18}{text}" for label, text in self.lines().items())

    def _repr_html_(self) -> str:
        from ftalign.evaluation.report_page import error_plots, report_body, suspect_table

        data, errors, pixels, names = self.data, self.errors, self.pixel_errors, self.data.layout.names
        worst = [
            thumbnail(data.images[n], self._caption(n), data.points[n].numpy(), self.points[n].numpy())
            for n in errors.nan_to_num(torch.inf).argsort(descending=True)[:WORST_SHOWN].tolist()
        ]
        suspects = self.suspects()
        suspects.sort(key=lambda one: (one.swapped_with is None, -float(self.point_errors[one.row, one.point])))
        rows = [
            (
                self._name(row),
                names[point],
                "misplaced" if other is None else f"swapped with {names[other]}",
                f"{pixels[row, point]:.1f}",
            )
            for row, point, other in suspects[:SUSPECTS_SHOWN]
        ]
        plots = error_plots(
            errors.nan_to_num(torch.inf, torch.inf).numpy(),
            self.tolerance,
            pixels.nanmean(0).nan_to_num(0).numpy(),
            names,
        )
        return report_body(self.lines(), self.advice(), plots, worst, suspect_table(rows, len(suspects)))

    def write_html(self, path: str | PathLike[str]) -> None:
        """Write one page that needs no other file: error curve, error by point, worst cases and suspect labels."""
        from ftalign.evaluation.report_page import report_page

        write_whole(Path(path), report_page(self._repr_html_()).encode(errors="replace"))

    def _caption(self, row: int) -> str:
        return f"{self._name(row)}: {'not found' if self.errors[row].isnan() else f'{self.errors[row]:.2f}%'}"

    def _name(self, row: int) -> str:
        name, identity = Path(self.data.name(row)).name, self.data.ids[row]
        return name if identity in (None, name) else f"{name} (ID {identity})"


def join_reports(data: Dataset, reports: Sequence[Report], masks: Sequence[Tensor]) -> Report:
    """One report, from those on the parts of `data` that (N,) `masks` choose."""
    rows, order = torch.cat([mask.nonzero()[:, 0] for mask in masks]).sort()
    detected = [report.detected_errors for report in reports if report.detected_errors is not None]
    return Report(
        data[rows].with_points(data.points[rows], reports[0].data.layout),
        torch.cat([report.points for report in reports])[order],
        torch.cat(detected)[order] if detected else None,
        fmean(report.tolerance for report in reports),
        fmean(report.point_tolerance for report in reports),
    )
