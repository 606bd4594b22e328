"""Typed training settings. Lengths are in box widths unless they say otherwise."""

import tomllib
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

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
# Sizes have upper limits, so that a slip in a config is refused at once and does not fill the memory.
Few = Annotated[int, Field(ge=1, le=16)]
Several = Annotated[int, Field(ge=1, le=64)]
Many = Annotated[int, Field(ge=1, le=4096)]
Count = Annotated[int, Field(ge=1, le=200_000)]
Length = Annotated[float, Field(ge=0.005, le=8)]
Grey = Annotated[float, Field(ge=0, le=255)]
DetectorChoice = Literal["auto", "shipped", "network", "cascade", "boosted", "whole", "none"]
DETECTORS = get_args(DetectorChoice)
SURROUND = 2.8
MEGAPIXELS = 1500
FACE_DETECTORS = ("shipped", "network", "cascade")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """Read a TOML file. What it leaves out keeps its default."""
        try:
            return cls.model_validate(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path}: {error}") from error


class DrawnCover(Settings):
    """Something that is worn on certain points, such as a mask or dark glasses."""

    outlines: Annotated[list[Annotated[list[NonNegativeInt], Field(min_length=1)]], Field(min_length=1)]  # Polygons.
    share: Share  # Of the copies.
    margin: tuple[NonNegativeFloat, NonNegativeFloat] = (0.0, 0.0)  # The least and the most, round each polygon.
    lift: float = 0.0  # How far above its points it lies.
    grey: tuple[Grey, Grey] = (0, 255)
    textured: Share = 0.3  # How often it is a piece of another picture instead.


class Augmentation(Settings):
    """How copies of a picture differ from it."""

    stretch: Annotated[float, Field(ge=0, le=0.2)] = 0.03  # Standard deviation of stretch and shear.
    light: NonNegativeFloat = 0.25  # Standard deviation of log gamma, exposure and side light.
    noise: NonNegativeFloat = 8.0  # The most, in grey levels.
    low_resolution: Share = 0.12
    cover: Share = 0.25
    cover_size: tuple[PositiveFloat, PositiveFloat] = (0.16, 0.56)  # The least and the greatest side.
    drawn_covers: list[DrawnCover] = []


class Starts(Settings):
    """How far training starts lie from the truth, as standard deviations."""

    shift: NonNegativeFloat = 0.13
    scale: NonNegativeFloat = 0.16  # Of the logarithm.
    growth: float = 0.06  # The mean logarithm: loose boxes are commoner than tight ones.
    roll: NonNegativeFloat = 20.0  # Degrees.


class ProbeConfig(Settings):
    merge: NonNegativeFloat = 0.0  # Points closer than this share a descriptor.
    grid: Few = 3  # A descriptor reads grid x grid cells
    level: Literal[0, 1] = 0  # of the view, halved this many times.


class StageConfig(ProbeConfig):
    local: bool = True  # Whether each point has an expert. Otherwise one regression reads all descriptors.
    units: Annotated[int, Field(ge=0, le=512)] = 40  # An expert's rectified features.
    modes: Annotated[int, Field(ge=0, le=4)] = 0  # Deformations of the nearest points that an expert also votes for.
    expert_penalty: PositiveFloat = 0.03  # Ridge penalties, relative to the features' mean variance.
    penalty: PositiveFloat = 0.05
    rank: PositiveInt = 64  # Directions in which the linear regression can move the shape.
    anchors: Annotated[int, Field(ge=0, le=4096)] = 0  # Typical displacements, which help while errors are large.
    anchor_rank: PositiveInt = 40  # Code values that tell the anchors apart.
    robust: bool = True  # Whether samples far above the median error count less.


class LayerConfig(Settings):
    cells: Several
    cell: Few  # Pixels.
    extent: Length  # Width of the view, in widths of the object.
    patches: bool = False  # Whether there is a view about each point, as the first stage merges them,
    skip: list[int] = []  # but for these points.
    starts: Few = 2  # Training starts on each copy; no more than in the layer before.
    stages: Annotated[list[StageConfig], Field(min_length=1)]

    @model_validator(mode="after")
    def _descriptors_fit(self) -> Self:
        if any(self.cells % 2**stage.level or stage.grid > self.cells / 2**stage.level + 2 for stage in self.stages):
            raise ValueError("a view must halve evenly to each stage's level, and be about as wide as its grid there")
        return self


class LayersConfig(Settings):
    """A hybrid model's layers, and the samples that they learn from."""

    samples: Count = 12000  # About this many altered copies are made; of more objects, some are drawn.
    augmentation: Augmentation = Augmentation()
    starts: Starts = Starts()
    balance: NonNegativeFloat = 0.0  # Objects are copied in proportion to this power of how unusual their shape is,
    rare_parts: Annotated[float, Field(ge=1, le=64)] = 2.0  # and up to this much more if any small part of it is.
    redeal: Share = 0.0  # The share of samples that start each layer with the errors of another.
    # Copies as sharp as the patches are dear. Without them, patches are cut from the unaltered pictures.
    sharp_copies: bool = False
    megapixels: Annotated[int, Field(ge=1, le=8000)] = MEGAPIXELS  # Of all copies together, which bounds memory.
    surround: Annotated[float, Field(ge=1.5, le=6)] = SURROUND  # The width of a copy, in widths of the object.
    layers: list[LayerConfig] = Field(default=[], min_length=1)  # By default they follow from the data.

    def copies_serve(self, layer: LayerConfig) -> bool:
        return self.sharp_copies or not layer.patches

    @model_validator(mode="after")
    def _starts_do_not_grow(self) -> Self:
        if any(finer.starts > coarser.starts for coarser, finer in pairwise(self.layers)):
            raise ValueError("a layer cannot have more starts than the layer before it")
        if self.layers and self.layers[0].patches:
            raise ValueError("the first layer must see the whole object, not patches")
        return self


