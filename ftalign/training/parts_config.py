"""Settings of the part-based model."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ftalign.training.config import Few, Length, Settings, Share, TrainingConfig


class PatchConfig(Settings):
    """A PHOG patch, and the standard deviations of the noise that it is trained with."""

    width: Length | None = None  # In box widths; by default the model's `patch_width`.
    levels: Annotated[int, Field(ge=1, le=4)] = 3
    steps: Few = 1  # Cells across the smallest region.
    cell: Few = 4  # Pixels.
    shift: NonNegativeFloat = 0.04  # In patch widths.
    scale: NonNegativeFloat = 0.04  # Of the logarithm.
    roll: NonNegativeFloat = 3.0  # Degrees.


class SearchConfig(PatchConfig):
    levels: Annotated[int, Field(ge=1, le=4)] = 2
    steps: Few = 2
    cell: Few = 2
    scale: NonNegativeFloat = 0.07
    roll: NonNegativeFloat = 7.0
    reach: Length = 1.25  # How far from the box's centre a part may lie, in half widths.
    shrinkage: Share = 0.1
    rank: PositiveInt = 24  # Directions kept, of those that tell parts from background.
    background: NonNegativeFloat = 1.0  # Weight of the distance to a Gaussian of all windows, which is subtracted.
    stiffness: PositiveFloat = 2.0  # Weight of the springs.


class PassConfig(PatchConfig):
    penalty: PositiveFloat = 1000.0  # The paper's lambda.
    stray: NonNegativeFloat = 0.0  # The error of parts before this pass, in box widths; 0 leaves them as they are.


class PartsConfig(TrainingConfig):
    """Settings of `train(method="parts")`."""

    parts: Literal["automatic", "layout"] | dict[str, list[int]] = "automatic"
    root: str | None = None  # The part that all others hang from; by default the tree is learned.
    patch_width: Length = 0.44  # In box widths.
    bins: Annotated[int, Field(ge=3, le=18)] = 5
    square_roots: bool = True
    rolls: bool = True  # Whether patches follow the object's roll and size.
    mirror: bool = True
    search: SearchConfig = SearchConfig()
    passes: list[PassConfig] = Field(
        default=[PassConfig(shift=0.08, scale=0.06, roll=5, stray=0.03), PassConfig(stray=0.01)], min_length=1
    )
