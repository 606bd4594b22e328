"""Settings of the hierarchical classifier network. Lengths are in box widths."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ftalign.training.config import (
    Augmentation,
    BoostingConfig,
    Count,
    Few,
    Length,
    Many,
    Settings,
    Several,
    TrainingConfig,
)


class ClassifiersConfig(Settings):
    patch: Length  # The width of a point's patch,
    window: Annotated[int, Field(ge=2, le=11)] = 8  # in this many cells
    cell: Few = 2  # of this many pixels.
    search: Annotated[int, Field(ge=3, le=15)] = 5  # Cells across a confidence map.
    learners: Many = 50
    negatives: Several = 2  # For each positive,
    ring: Annotated[float, Field(ge=2, le=16)] = 3.5  # up to this many cells from it.
    scale: NonNegativeFloat = 0.03  # Standard deviations of the log size
    roll: NonNegativeFloat = 2.0  # and of the roll in degrees that the classifiers must bear.
    temperature: NonNegativeFloat = 0.6  # 0 takes each map's peak alone, as the paper does.


class CentringConfig(ClassifiersConfig):
    """Layer 0."""

    patch: Length = 1.05
    cell: Few = 3
    search: Annotated[int, Field(ge=3, le=15)] = 7
    learners: Many = 96
    negatives: Several = 8
    ring: Annotated[float, Field(ge=2, le=16)] = 6.0
    scale: NonNegativeFloat = 0.09
    roll: NonNegativeFloat = 5.0
    temperature: PositiveFloat = 1.0
    rolls: list[float] = Field(default=[-16.0, 0.0, 16.0], min_length=1)


class NetworkLayerConfig(ClassifiersConfig):
    radii: list[PositiveFloat] = Field(default=[4.0, 1.5], min_length=1)  # Of each round's local search, in cells.
    prior: NonNegativeFloat = 0.03  # The weight of the layer before: sigma 2 over sigma 1 in equation 8.
    alpha: PositiveFloat = 2.0


def _default_layers() -> list[NetworkLayerConfig]:
    return [
        NetworkLayerConfig(patch=0.68, cell=3, search=7, learners=32, ring=5, scale=0.07, roll=6),
        NetworkLayerConfig(patch=0.42, window=7, radii=[2.5], ring=4, scale=0.04, roll=3),
        NetworkLayerConfig(patch=0.26, window=6, search=4, radii=[2.5, 1.0], temperature=0.45, alpha=3.0),
        NetworkLayerConfig(patch=0.16, window=6, search=4, radii=[2.0, 1.0], temperature=0.4),
    ]


class HierarchyConfig(TrainingConfig):
    """Settings of `train(method="hierarchy")`. Layer k merges points closer than 1 / 2 ** (k + 1); the last, none."""

    samples: Count = 8000
    modes: PositiveInt = 36
    augmentation: Augmentation = Augmentation(cover=0.1, low_resolution=0.08)
    boosting: BoostingConfig = BoostingConfig(features=600, sample=1536, shortlist=6)
    centring: CentringConfig = CentringConfig()
    layers: list[NetworkLayerConfig] = Field(default_factory=_default_layers, min_length=1)

    def steps(self) -> int:
        return len(self.layers) + 1
