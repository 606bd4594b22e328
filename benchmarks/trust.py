"""How well `quality` and `confidence` tell good fits from bad, and the model card's breakdown of the error."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from ftalign import Aligner, Dataset
from ftalign.evaluation.metrics import calibration_error
from ftalign.io.images import read_grey
from train.data import pictures_without_faces

FIT_TOLERANCE, POINT_TOLERANCE = 8, 10


def trust_figures(aligner: Aligner, data: Dataset) -> dict[str, float]:
    faces = aligner(data.images, data.start_boxes()[:, None]).to("cpu")
    lengths = data.layout.tolerance_length(data.points, aligner.model.landmarks.mean.cpu())
    errors = 100 * (faces.points - data.points).norm(dim=2) / lengths[:, None]
    points = faces.confidence.flatten(), errors.flatten() <= POINT_TOLERANCE
    fits = faces.quality, errors.mean(1) <= FIT_TOLERANCE
    return {
        "`confidence`, area under the ROC curve": roc_auc_score(*points[::-1]),
        "`confidence`, calibration error": calibration_error(*points),
        "`quality`, area under the ROC curve": roc_auc_score(*fits[::-1]),
        "`quality`, calibration error": calibration_error(*fits),
    }


def rejected_background(aligner: Aligner, data: Path) -> float:
    """The percentage of random boxes, five on each test picture without faces, whose quality is under 0.1."""
    random, pictures = np.random.default_rng(0), [read_grey(path) for path in pictures_without_faces(data, test=True)]
    boxes = []
    for picture in pictures:
        sides = random.uniform(0.2, 0.8, (5, 1)) * min(picture.shape)
        corners = random.random((5, 2)) * (picture.shape[::-1] - sides)
        boxes.append(np.hstack([corners, corners + sides]))
    return 100 * float((aligner(pictures, boxes).quality < 0.1).float().mean())


def breakdown(data: Dataset, errors: Tensor) -> Iterator[tuple[str, int, float]]:
    """The name, number of faces and mean of (N,) errors in each band of head turn, brightness and side light."""
    eyes = data.points[:, 45] - data.points[:, 36]
    left, right = (((data.points[:, 30] - data.points[:, jaw]) * eyes).sum(1) for jaw in (0, 16))
    # The nose's place between the cheeks is about the sine of the turn.
    turn = ((left + right) / (left - right)).abs().clamp_max(1).asin().rad2deg()
    cheeks = []
    for row, (x1, y1, x2, y2) in enumerate(data.start_boxes().clamp_min(0).int().tolist()):
        cheeks.append([float(half.float().mean()) for half in data.read_picture(row)[y1:y2, x1:x2].tensor_split(2, 1)])
    light = torch.tensor(cheeks)
    bands = {
        "Head turn of {} to {} degrees": (turn, (0, 15, 30, 45, 91)),
        "Mean grey value of {} to {}": (light.mean(1), (0, 70, 150, 255)),
        "One side {} to {} times as bright": (light.amax(1) / light.amin(1), (1, 1.25, 1.75, 99)),
    }
    for name, (values, edges) in bands.items():
        for low, high in pairwise(edges):
            inside = (values >= low) & (values < high)
            yield name.format(low, high), int(inside.sum()), float(errors[inside].mean())
