"""Measuring a model on labelled data."""

from dataclasses import dataclass
from os import PathLike

import torch
from torch import Tensor

from ftalign.aligner import Aligner
from ftalign.dataset import Dataset
from ftalign.io.datasets import read_dataset
from ftalign.shapes import similarity


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Errors are in percent of the layout's normalising distance.

    `point_errors` (N, K) and `pixel_errors` (N, K) are from boxes. `detected_errors` (N,) is the mean error of
    the best face that the default call returns with no box: infinite if it returns none, None with no detector.
    """

    point_errors: Tensor
    pixel_errors: Tensor
    detected_errors: Tensor | None
    tolerance: float

    @property
    def errors(self) -> Tensor:
        """(N,) mean error of each shape."""
        return self.point_errors.mean(1)

    @property
    def nme(self) -> float:
        return float(self.errors.mean())

    @property
    def failures(self) -> float:
        """The percentage of fits from boxes that are outside the fit tolerance."""
        return 100 * float((self.errors > self.tolerance).float().mean())

    @property
    def found(self) -> float | None:
        """The percentage of shapes that the default call, with no box, fits within the tolerance."""
        if self.detected_errors is None:
            return None
        return 100 * float((self.detected_errors <= self.tolerance).float().mean())

    def summary(self) -> dict[str, float | None]:
        return {
            "shapes": len(self.errors),
            "nme": self.nme,
            "median_nme": float(self.errors.quantile(0.5)),
            "mean_pixels": float(self.pixel_errors.mean()),
            "tolerance": self.tolerance,
            "failures": self.failures,
            "found": self.found,
        }

    def __repr__(self) -> str:
        figures = (f"{name}={value:.4g}" for name, value in self.summary().items() if value is not None)
        return f"Report({', '.join(figures)})"


def evaluate(aligner: Aligner, data: Dataset | str | PathLike[str]) -> Report:
    """Measure a model from the data's boxes, and from its own detector.

    Data without boxes starts from the upright squares that suit the labelled points best.
    """
    data = data if isinstance(data, Dataset) else read_dataset(data)
    if len(data.layout) != len(aligner.layout):
        raise ValueError(f"the model places {len(aligner.layout)} points, but the data has {len(data.layout)}")
    data.check_complete()
    boxes = data.boxes
    if boxes is None:
        boxes = similarity.to_boxes(similarity.fit(aligner.model.landmarks.mean.cpu(), data.points))
    percent = 100 / aligner.layout.normalising_distance(data.points)[:, None]
    pixel_errors = (aligner(data.images, boxes[:, None]).points.cpu() - data.points).norm(dim=2)

    detected = None
    if aligner.model.detector is not None:
        faces = aligner(data.images).to("cpu")
        index = faces.image_index
        errors = ((faces.points - data.points[index]).norm(dim=2) * percent[index]).mean(1)
        detected = errors.new_full((len(data),), torch.inf).scatter_reduce_(0, index, errors, "amin")
    return Report(pixel_errors * percent, pixel_errors, detected, 100 * aligner.model.assessor.fit_tolerance)
