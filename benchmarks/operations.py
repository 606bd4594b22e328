"""Print what a GPU would be asked to do in one call. This needs no GPU and no data, and times nothing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

import ftalign
from benchmarks.pictures import photos
from benchmarks.simulated_gpu import SimulatedGpu, simulated_gpu
from benchmarks.timing import print_header, print_row

FACES = (1, 64, 4096)


class Counts(NamedTuple):
    operations: int
    waits: int

    def __str__(self) -> str:
        return f"{self.operations:,} / {self.waits}"


def _counts(gpu: SimulatedGpu, call: Callable[[], object]) -> Counts:
    call()
    before = gpu.operations.total(), gpu.waits.total()
    call()
    return Counts(gpu.operations.total() - before[0], gpu.waits.total() - before[1])


def boxes_counts(name: str, faces: int, doubtful: bool = False) -> Counts:
    """For boxes from the host on a photo on the GPU. They are `doubtful` if all must get a second look."""
    photo = photos(1)[0]
    boxes = np.repeat(ftalign.load(device="cpu").detect(photo, min_size=80).boxes.numpy(), faces, 0)
    with simulated_gpu() as gpu:
        aligner, there = ftalign.load(name, "cuda"), torch.tensor(photo * (not doubtful), device="cuda")
        return _counts(gpu, lambda: aligner(there, boxes))


def photo_counts(count: int) -> Counts:
    stack = photos(count)
    with simulated_gpu() as gpu:
        aligner, there = ftalign.load(device="cuda"), torch.tensor(stack[:, None], device="cuda")
        return _counts(gpu, lambda: aligner(there, min_size=80))


def main() -> None:
    print_header("Operations / waits a call", *(f"{faces:,}" for faces in FACES))
    for name in ("hybrid", "parts", "hierarchy"):
        print_row(f"Faces from boxes, `{name}`", *(str(boxes_counts(name, faces)) for faces in FACES))
    print_row("`hybrid`, with second looks", *(str(boxes_counts("hybrid", faces, True)) for faces in FACES))
    print_row("640x480 photos, `min_size=80`", *(str(photo_counts(count)) for count in FACES[:2]), "")


if __name__ == "__main__":
    main()