class SecondLookConfig(LayersConfig):
    """A hybrid model for doubtful fits."""

    share: OpenShare = 0.05  # Of the validation objects, the most doubtful; this sets the threshold.
    layers: list[LayerConfig] = Field(min_length=1)


class TurnedConfig(LayersConfig):
    """A hybrid model for turned heads. The data must have head poses and mirror pairs."""

    border: tuple[PositiveFloat, PositiveFloat] = (45.0, 80.0)  # Degrees of yaw, across which it takes over.
    turned_from: PositiveFloat = 22.0  # It trains on heads that are turned by more degrees than this,
    frontal_up_to: PositiveFloat = 45.0  # and the frontal cascade on those that are turned by fewer than this.
    search_samples: Count = 12000  # For the first layer, which all heads share.
    layers: list[LayerConfig] = Field(min_length=1)

    @model_validator(mode="after")
    def _border_rises(self) -> Self:
        if self.border[0] >= self.border[1]:
            raise ValueError("the border must be two rising angles")
        return self


class TrainingConfig(Settings):
    """What every method's training shares. `defaults.py` suits the sizes that are left out to the data."""

    seed: int = 0
    validation: OpenShare = 0.1  # The share of groups kept back to calibrate on,
    folds: Annotated[int, Field(ge=2, le=20)] | None = None  # unless they are cross-validated, as few are by default.
    samples: Count = 12000  # About this many altered copies are made; of more objects, some are drawn.
    trials: Count = 4000  # Fits that `quality` and `confidence` learn from.
    points: list[int] | None = None  # The data's points to use, in this order; by default all.
    detector: DetectorChoice = "auto"
    second_look: SecondLookConfig | None = None
    one_object: bool | None = None  # Whether a picture shows one object at most; by default, if all in the data do.
    colour: bool = True  # Whether to learn a projection to grey where brightness does not show the points.
    flip_check: bool = True  # Whether to refuse labels that fit clearly better upside down.
    fit_tolerance: PositiveFloat | None = None  # Shares of the normalising distance;
    point_tolerance: PositiveFloat | None = None  # by default, multiples of the validation error.
    data: str = "your own data"
    terms: str = "those of that data; ftalign adds none"

    def with_detector(self, choice: str) -> Self:
        if choice not in DETECTORS:
            raise ValueError(f"detector must be one of {', '.join(DETECTORS)}, got {choice!r}")
        return self.model_copy(update={"detector": choice})

    def steps(self) -> int:
        """The steps of the landmark model's training."""
        return 1


class HybridConfig(TrainingConfig, LayersConfig):
    """Settings of `train(method="hybrid")`."""

    turned: TurnedConfig | None = None

    def steps(self) -> int:
        return len(self.layers) + (len(self.turned.layers) + 1 if self.turned else 0)


class CascadeStage(Settings):
    learners: PositiveInt
    pass_rate: OpenShare  # The share of background windows that go on; this sets the speed.


class JudgeConfig(ProbeConfig):
    candidates: PositiveInt = 50000
    penalty: PositiveFloat = 0.01  # For each candidate, on standardised evidence.


class BoostingConfig(Settings):
    features: Annotated[int, Field(ge=1, le=20_000)] = 4000  # In each random pool.
    shrinkage: Share = 0.7
    sample: Count = 4096  # Windows that rank a pool's features in each round,
    shortlist: Many = 32  # and the best features, which are then tried on all windows.


class DetectorConfig(BoostingConfig):
    seed: int = 0
    validation: OpenShare = 0.15  # The share of fully labelled photos kept back to calibrate on.
    cell: PositiveInt = 4  # Pixels.
    window: Annotated[int, Field(ge=5, le=11)] = 9  # Cells.
    box_cells: PositiveInt = 7
    scales_per_octave: PositiveInt = 3
    min_size: PositiveFloat = 36  # The smallest face searched for in training, in pixels.
    default_min_size: PositiveFloat = 40  # The same in calls.
    roll: NonNegativeFloat = 9  # Standard deviation in degrees, on top of the photos' own.
    any_roll: bool = False  # Whether objects lie at any angle, so that all four quarter turns are searched.
    mirror: bool = True
    own_objects: bool = False  # Whether it is boosted on the pictures of the model that carries it.
    augmentation: Augmentation = Augmentation(light=0.15, cover=0.15)
    discs: Share = 0.0  # How often background gets discs, like the badges, wheels and coins that pass for heads.
    positives: PositiveInt = 40000
    negatives: PositiveInt = 40000  # Mined afresh for each stage.
    negatives_per_picture: PositiveInt = 40
    stages: Annotated[list[CascadeStage], Field(min_length=1)]
    verifier: LayersConfig
    judge: JudgeConfig = JudgeConfig()
    data: str = "your own data"
    terms: str = "those of that data; ftalign adds none"
