"""What a measurement found."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from ftalign.data.dataset import Dataset
from ftalign.display.markup import thumbnail
from ftalign.evaluation.label_checks import Suspect, suspect_labels
from ftalign.evaluation.metrics import failure_rate
from ftalign.io.atomic import write_whole

WORST_SHOWN, SUSPECTS_SHOWN = 6, 300


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """A model's (N, K, 2) `points` for the `data`. Errors and tolerances are in percent of the normalising distance.

    `detected_errors` (N,) is the mean error of the default call with no box: infinite where it misses the object,
    and None for a model with no detector. Missing labels have NaN errors, and count in no figure.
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
        return float(self.errors.mean())

    @property
    def failures(self) -> float:
        """The percentage of fits that are outside the fit tolerance."""
        return failure_rate(self.errors, self.tolerance)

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
            "median_nme": float(self.errors.quantile(0.5)),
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
        return figures

    def lines(self) -> dict[str, str]:
        """The main figures in words."""
        figures = self.summary()

        def length(percent: float, name: str) -> str:
            real = f", {figures[f'{name}_units']:.3g} in the scale's units" if f"{name}_units" in figures else ""
            return f"{figures[f'{name}_pixels']:.2f} px{real} ({percent:.3g}% of {self.data.layout.normaliser_name()})"

        lines = {
            "objects": str(len(self.data)),
            "mean error": length(self.nme, "mean"),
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
            thumbnail(
                data.images[n], f"{self._name(n)}: {errors[n]:.2f}%", data.points[n].numpy(), self.points[n].numpy()
            )
            for n in errors.argsort(descending=True)[:WORST_SHOWN].tolist()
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
        plots = error_plots(errors.numpy(), self.tolerance, pixels.nanmean(0).nan_to_num(0).numpy(), names)
        return report_body(self.lines(), plots, worst, suspect_table(rows, len(suspects)))

    def write_html(self, path: str | PathLike[str]) -> None:
        """Write one page that needs no other file: error curve, error by point, worst cases and suspect labels."""
        from ftalign.evaluation.report_page import report_page

        write_whole(Path(path), report_page(self._repr_html_()).encode(errors="replace"))

    def _name(self, row: int) -> str:
        name, identity = Path(self.data.name(row)).name, self.data.ids[row]
        return name if identity in (None, name) else f"{name} (ID {identity})"


def join_reports(data: Dataset, reports: Sequence[Report], order: Tensor) -> Report:
    """One report on `data`, whose objects are those of `reports` laid end to end and taken in this (N,) order."""
    detected = [report.detected_errors for report in reports if report.detected_errors is not None]
    return Report(
        data,
        torch.cat([report.points for report in reports])[order],
        torch.cat(detected)[order] if detected else None,
        fmean(report.tolerance for report in reports),
        fmean(report.point_tolerance for report in reports),
    )
