"""Boosted Haar classifiers, for the detector's cascade and the hierarchy alike."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.backend.chunks import map_chunks, rows_per_chunk
from ftalign.backend.compiling import compilable, is_compiling
from ftalign.kernels.haar import corner_offsets, haar_features, strong_classifier
from ftalign.kernels.integral import integral_image
from ftalign.kernels.primitives import materialise
from ftalign.models.module import BufferModule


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
        """(N,) summed votes for the windows at the flat positions `origins` of a (C, H, W) integral."""
        return _votes(integral, origins, self.corners, self.weights, self.low, self.scale, self.tables)


@compilable((1, 2), (0,), (1,), (1,), (0,), (0,), (0,))
def _votes(
    integral: Tensor, origins: Tensor, corners: Tensor, weights: Tensor, low: Tensor, scale: Tensor, tables: Tensor
) -> Tensor:
    offsets, weights = materialise(corner_offsets(corners, integral)), materialise(weights.to(integral.dtype))

    def votes(chunk: Tensor) -> Tensor:
        values = haar_features(integral.view(-1), chunk, offsets, weights)
        return strong_classifier(tables, values, low, scale)

    return map_chunks(votes, rows_per_chunk(integral.device, tables.shape[0] * 2), origins)


def channel_integral(channels: Tensor) -> Tensor:
    """16 bits hold any feature of a window of up to 11 x 11 cells, and halve the memory to read.

    The compiler has no vector code for them.
    """
    return integral_image(channels, torch.int32 if is_compiling() else torch.int16)
