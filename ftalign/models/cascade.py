"""A nested cascade of boosted Haar features: each stage adds to the score of the stages before it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.kernels.chunks import map_chunks, rows_per_chunk
from ftalign.kernels.haar import corner_offsets, haar_features, look_up, quantise
from ftalign.kernels.integral import integral_image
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
        offsets = corner_offsets(self.corners, integral)

        def votes(chunk: Tensor) -> Tensor:
            values = haar_features(integral.view(-1), chunk, offsets, self.weights)
            return look_up(self.tables, quantise(values, self.low, self.scale, self.tables.shape[1]))

        return map_chunks(votes, rows_per_chunk(integral.device, len(self.tables) * 2), origins)


def channel_integral(channels: Tensor) -> Tensor:
    """16 bits hold any feature of a window of up to 11 x 11 cells, and halve the memory to read."""
    return integral_image(channels, torch.int16)


@dataclass(eq=False, repr=False)
class Cascade(BufferModule):
    stages: list[HaarClassifier]

    def forward(self, sheet: Sheet) -> tuple[Tensor, Tensor]:
        """The (N,) places among the sheet's origins of the windows that pass, and their (N,) scores."""
        integral = channel_integral(sheet.channels)
        origins = sheet.origins(integral.shape[2])
        chosen = torch.arange(origins.shape[0], device=origins.device)
        scores = torch.zeros(origins.shape[0], dtype=torch.float32, device=origins.device)
        for stage in self.stages:
            scores = scores + stage(integral, origins)
            passed = (scores >= stage.threshold).nonzero()[:, 0]
            chosen, origins, scores = (values.index_select(0, passed) for values in (chosen, origins, scores))
        return chosen, scores
