"""Seeded random tensors."""

import zlib
from typing import Self

import torch
from torch import Tensor

from ftalign.backend.transfer import upload


class Random:
    """Draws on the CPU and then moves, so that a seed gives the same numbers on every device."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.generator = torch.Generator().manual_seed(seed)
        self.seed, self.device = seed, device

    def branch(self, name: object) -> Self:
        """Numbers that depend on the seed and the name, and not on what has been drawn so far."""
        return type(self)(zlib.crc32(f"{self.seed} {name}".encode()), self.device)

    def normal(self, *shape: int) -> Tensor:
        return upload(torch.randn(shape, generator=self.generator), self.device)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return upload((torch.rand(shape, generator=self.generator) * (high - low) + low), self.device)

    def chance(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < probability

    def integers(self, limit: int, *shape: int) -> Tensor:
        return upload(torch.randint(limit, shape, generator=self.generator), self.device)

    def permutation(self, count: int) -> Tensor:
        return upload(torch.randperm(count, generator=self.generator), self.device)
