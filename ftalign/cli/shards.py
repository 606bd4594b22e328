"""Splitting a job among processes."""

import os
import re
from pathlib import Path
from typing import NamedTuple, Self

from ftalign.cli.outputs import is_stream


class Shard(NamedTuple):
    """Every `total`-th picture, from the `number`-th."""

    number: int
    total: int

    @classmethod
    def read(cls, option: str | None) -> Self:
        """From --shard I/N, and from torchrun, which splits that share again."""
        match = re.fullmatch(r"(\d+)/(\d+)", option or "0/1")
        if not match or int(match[1]) >= int(match[2]):
            raise ValueError(f"--shard must be I/N, with I from 0 to N - 1, got {option!r}")
        rank, ranks = (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if under_torchrun() else (0, 1)
        return cls(int(match[1]) + rank * int(match[2]), int(match[2]) * ranks)

    def output(self, path: Path) -> Path:
        if self.total == 1 or is_stream(path):
            return path
        return path.with_name(f"{path.stem}.{self.number:0{len(str(self.total - 1))}}-of-{self.total}{path.suffix}")


def under_torchrun() -> bool:
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
