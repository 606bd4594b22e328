"""The figures for turned heads, lids and lips. docs/benchmarks.md defines them."""

from itertools import pairwise

import torch
from torch import Tensor

from ftalign import Aligner, Dataset, Faces
from ftalign.evaluation.evaluate import nearest_results
from ftalign.shapes import similarity
from train import accuracy
from train.expressions import eye_opening, mouth_gap
from train.faces import INNER, Aflw

TURNS = (0, 30, 60, torch.inf)
EYES_AND_BROWS = [*range(17, 27), *range(36, 48)]


def from_boxes(aligner: Aligner, data: Dataset) -> Faces:
    return aligner(data.images, data.start_boxes()[:, None]).to("cpu")


def inner_errors(points: Tensor, projected: Tensor) -> Tensor:
    """(N,) in percent of the root of the area of the box round the (N, 68, 2) `projected` points."""
    corner, opposite = similarity.bounding_boxes(projected).chunk(2, 1)
    return 100 * (points - projected)[:, INNER].norm(dim=2).mean(1) / (opposite - corner).prod(1).sqrt()


def by_turn(values: Tensor, data: Dataset) -> list[float]:
    """The means of (N,) values for yaws under 30, from 30 to 60, and over 60 degrees."""
    assert data.head_poses is not None
    yaws = data.head_poses[:, 1].abs()
    return [float(values[(yaws >= low) & (yaws < high)].float().mean()) for low, high in pairwise(TURNS)]


def found_by_turn(aligner: Aligner, heads: Aflw) -> list[float]:
    points, _ = nearest_results(aligner, heads.labelled.with_points(heads.projected, heads.labelled.layout))
    return by_turn(100.0 * (inner_errors(points, heads.projected) <= 6), heads.labelled)


def pose_error(faces: Faces, data: Dataset) -> float:
    assert faces.head_pose is not None and data.head_poses is not None
    return float((faces.head_pose - data.head_poses)[data.head_poses.abs().amax(1) <= 99].abs().mean())


def lids_and_lips(points: Tensor, labels: Tensor) -> tuple[float, float, float]:
    """The percentages of shut and of open eyes that are seen as shut, and wide mouths' median share of their gap."""
    seen_shut, opening = 100.0 * (eye_opening(points) < 0.15), eye_opening(labels)
    gaps = (mouth_gap(points) / mouth_gap(labels))[mouth_gap(labels) > 0.3]
    return float(seen_shut[opening < 0.1].mean()), float(seen_shut[opening > 0.25].mean()), float(gaps.quantile(0.5))


def eyes_under_a_mask(aligner: Aligner, data: Dataset) -> tuple[float, float]:
    """The mean error of the eyes and brows, clean and with the mask."""
    clean, masked = (
        float(accuracy.errors(accuracy.placer(aligner), data, change)[:, EYES_AND_BROWS].mean())
        for change in (accuracy.unchanged, accuracy.masked)
    )
    return clean, masked
