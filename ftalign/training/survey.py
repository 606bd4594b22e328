"""A data set as training sees it."""

from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.data.dataset import Dataset
from ftalign.evaluation.label_checks import refuse_flipped
from ftalign.models.detector.whole_picture import WholePicture
from ftalign.models.model import Detector
from ftalign.shapes import similarity
from ftalign.training.colour import learned_grey_weights
from ftalign.training.config import FACE_DETECTORS, TrainingConfig
from ftalign.training.detector.choice import SHIPPED_IS_ENOUGH, Framing, frame_with, whole_picture
from ftalign.training.head_pose import facing_forward
from ftalign.training.samples import starting_shape
from ftalign.training.specimens import as_rigid, mirror_images, with_optional_points, with_twins_grouped


class Survey(NamedTuple):
    """The `data`, of which the (N,) `mirrored` objects are turned round in `facing_one_way`, and its (K, 2) `mean`.

    `faces` is the face detector if it is in the running, and `are_faces` says whether it has won.
    """

    data: Dataset
    mirrored: Tensor
    facing_one_way: Dataset
    mean: Tensor
    faces: Framing | None
    are_faces: bool

    def for_detectors(self) -> Dataset:
        return as_rigid(self.data, self.mirrored, self.mean) if self.mirrored.any() else self.data

    def remarks(self) -> list[str]:
        layout, weights = self.data.layout, self.data.grey_weights
        optional = ", ".join(layout.names[point] for point in layout.optional)
        remarks = {
            f"{int(self.mirrored.sum())} objects face the other way, so both ways are fitted": self.mirrored.any(),
            f"Colour marks the points, so grey is made with the weights {weights} of red, green and blue": weights,
            f"Often unlabelled, and so learned as sometimes absent: {optional}": optional,
        }
        return [remark for remark, holds in remarks.items() if holds]


def survey(data: Dataset, config: TrainingConfig, face_detector: Detector | None, device: torch.device) -> Survey:
    """Boxes are like the data's own if it has any, or else the face detector's if that is used, or else tight."""
    data, mirrored = data.in_memory(), mirror_images(data)
    forward = facing_forward(data.mirrored(mirrored))
    mean, faces = starting_shape(forward).to(device), None
    if face_detector is not None and config.detector in ("auto", *FACE_DETECTORS):
        faces = frame_with(face_detector.to(device), forward, None if data.boxes is None else mean)
        if config.detector in FACE_DETECTORS and not faces.found:
            raise ValueError("the face detector finds none of these objects; train with another detector")
    are_faces = faces is not None and (config.detector in FACE_DETECTORS or faces.found >= SHIPPED_IS_ENOUGH)
    if faces is not None and are_faces:
        mean = faces.mean
    else:
        data = with_optional_points(data)
        mean = starting_shape(facing_forward(data.mirrored(mirrored))).to(device)
        faces = faces and faces.suiting(mean)
        if config.colour and (weights := learned_grey_weights(data.mirrored(mirrored))):
            data, faces = data.in_memory(weights), None
    if config.flip_check:
        refuse_flipped(data.mirrored(mirrored))
    data = with_twins_grouped(data)
    one_way = data.mirrored(mirrored)
    one_way.usual_starts = None if are_faces else usual_starts(one_way, mean.cpu(), config)
    return Survey(data, mirrored, one_way, mean, faces, are_faces)


def usual_starts(data: Dataset, mean: Tensor, config: TrainingConfig) -> Tensor | None:
    """(N, 2, 3): the data's own boxes, or else the whole pictures if those may serve."""
    if data.boxes is not None:
        return similarity.from_boxes(data.boxes, torch.zeros(len(data)))
    if config.detector not in ("auto", "whole"):
        return None
    return similarity.compose(
        WholePicture.transforms(torch.tensor(data.sizes).float()), whole_picture(data, mean).box_transform
    )
