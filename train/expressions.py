"""Shut eyes and wide mouths, made by warping ordinary faces, since the photos hold very few."""

import cv2
import numpy as np
import torch
from matplotlib.tri import Triangulation
from torch import Tensor

from ftalign import Dataset

UPPER_LIDS, LOWER_LIDS = [37, 38, 43, 44], [41, 40, 47, 46]
# What a dropping jaw takes with it, and how far.
JAW = {8: 1.0, 7: 1.0, 9: 1.0, 6: 0.85, 10: 0.85, 5: 0.65, 11: 0.65, 4: 0.4, 12: 0.4, 3: 0.2, 13: 0.2}
LOWER_LIP = {57: 1.0, 66: 1.0, 56: 0.95, 58: 0.95, 65: 0.95, 67: 0.95, 55: 0.75, 59: 0.75}
MOUTH_CORNERS = [48, 54, 60, 64]


def eye_opening(points: Tensor) -> Tensor:
    """(N, 2): the mean distance between each eye's lids, over that between its corners."""
    lids = (points[:, UPPER_LIDS] - points[:, LOWER_LIDS]).norm(dim=2).unflatten(1, (2, 2)).mean(2)
    return lids / (points[:, [36, 42]] - points[:, [39, 45]]).norm(dim=2)


def mouth_gap(points: Tensor) -> Tensor:
    """(N,) between the inner lips, over the outer eye distance."""
    return (points[:, 62] - points[:, 66]).norm(dim=1) / (points[:, 36] - points[:, 45]).norm(dim=1)


def with_shut_eyes(faces: Dataset, count: int, random: np.random.Generator) -> Dataset:
    """Copies of some faces, whose upper lids are drawn down."""
    faces = faces[random.permutation(len(faces))[:count]]
    points = faces.points.clone()
    upper, lower = points[:, UPPER_LIDS], points[:, LOWER_LIDS]
    meeting, left_open = (
        torch.from_numpy(random.uniform(*ends, (len(faces), 1, 1))).float() for ends in ((0.7, 1.1), (0.05, 0.25))
    )
    points[:, LOWER_LIDS] = upper.lerp(lower, meeting)
    points[:, UPPER_LIDS] = upper.lerp(lower, meeting - left_open)
    return _warped(faces, points)


def with_wider_mouths(faces: Dataset, count: int, random: np.random.Generator) -> Dataset:
    """Copies of the faces with the most open mouths, whose jaws are dropped further."""
    faces = faces[mouth_gap(faces.points).topk(count).indices]
    points, drop = faces.points.clone(), torch.from_numpy(random.uniform(0.1, 0.28, (len(faces), 1))).float()
    eyes = points[:, 45] - points[:, 36]
    down = torch.stack([-eyes[:, 1], eyes[:, 0]], 1) * drop
    for point, share in (JAW | LOWER_LIP | dict.fromkeys(MOUTH_CORNERS, 0.4)).items():
        points[:, point] += share * down
    return _warped(faces, points)


def _warped(faces: Dataset, points: Tensor) -> Dataset:
    pictures = [
        _warp(faces.read_picture(row).numpy(), faces.points[row].numpy(), points[row].numpy())
        for row in range(len(faces))
    ]
    return Dataset(pictures, points, None, faces.layout, faces.groups)


def _warp(picture: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Piecewise affine, on the triangles of the (K, 2) points `before` and of a frame round them."""
    frame = (before[[*range(0, 17, 2), 19, 24]] - before.mean(0)) * 2 + before.mean(0)
    before, after = np.concatenate([before, frame]), np.concatenate([after, frame])
    warped = picture.copy()
    for corners in Triangulation(*before.T).triangles:
        source, target = (points[corners].astype(np.float32) for points in (before, after))
        if np.array_equal(source, target):
            continue
        inside = cv2.fillConvexPoly(np.zeros_like(picture), np.rint(target * 16).astype(np.int32), (1,), shift=4) > 0
        flags, back = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.getAffineTransform(target, source)
        warped[inside] = cv2.warpAffine(picture, back, picture.shape[::-1], None, flags, cv2.BORDER_REPLICATE)[inside]
    return warped
