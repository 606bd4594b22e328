"""Typed training settings. Lengths are in box widths unless they say otherwise."""

import tomllib
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

Share = Annotated[float, Field(ge=0, le=1)]
OpenShare = Annotated[float, Field(gt=0, lt=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """Read a TOML file. What it leaves out keeps its default."""
        try:
            return cls.model_validate(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error


class Augmentation(Settings):
    """How copies of a picture differ from it."""

    stretch: Annotated[float, Field(ge=0, le=0.2)] = 0.03  # Standard deviation of stretch and shear.
    light: NonNegativeFloat = 0.25  # Standard deviation of log gamma, exposure and side light.
    noise: NonNegativeFloat = 8.0  # The most, in grey levels.
    low_resolution: Share = 0.12
    cover: Share = 0.25


class Starts(Settings):
    """How far training starts lie from the truth, as standard deviations."""

    shift: NonNegativeFloat = 0.13
    scale: NonNegativeFloat = 0.16  # Of the logarithm.
    growth: float = 0.06  # The mean logarithm: loose boxes are commoner than tight ones.
    roll: NonNegativeFloat = 20.0  # Degrees.


class ProbeConfig(Settings):
    merge: NonNegativeFloat = 0.0  # Points closer than this share a descriptor.
    grid: PositiveInt = 3  # A descriptor reads grid x grid cells,
    spacing: PositiveFloat = 1.0  # this many cells apart.


class StageConfig(ProbeConfig):
    penalty: PositiveFloat = 1.0  # Ridge penalty, relative to the features' mean variance.
    rank: PositiveInt = 48  # Directions in which the linear regression can move the shape.
    anchors: NonNegativeInt = 0  # Typical displacements to weigh; they help while errors are large.
    anchor_rank: PositiveInt = 40  # Code values that tell the anchors apart.
    robust: bool = True  # Whether samples far above the median error count less.


class LayerConfig(Settings):
    cells: PositiveInt
    cell: PositiveInt  # Pixels.
    extent: PositiveFloat  # Width of the view.
    starts: PositiveInt = 2  # Training starts on each copy; no more than in the layer before.
    stages: Annotated[list[StageConfig], Field(min_length=1)]


def _default_layers() -> list[LayerConfig]:
    search = [StageConfig(merge=0.45, grid=4, penalty=0.3, rank=10, anchors=512, anchor_rank=56, robust=False)]
    coarse = [
        StageConfig(merge=0.35, grid=4, spacing=1.15, penalty=0.3, rank=16, anchors=512, robust=False),
        StageConfig(merge=0.25, grid=4, penalty=0.3, rank=32),
    ]
    fine = [
        StageConfig(merge=0.13, spacing=1.5, rank=32),
        StageConfig(merge=0.1, spacing=1.2, rank=40),
        StageConfig(merge=0.06),
    ]
    return [
        LayerConfig(cells=12, cell=4, extent=1.85, starts=8, stages=search),
        LayerConfig(cells=14, cell=3, extent=1.45, starts=4, stages=coarse),
        LayerConfig(cells=28, cell=3, extent=1.22, starts=2, stages=fine),
    ]


class LayersConfig(Settings):
    """A hybrid model's layers, and the samples that they learn from."""

    samples: PositiveInt = 12000  # About this many altered copies are made, and at least two of each object.
    augmentation: Augmentation = Augmentation()
    starts: Starts = Starts()
    layers: list[LayerConfig] = Field(default_factory=_default_layers, min_length=1)

    @model_validator(mode="after")
    def _starts_do_not_grow(self) -> Self:
        if any(finer.starts > coarser.starts for coarser, finer in pairwise(self.layers)):
            raise ValueError("a layer cannot have more starts than the layer before it")
        return self


class TrainingConfig(Settings):
    """What every method's training shares."""

    seed: int = 0
    validation: OpenShare = 0.1  # The share of groups kept back to calibrate on.
    samples: PositiveInt = 12000  # About this many altered copies are made, and at least two of each object.
    points: list[int] | None = None  # The data's points to use, in this order; by default all.
    detector: Literal["auto", "shipped", "none"] = "auto"
    fit_tolerance: PositiveFloat | None = None  # Shares of the normalising distance;
    point_tolerance: PositiveFloat | None = None  # by default, multiples of the validation error.
    data: str = "your own data"
    terms: str = "those of that data; ftalign adds none"

    def steps(self) -> int:
        """How many times training reports progress."""
        return 1


class HybridConfig(TrainingConfig, LayersConfig):
    """Settings of `train(method="hybrid")`."""

    def steps(self) -> int:
        return sum(len(layer.stages) for layer in self.layers)


class CascadeStage(Settings):
    learners: PositiveInt
    pass_rate: OpenShare  # The share of background windows that go on; this sets the speed.


class JudgeConfig(ProbeConfig):
    candidates: PositiveInt = 50000
    penalty: PositiveFloat = 0.01  # For each candidate, on standardised evidence.


class BoostingConfig(Settings):
    features: PositiveInt = 4000  # In each random pool.
    shrinkage: Share = 0.7
    sample: PositiveInt = 4096  # Windows that rank a pool's features in each round,
    shortlist: PositiveInt = 32  # and the best features, which are then tried on all windows.


class DetectorConfig(BoostingConfig):
    seed: int = 0
    validation: OpenShare = 0.15  # The share of fully labelled photos kept back to calibrate on.
    cell: PositiveInt = 4  # Pixels.
    window: Annotated[int, Field(ge=5, le=11)] = 9  # Cells.
    box_cells: PositiveInt = 7
    scales_per_octave: PositiveInt = 3
    min_size: PositiveFloat = 36  # The smallest face searched for in training, in pixels.
    roll: NonNegativeFloat = 9  # Standard deviation in degrees, on top of the photos' own.
    augmentation: Augmentation = Augmentation(light=0.15)
    positives: PositiveInt = 40000
    negatives: PositiveInt = 40000  # Mined afresh for each stage.
    negatives_per_picture: PositiveInt = 40
    stages: Annotated[list[CascadeStage], Field(min_length=1)]
    verifier: LayersConfig
    judge: JudgeConfig = JudgeConfig()
    data: str = "your own data"
    terms: str = "those of that data; ftalign adds none"
