"""A cascade of their own for turned heads, and the pose of any head."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.backend.chunks import cat_rows, map_columns
from ftalign.kernels.primitives import product
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.fit import Found
from ftalign.models.hybrid import Experts, Hybrid
from ftalign.models.module import BufferModule
from ftalign.models.quality.estimate import Assessment, QualityModel, unmirrored, where_rows
from ftalign.shapes import rotation, similarity
from ftalign.shapes.layout import Layout

# A frontal fit from this estimated log error on is in doubt, and wholly so from the second.
DOUBT = (-0.2, 0.0)
# In degrees: doubtful frontal fits that are turned this far are fitted by both cascades.
SLIGHT_TURN = (12.0, 20.0)
# Across these estimated log errors a fit counts as lost: it may face the wrong way, or have started in the wrong place.
LOST = (0.3, 0.5)
# Across these degrees a fit's box goes over to its outline. That rests on four points, so it is less steady.
OUTLINED = (15.0, 40.0)
# Of two fits, each counts in proportion to this negative power of its estimated error.
TRUST = 6.0
BOX_SHARE = 0.3
POSE_NOISE = 0.07


class Turns(NamedTuple):
    """Faces for the turned cascade, (N,) whether each `looks_right`, and its (N,) `share` beside the `earlier` fits."""

    found: Found
    looks_right: Tensor
    share: Tensor
    earlier: Assessment


def ramp(values: Tensor, ends: tuple[float, float]) -> Tensor:
    """From 0 at the first end to 1 at the second."""
    return ((values - ends[0]) / (ends[1] - ends[0])).clamp_(0, 1)


@dataclass(eq=False, repr=False)
class TurnedCascade(BufferModule):
    """`model` fits heads that look to the picture's left, and the others in a mirror.

    `yaw_weights` (2K, 1) read degrees off a normalised shape. Across the `border`, in degrees, this cascade takes
    over from the frontal one.
    """

    model: Hybrid
    quality: QualityModel
    yaw_weights: Tensor
    border: tuple[float, float]

    def yaws(self, shapes: Tensor) -> Tensor:
        """(N,) of (N, K, 2) normalised shapes."""
        return product(shapes.flatten(1), self.yaw_weights)[:, 0]

    def share(self, yaws: Tensor) -> Tensor:
        """(N,) from 0 to 1, by the first layer's yaws."""
        return ramp(yaws.abs(), self.border)

    def share_in_doubt(self, yaws: Tensor, log_error: Tensor) -> Tensor:
        """(N,) up to a half, by the frontal fits. The first layer takes some turned heads for frontal ones."""
        return (ramp(yaws.abs(), SLIGHT_TURN) * ramp(log_error, DOUBT) / 2).maximum(self.share_if_lost(log_error))

    def share_if_lost(self, log_error: Tensor) -> Tensor:
        """(N,) up to a half, at any turn."""
        return ramp(log_error, LOST) / 2

    def both_ways(self, turns: Turns, layout: Layout) -> Turns:
        """The N faces from their boxes alone, as looking left, and then again as looking right."""
        found, _, share, earlier = cat_rows([turns, turns])
        looks_right = torch.cat([torch.zeros_like(turns.looks_right), torch.ones_like(turns.looks_right)])
        mean = self.model.mean.expand(share.shape[0], -1, -1)
        shapes = where_rows(looks_right, layout.mirrored(mean), mean)
        return Turns(found._replace(transforms=found.boxes, shapes=shapes), looks_right, share, earlier)

    def forward(self, pyramid: Pyramid, turns: Turns, layout: Layout) -> Assessment:
        """Blended with the earlier fits, so that no result jumps at the border."""
        (image_index, boxes, transforms, shapes), mirrored = turns.found, turns.looks_right
        assert shapes is not None
        own_frames = self.model.transforms_of(where_rows(mirrored, layout.mirrored(shapes), shapes))
        # Either the box or the first layer may be what is wrong.
        starts = similarity.compose(similarity.reflected(transforms, mirrored), own_frames)
        fit = self.model(pyramid, image_index, starts.lerp(similarity.reflected(boxes, mirrored), BOX_SHARE))
        turned = unmirrored(self.quality(self.quality.errors(fit, self.model.mean, layout)), mirrored, layout)
        odds = turns.share * (TRUST * (turns.earlier.log_error - turned.log_error)).clamp(-20, 20).exp()
        share = odds / (odds + (1 - turns.share))
        return map_columns(lambda old, new: old.lerp(new, share.view(-1, *[1] * (old.ndim - 1))), turns.earlier, turned)


@dataclass(eq=False, repr=False)
class HeadPoseModel(BufferModule):
    """One expert reads the first two rows of the head's rotation off its normalised shape."""

    expert: Experts

    def forward(self, transforms: Tensor, shapes: Tensor) -> Tensor:
        """(N, 3) degrees, for (N, K, 2) normalised shapes under (N, 2, 3) transforms."""
        rows = self.expert(shapes.flatten(1)[:, None]).unflatten(1, (2, 3))
        return rotation.to_angles((transforms[:, :, :2, None] * rows[:, None]).sum(2), POSE_NOISE)
