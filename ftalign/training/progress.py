"""Training as named steps, which move a progress bar and are kept in a checkpoint."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

import torch
from torch import nn
from tqdm import tqdm

from ftalign.io.model_file import ModelFileError, read_model, write_model
from ftalign.solvers import ranks
from ftalign.training.random import Random

Result = TypeVar("Result", bound=nn.Module)
STEP_SUFFIX = ".step"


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

    def step(self, name: str, kind: type[Result], compute: Callable[[Random], Result]) -> Result:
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
                write_model(result, path)
        if self.bar is not None:
            self.bar.update()
        return result.to(self.device)


def _read(path: Path, kind: type[Result]) -> Result | None:
    try:
        return read_model(path, kind)
    except (FileNotFoundError, ModelFileError):
        return None


def clear_checkpoint(folder: Path) -> None:
    """Remove the steps in a checkpoint, and the folder if that leaves it empty."""
    for path in [*folder.glob(f"*{STEP_SUFFIX}"), *folder.glob(".*.partial")]:
        path.unlink()
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
