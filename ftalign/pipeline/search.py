"""Which faces to look for, and which of them to keep."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf
from numbers import Integral

# Smaller faces cannot be told from noise, and the search grows as the inverse square of this.
SMALLEST_FACE = 12


@dataclass(frozen=True)
class Search:
    """None is the model's default."""

    min_size: float | None = None
    min_score: float = 0.5
    rotations: Sequence[int] | None = None
    max_faces: int | None = None
    min_quality: float | None = None

    def __post_init__(self) -> None:
        if self.min_size is not None and not SMALLEST_FACE <= self.min_size < inf:
            raise ValueError(f"min_size must be at least {SMALLEST_FACE} pixels, got {self.min_size}")
        if not 0 <= self.min_score <= 1:
            raise ValueError(f"min_score must be from 0 to 1, got {self.min_score}")
        if self.max_faces is not None and not (isinstance(self.max_faces, Integral) and self.max_faces >= 1):
            raise ValueError(f"max_faces must be a whole number from 1, got {self.max_faces!r}")
        if self.min_quality is not None and not 0 <= self.min_quality <= 1:
            raise ValueError(f"min_quality must be from 0 to 1, got {self.min_quality}")
        if self.rotations is None:
            return
        turns = list(self.rotations) if isinstance(self.rotations, Iterable) else []
        if not turns or any(turn % 90 for turn in turns):
            raise ValueError(f"rotations must list multiples of 90 degrees, such as (0, 90), got {self.rotations}")
        object.__setattr__(self, "rotations", sorted({int(turn) % 360 for turn in turns}))
