"""What a crop shows: the templates, and the transforms that put faces on them."""

from dataclasses import dataclass
from math import inf
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ftalign.backend.transfer import upload
from ftalign.faces import Faces
from ftalign.shapes import similarity
from ftalign.shapes.layout import Layout

# Where ArcFace-style recognisers expect the eyes, the tip of the nose and the corners of the mouth.
TEMPLATE = ((38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041))
# Older ones take the middle 96 columns of that square.
TEMPLATE_SIZE, TEMPLATE_COLUMNS = 112, 96
# The share of a crop that another layout's mean shape spans.
SHAPE_SPAN = 0.8
# FFHQ's square is the wider of these multiples of eye to eye and of eyes to mouth. It is centred this far down.
FFHQ_EYES, FFHQ_MOUTH, FFHQ_CENTRE = 4.0, 3.6, 0.1
MAX_SIZE = 4096


@dataclass(frozen=True)
class Framing:
    """`template` is None, "ffhq" or (P, 2) points in the crop."""

    width: int
    height: int
    margin: float
    template: Tensor | str | None

    @classmethod
    def of(cls, size: Any, margin: float, template: Any) -> Self:
        """From the arguments of `crop`, checked."""
        sides = tuple(size) if np.ndim(size) == 1 else (size, size)
        if len(sides) != 2 or not all(isinstance(side, Integral) and 1 <= int(side) <= MAX_SIZE for side in sides):
            raise ValueError(
                f"size must be whole pixels from 1 to {MAX_SIZE}, or such a width and height, got {size!r}"
            )
        if not -0.5 < margin < inf:
            raise ValueError(f"margin must be a share of the crop above -0.5, got {margin}")
        if template is not None and not (isinstance(template, str) and template == "ffhq"):
            template = _template_points(template, min(sides))
        return cls(int(sides[0]), int(sides[1]), margin, template)

    def check_layout(self, layout: Layout) -> None:
        if isinstance(self.template, str) and not layout.five_points:
            raise ValueError("the ffhq template needs eyes and a mouth, but this layout has no five_points")
        counts = sorted({len(layout), len(layout.five_points)} - {0})
        if isinstance(self.template, Tensor) and len(self.template) not in counts:
            wanted = " or ".join(map(str, counts))
            raise ValueError(f"a template for this layout must have {wanted} points, got {len(self.template)}")

    def transforms(self, faces: Faces) -> Tensor:
        """(N, 2, 3) from a crop's pixels to its picture's."""
        self.check_layout(faces.layout)
        middle = np.array([self.width, self.height]) / 2 - isinstance(self.template, str) / 2
        about_middle = similarity.scaled(self._about(middle, faces), 1 + 2 * self.margin)
        across, down, centre = about_middle.unbind(2)
        return torch.stack([across, down, centre - across * middle[0] - down * middle[1]], 2)

    def _about(self, middle: np.ndarray, faces: Faces) -> Tensor:
        """(N, 2, 3) from offsets from the crop's `middle`, in its pixels."""
        points, layout, shorter = faces.points.detach().float(), faces.layout, min(self.width, self.height)
        if not points.shape[1] or (faces.mean_shape is None and self.template is None):
            if self.template is not None:
                raise ValueError("a template needs points, and `detect` gives none; pass the aligner's own result")
            return similarity.scaled(similarity.from_boxes(faces.boxes, faces.angles), 1 / SHAPE_SPAN / shorter)
        if isinstance(self.template, str):
            return similarity.scaled(_ffhq_squares(layout.five_point_means(points)), 1 / shorter)
        if self.template is not None:
            template = self.template - torch.from_numpy(middle).float()
        elif layout.five_points:
            scale = min(self.width / TEMPLATE_COLUMNS, self.height / TEMPLATE_SIZE)
            template = (torch.tensor(TEMPLATE, dtype=torch.float32, device="cpu") - TEMPLATE_SIZE / 2) * scale
        else:
            assert faces.mean_shape is not None
            corner, opposite = similarity.bounding_boxes(mean := faces.mean_shape.cpu()).view(2, 2)
            span = (opposite - corner).div(corner.new_tensor([self.width, self.height])).max()
            template = (mean - (corner + opposite) / 2) * SHAPE_SPAN / span
        template = upload(template, points.device)
        # Fitted in this direction, as the recognisers' training crops were.
        if layout.five_points and len(template) == len(layout.five_points):
            return similarity.invert(similarity.fit(layout.five_point_means(points), template))
        # Specimens that are mirror images are turned over, so that all face one way.
        mirrored = similarity.is_reflection(similarity.fit_or_reflect(template, points))
        own = torch.where(mirrored[:, None, None], torch.stack([-template[:, 0], template[:, 1]], 1), template)
        return similarity.reflected(similarity.invert(similarity.fit(points, own)), mirrored)


def _template_points(template: Any, shorter_side: int) -> Tensor:
    wrong = f"template must be None, 'ffhq' or (5, 2) points in the crop, got {template!r}"
    try:
        points = torch.as_tensor(template if isinstance(template, Tensor) else np.array(template, np.float32))
    except (TypeError, ValueError) as error:
        raise ValueError(wrong) from error
    points = points.detach().float().cpu()
    if points.ndim != 2 or points.shape[1] != 2 or not points.isfinite().all() or (points == points[:1]).all():
        raise ValueError(wrong)
    if points.abs().max() <= 1 < shorter_side - 1:
        raise ValueError("template looks like fractions from 0 to 1; multiply it by the crop's width and height")
    return points


def _ffhq_squares(five_points: Tensor) -> Tensor:
    """(N, 2, 3) from the unit square to the one that Karras, Laine and Aila cut for their data set."""
    first_eye, second_eye, _, *corners = five_points.unbind(1)
    eyes = (first_eye + second_eye) / 2
    across, down = second_eye - first_eye, (corners[0] + corners[1]) / 2 - eyes
    side = torch.maximum(FFHQ_EYES * across.norm(dim=1), FFHQ_MOUTH * down.norm(dim=1))
    # The line of the eyes and the normal of the face's axis agree on the roll, each by its length.
    roll = torch.atan2(down[:, 0] - across[:, 1], across[:, 0] + down[:, 1]).rad2deg()
    return similarity.from_pose(eyes + FFHQ_CENTRE * down, side, roll)
