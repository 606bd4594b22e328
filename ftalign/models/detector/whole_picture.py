"""No search, for pictures of one object each."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.kernels.pyramid import Pyramid
from ftalign.models.detector.detections import Detections
from ftalign.models.module import BufferModule
from ftalign.shapes import similarity


@dataclass(eq=False, repr=False)
class WholePicture(BufferModule):
    """Finds exactly one object in each picture. `box_transform` (2, 3) is its usual box in the picture's frame."""

    box_transform: Tensor

    @staticmethod
    def transforms(sizes: Tensor) -> Tensor:
        """(B, 2, 3): the squares with the centres and areas of pictures of these (B, 2) widths and heights."""
        return similarity.from_pose((sizes - 1) / 2, sizes.prod(1).sqrt(), torch.zeros_like(sizes[:, 0]))

    def forward(self, pyramid: Pyramid, *options: object) -> Detections:
        """The detector's options do not apply."""
        transforms = similarity.compose(self.transforms(pyramid.sizes.float()), self.box_transform)
        return Detections(
            torch.arange(len(transforms), device=transforms.device), transforms, torch.ones_like(transforms[:, 0, 0])
        )
