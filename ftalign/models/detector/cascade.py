"""A nested cascade of boosted Haar features: each stage adds to the score of the stages before it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftalign.models.detector.scanner import AtlasBatch
from ftalign.models.haar import HaarClassifier, channel_integral
from ftalign.models.module import BufferModule


@dataclass(eq=False, repr=False)
class Cascade(BufferModule):
    stages: list[HaarClassifier]

    def forward(self, atlases: AtlasBatch) -> tuple[Tensor, Tensor]:
        """The (N,) places among the atlases' origins of the windows that pass, and their (N,) scores."""
        integral = channel_integral(atlases.channels)
        origins = atlases.origins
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
