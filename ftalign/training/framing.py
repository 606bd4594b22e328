"""Deciding what a model's boxes mean, and whether a detector can supply them."""

from dataclasses import replace

import torch
from torch import Tensor

from ftalign.dataset import Dataset
from ftalign.models.detector import Detector
from ftalign.shapes import similarity
from ftalign.training.samples import picture_shards, starting_shape

# The share of objects that a detector must find to be carried by default.
ENOUGH_FOUND = 0.8
OBJECTS_TRIED = 200
MIN_SIZE = 24


def choose_framing(
    data: Dataset, detector: Detector | None, choice: str, device: torch.device
) -> tuple[Tensor, Detector | None]:
    """The (K, 2) starting shape in a box's frame, and the detector to carry, set to give such boxes.

    Boxes are like the data's own if it has any, or else the detector's, or else tight round the points.
    """
    own = starting_shape(data).to(device)
    if detector is None or choice == "none":
        return own, None
    tried = data[:: 1 + len(data) // OBJECTS_TRIED]
    detector = replace(detector, box_frame=torch.eye(2, 3)).to(device)
    rows, frames = match_detections(tried, detector, device)
    if len(rows) < ENOUGH_FOUND * len(tried) and choice == "auto":
        return own, None
    if not len(rows):
        raise ValueError("the face detector finds none of these objects; train with detector = 'none'")
    detected = starting_shape(tried[rows], frames).to(device)
    if data.boxes is None:
        return detected, detector
    return own, replace(detector, box_frame=similarity.fit(own, detected))


def match_detections(data: Dataset, detector: Detector, device: torch.device) -> tuple[Tensor, Tensor]:
    """The (n,) objects whose points are centred in a detected box, and the (n, 2, 3) frames of those boxes."""
    rows, frames = [], []
    for pyramid, shard in picture_shards(data, device):
        found = detector(pyramid, MIN_SIZE, 0.5)
        image_index, poses = found.image_index.cpu() + shard.start, found.poses.cpu()
        shapes = similarity.apply(similarity.invert(poses), data.points[image_index])
        fits = (shapes.mean(1).abs().amax(1) < 0.5) & (shapes.abs().amax((1, 2)) < 1.5)
        rows.append(image_index[fits])
        frames.append(poses[fits])
    # Detections are sorted by score within a picture, so each object's first is its best.
    objects, counts = torch.cat(rows).unique_consecutive(return_counts=True)
    return objects, torch.cat(frames)[counts.cumsum(0) - counts]
