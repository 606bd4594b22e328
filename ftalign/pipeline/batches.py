"""Batches of bounded size."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ftalign.backend.transfer import upload_aside
from ftalign.kernels.pyramid import Grey, Reduced
from ftalign.pipeline.threads import Task, decoding_pool, ordered_map

# A batch of this many pixels keeps a GPU busy. On a CPU, its pyramid is as large a block as glibc will reuse.
BATCH_PIXELS = {"cpu": 21_000_000, "cuda": 1 << 28}
BATCH_PICTURES = {"cpu": 64, "cuda": 4096}
FIRST_AHEAD = 2


class HasPixels(Protocol):
    def numel(self) -> int: ...


class Batch(NamedTuple):
    """(H, W) pictures or (B, H, W) stacks, and the place of the first among all."""

    stacks: list[Grey]
    first: int

    def weight(self) -> int:
        """1, or more for a picture that alone is larger than a CPU's batch."""
        return max(1, -(-self.stacks[0].numel() // BATCH_PIXELS["cpu"]))

    def split(self, count: int) -> list[Batch]:
        """Up to `count` parts, with about as many pictures each."""
        stacks, (only, *others) = self.stacks, self.stacks
        if not others and isinstance(only, Tensor) and only.ndim == 3:
            stacks = list(only.chunk(count))
        parts, first, length = [], self.first, -(-len(stacks) // count)
        for start in range(0, len(stacks), length):
            parts.append(Batch(part := stacks[start : start + length], first))
            first += sum(1 if isinstance(stack, Reduced) else stack.shape[:-2].numel() for stack in part)
        return parts


def decoded_batches[Item: HasPixels](
    items: Iterable[Item | Task[Item]], device: torch.device, most: int
) -> Iterator[list[Item]]:
    """Lists of up to `most` pictures. The tasks among them, which decode files, run about a batch ahead."""
    batch: list[Item] = []
    budget, pixels, latest = BATCH_PIXELS[device.type], 0, 0

    def ahead() -> int:
        return min(budget // latest + 1 if latest else FIRST_AHEAD, most if most > 1 else 0)

    for item in ordered_map(items, decoding_pool(), ahead):
        if pixels + (latest := item.numel()) > budget and batch:
            yield batch
            batch, pixels = [], 0
        batch.append(item)
        # A full batch does not wait for the next picture, which may be a camera's.
        if (pixels := pixels + latest) >= budget or len(batch) == most:
            yield batch
            batch, pixels = [], 0
    if batch:
        yield batch


def uploaded_ahead(batches: Iterable[Batch], device: torch.device) -> Iterable[Batch]:
    """The batches on a GPU, each uploaded while the one before is worked on."""
    if device.type == "cpu":
        return batches
    computing = torch.cuda.current_stream(device)

    def send(batch: Batch) -> Batch:
        pixels = [stack.pixels if isinstance(stack, Reduced) else stack for stack in batch.stacks]
        with suppress(torch.OutOfMemoryError):  # It then goes up in its turn, in halves if need be.
            pixels = upload_aside(pixels, computing)
        pairs = zip(batch.stacks, pixels, strict=True)
        stacks = [Reduced(new, old.level) if isinstance(old, Reduced) else new for old, new in pairs]
        return batch._replace(stacks=stacks)

    return ordered_map((Task(partial(send, batch)) for batch in batches), decoding_pool(), lambda: 1)
