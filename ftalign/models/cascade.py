"""A nested cascade of boosted Haar features: each stage adds to the score of the stages before it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.kernels.chunks import map_chunks, rows_per_chunk
from ftalign.kernels.fusion import any_size, fused, is_fusing
from ftalign.kernels.haar import corner_offsets, haar_features, look_up, quantise
from ftalign.kernels.integral import integral_image
from ftalign.kernels.primitives import stored
from ftalign.models.module import BufferModule
from ftalign.models.scanner import Sheet


@dataclass(eq=False, repr=False)
class HaarClassifier(BufferModule):
    """T weak learners: `corners` (P, T, 3), `weights` (P, T), `low` and `scale` (T,), `tables` (T, bins).

    Windows pass if their score so far reaches `threshold`.
    """

    corners: Tensor
    weights: Tensor
    low: Tensor
    scale: Tensor
    tables: Tensor
    threshold: float

    def forward(self, integral: Tensor, origins: Tensor) -> Tensor:
        """(N,) summed votes for the windows at the flat positions `origins` of a (..., C, H, W) integral."""
        learners = (any_size(part, 1) for part in (self.corners, self.weights))
        tables = (any_size(part, 0) for part in (self.low, self.scale, self.tables))
        return _votes(
            any_size(integral, integral.ndim - 2, integral.ndim - 1), any_size(origins, 0), *learners, *tables
        )


@fused
def _votes(
    integral: Tensor, origins: Tensor, corners: Tensor, weights: Tensor, low: Tensor, scale: Tensor, tables: Tensor
) -> Tensor:
    offsets, weights = stored(corner_offsets(corners, integral)), stored(weights.to(integral.dtype))

    def votes(chunk: Tensor) -> Tensor:
        values = haar_features(integral.view(-1), chunk, offsets, weights)
        return look_up(tables, quantise(values, low, scale, tables.shape[1]))

    return map_chunks(votes, rows_per_chunk(integral.device, tables.shape[0] * 2), origins)


def channel_integral(channels: Tensor) -> Tensor:
    """16 bits hold any feature of a window of up to 11 x 11 cells, and halve the memory to read.

    The compiler has no vector code for them.
    """
    return integral_image(channels, torch.int32 if is_fusing() else torch.int16)


@dataclass(eq=False, repr=False)
class Cascade(BufferModule):
    stages: list[HaarClassifier]

    def forward(self, sheet: Sheet) -> tuple[Tensor, Tensor]:
        """The (N,) places among the sheet's origins of the windows that pass, and their (N,) scores."""
        integral = channel_integral(sheet.channels)
        origins = sheet.origins
        chosen, scores = (
            torch.arange(len(origins), device=origins.device),
            torch.zeros_like(origins, dtype=torch.float32),
        )
        for stage in self.stages:
            scores = scores + stage(integral, origins)
            passed = (scores >= stage.threshold).nonzero()[:, 0]
            chosen, origins, scores = (values.index_select(0, passed) for values in (chosen, origins, scores))
            if not len(chosen):
                break
        return chosen, scores
