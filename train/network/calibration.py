"""Turning the two networks' logits into the probability of a face."""

from collections.abc import Sequence
from itertools import batched

import torch
from torch import Tensor

from ftalign.kernels.pyramid import build_pyramid
from ftalign.kernels.suppression import batched_nms, box_overlap
from ftalign.models.detector.detections import FACE_OVERLAP, SIZE_TOLERANCE
from ftalign.models.detector.network import NetworkDetector
from ftalign.shapes import similarity
from ftalign.solvers.logistic import fit_logistic
from train.network.photos import Photo

# A square has found a face above the first overlap, and missed it below the second.
ON_A_FACE, OFF_A_FACE = 0.35, 0.15


def fit_calibration(detector: NetworkDetector, photos: Sequence[Photo]) -> Tensor:
    """Platt scaling, on what survives duplicate suppression in photos that were kept back."""
    device, columns = detector.calibration.device, []
    # Nearly all of the photos show faces, which is not so of the pictures that people search.
    empty = [photo for photo in photos if not len(photo.transforms)]
    turned = [photo._replace(picture=photo.picture.rot90(turns)) for photo in empty for turns in (1, 2, 3)]
    mirrored = [photo._replace(picture=photo.picture.flip(1)) for photo in (*empty, *turned)]
    for some in batched([*photos, *turned, *mirrored], 32, strict=False):
        pyramid = build_pyramid([photo.picture for photo in some], device)
        proposals, refined = detector.search(pyramid, detector.min_size, (0,))
        if not len(proposals.scores):
            continue
        index, squares, logits = (column.cpu() for column in refined)
        boxes, scores = similarity.to_boxes(squares), torch.stack([logits, proposals.scores.cpu()], 1)
        kept = batched_nms(boxes, logits, index, FACE_OVERLAP, of_smaller=True)
        kept = kept[similarity.scale_of(squares[kept]) >= SIZE_TOLERANCE * detector.min_size]
        for number, photo in enumerate(some):
            rows = kept[index[kept] == number]
            overlaps = box_overlap(similarity.to_boxes(photo.transforms)[:, None], boxes[rows])
            faces = (overlaps > ON_A_FACE).any(0)
            certain = faces | ((overlaps < OFF_A_FACE).all(0) & photo.complete)
            columns.append((scores[rows][certain], faces[certain]))
    scores, faces = map(torch.cat, zip(*columns, strict=True))
    return fit_logistic(scores, faces, 1.0).to(device)
