"""Measuring a model on labelled data."""

from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.data.dataset import Dataset
from ftalign.data.labels.finding import held_out_split
from ftalign.data.reading import read_dataset
from ftalign.evaluation.label_checks import refuse_flipped
from ftalign.evaluation.report import Report
from ftalign.faces import Faces
from ftalign.models.model import Model
from ftalign.shapes import similarity

# A result whose points lie further than this many box widths from an object's is of something else.
ELSEWHERE = 0.5


class AlignerLike(Protocol):
    """An `Aligner`, which lies a layer above, since it carries a report."""

    model: Model

    def __call__(self, images: Any, boxes: Any = None) -> Faces: ...


def evaluate(aligner: AlignerLike, data: Dataset | str | PathLike[str]) -> Report:
    """Measure what the call gives, from the data's boxes or, if it has none, from those that the model finds.

    Only for a model without a detector does an object with no box start from the square that suits its labels best.

    >>> data = ftalign.Dataset([portrait], aligner(portrait).points)
    >>> ftalign.evaluate(aligner, data).found
    100.0
    """
    data = _in_the_models_layout(
        aligner, data if isinstance(data, Dataset) else read_dataset(data, split=held_out_split(Path(data)))
    )
    data.check_usable(every_point=False)
    model, detected_errors = aligner.model, None
    transforms = similarity.fit_or_reflect(model.landmarks.mean.cpu(), data.completed)
    if model.detector is not None:
        points, _ = nearest_results(aligner, data)
        near = (points - data.points).norm(dim=2).nanmean(1) < ELSEWHERE * similarity.scale_of(transforms)
        detected_errors = torch.where(near, data.errors(points).nanmean(1), torch.inf)
        # Where there is one object, the one result is of it, however wrong.
        points = points if model.max_objects == 1 else points.masked_fill(~near[:, None, None], torch.nan)
    if model.detector is None or data.boxes is not None:
        boxes = similarity.to_boxes(transforms) if data.boxes is None else data.boxes
        points = aligner(data.images, boxes[:, None]).points.cpu()
    tolerances = 100 * model.quality.fit_tolerance, 100 * model.quality.point_tolerance
    report = Report(data, points, detected_errors, *tolerances)
    if report.failures > 50:
        refuse_flipped(data.mirrored(similarity.is_reflection(transforms)))
    return report


def nearest_results(aligner: AlignerLike, data: Dataset) -> tuple[Tensor, int]:
    """(N, K, 2): for each object, the default call's nearest result in its picture, or NaN. Also how many it gave."""
    pictures = data.picture_index()
    faces = aligner(list(dict(zip(pictures.tolist(), data.images, strict=True)).values())).to("cpu")
    counts = faces.image_index.bincount(minlength=faces.num_images)
    places, firsts = torch.arange(max(int(counts.max()), 1)), counts.cumsum(0) - counts
    rows = torch.where(places < counts[pictures, None], firsts[pictures, None] + places, len(faces))
    points = F.pad(faces.points, (0, 0, 0, 0, 0, 1), value=torch.nan)
    distances = torch.stack([(points[row] - data.points).norm(dim=2).nanmean(1) for row in rows.T], 1)
    return points[rows.gather(1, distances.nan_to_num(torch.inf).argmin(1, keepdim=True))[:, 0]], len(faces)


def _in_the_models_layout(aligner: AlignerLike, data: Dataset) -> Dataset:
    """Points are matched by name where the data has all of the model's names, and else by their order."""
    layout = aligner.model.layout
    # Some files count their points from 0 and others from 1, so a few numbers name nothing for sure.
    numbered = all(name.isdecimal() for name in layout.names)
    if set(layout.names) <= set(data.layout.names) and not (numbered and len(layout) < len(data.layout)):
        data = data.select_points([data.layout.names.index(name) for name in layout.names])
    if len(data.layout) != len(layout):
        raise ValueError(f"the model places {len(layout)} points, but the data has {len(data.layout)}; see --points")
    return data.with_points(data.points, layout)
