"""Reading FDDB, and its recall figure."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.kernels.suppression import box_overlap
from ftalign.shapes import similarity

MIN_WIDTH = 40
MATCH = 0.35
FALSE_PER_PHOTO = 0.1


class Photo(NamedTuple):
    """`ellipses` is (n, 5): major radius, minor radius, the major axis's angle in radians, x and y."""

    path: Path
    ellipses: Tensor

    def bounding_boxes(self) -> Tensor:
        major, minor, angle = self.ellipses[:, :3].unbind(1)
        half = torch.stack(
            [
                torch.hypot(major * angle.cos(), minor * angle.sin()),
                torch.hypot(major * angle.sin(), minor * angle.cos()),
            ],
            1,
        )
        return torch.cat([self.ellipses[:, 3:] - half, self.ellipses[:, 3:] + half], 1)

    def head_poses(self) -> Tensor:
        """(n, 2, 3): each ellipse's centre, the geometric mean of its diameters, and its roll."""
        major, minor, angle = self.ellipses[:, :3].unbind(1)
        return similarity.from_pose(self.ellipses[:, 3:], 2 * (major * minor).sqrt(), 90 - angle.rad2deg() % 180)


def read_fddb(folder: Path) -> list[Photo]:
    photos = []
    for listing in sorted(folder.glob("*ellipseList.txt")):
        lines = iter(listing.read_text(encoding="utf-8").splitlines())
        for name in lines:
            rows = [[float(value) for value in next(lines).split()[:5]] for _ in range(int(next(lines)))]
            photos.append(Photo(folder / f"{name}.jpg", torch.tensor(rows).view(-1, 5)))
    return photos


def recall(photos: Sequence[Photo], boxes: Tensor, scores: Tensor, image_index: Tensor) -> float:
    """The share of faces at least 40 px wide that are found at 0.1 false detections a photo."""
    free = [photo.bounding_boxes() for photo in photos]
    wide = [2 * photo.ellipses[:, 1] >= MIN_WIDTH for photo in photos]
    found = false = 0
    for row in scores.argsort(descending=True, stable=True).tolist():
        image = int(image_index[row])
        overlap = box_overlap(free[image], boxes[row])
        if len(overlap) and overlap.max() >= MATCH:
            found += int(wide[image][overlap.argmax()])
            free[image][overlap.argmax()] = 0  # An ellipse matches once.
        elif (false := false + 1) > FALSE_PER_PHOTO * len(photos):
            break
    return found / int(torch.cat(wide).sum())
