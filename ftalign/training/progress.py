"""Training as named steps, which move a progress bar and are kept in a checkpoint."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from tqdm import tqdm

from ftalign.backend import ranks
from ftalign.io.model_file import Kind, ModelFileError, read_records, write_records
from ftalign.models.hybrid import Layer
from ftalign.models.module import BufferModule
from ftalign.models.storage import SCHEMA
from ftalign.training.random import Random

STEP_SUFFIX = ".step"
# The names of our files start with a checksum. CAD files have the same ending.
HEX = "[0-9a-f]"


@dataclass(eq=False, repr=False)
class PartialHybrid(BufferModule):
    """The `layers` so far, and where they leave the samples: (N, K, 2) `shapes` under (N, 2, 3) `transforms`."""

    layers: list[Layer]
    transforms: Tensor
    shapes: Tensor


STEP_SCHEMA = {**SCHEMA, "partial_hybrid": Kind(PartialHybrid, "layers transforms shapes")}


@dataclass(frozen=True)
class Progress:
    """Each step draws its own random numbers, so a resumed run gives the same model as an unbroken one.

    `checkpoint` is a folder, and `job` tells this run's files from those of other data or settings.
    """

    seed: int
    device: torch.device
    bar: tqdm | None = None
    checkpoint: Path | None = None
    job: str = ""

    def part(self, name: str) -> Self:
        """For a piece of the job whose steps may have the same names as another's."""
        return replace(self, seed=self.random(name).seed, job=f"{self.job} {name}")

    def random(self, name: str) -> Random:
        return Random(self.seed, self.device).branch(name)

    def expect(self, steps: int) -> None:
        if self.bar is not None:
            self.bar.total = (self.bar.total or 0) + steps

    def say(self, message: str) -> None:
        if self.bar is not None:
            with suppress(OSError):  # A closed pipe must not cost the model.
                self.bar.write(message, sys.stderr)

    def step[Result: nn.Module](self, name: str, kind: type[Result], compute: Callable[[Random], Result]) -> Result:
        """The step's result from the checkpoint, or else computed and put there."""
        if self.bar is not None:
            self.bar.set_postfix_str(name)
        path = self.checkpoint and self.checkpoint / f"{self.job} {name}{STEP_SUFFIX}".replace(" ", "-")
        result = _read(path, kind) if path else None
        # The processes work in step, so all of them skip it or none.
        lacking = ranks.summed(torch.tensor(int(result is None), device=self.device))
        if result is None or lacking:
            result = compute(self.random(name))
            if path and not ranks.rank():
                write_records(result, path, STEP_SCHEMA)
        if self.bar is not None:
            self.bar.update()
        return result.to(self.device)


def _read[Result: nn.Module](path: Path, kind: type[Result]) -> Result | None:
    try:
        return read_records(path, kind, STEP_SCHEMA)
    except FileNotFoundError, ModelFileError:
        return None


def clear_checkpoint(folder: Path) -> None:
    """Remove the steps in a checkpoint, and the folder if that leaves it empty."""
    for path in [*folder.glob(f"{HEX * 8}*-*{STEP_SUFFIX}"), *folder.glob(f".{HEX * 32}.partial")]:
        path.unlink()
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
