"""Print what a GPU would be asked to do in one call. This needs no GPU and no data, and times nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch

import ftalign
from benchmarks.pictures import photos
from benchmarks.simulated_gpu import SimulatedGpu, simulated_gpu
from benchmarks.timing import print_header, print_row
from ftalign.pipeline.runner import BatchResult, Runner

FACES = (1, 64, 4096)
PHOTOS = 1000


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
    """For boxes from the host on a photo on the GPU. They are `doubtful` if every cascade must run on them."""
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


def photo_job(pictures: np.ndarray | list[np.ndarray]) -> list[str]:
    """The default model's batches, the most waits and operations in one, the GB at the peak, and the MB moved a photo.

    The photos are on the GPU already, and count towards the peak.
    """
    batches, run = list[Counts](), Runner._run

    def counted(*arguments: Any) -> BatchResult:
        before = gpu.operations.total(), gpu.waits.total()
        result = run(*arguments)
        batches.append(Counts(gpu.operations.total() - before[0], gpu.waits.total() - before[1]))
        return result

    with simulated_gpu() as gpu, patch.object(Runner, "_run", counted):
        aligner, upload = ftalign.load(device="cuda"), partial(torch.tensor, device="cuda")
        there = list(map(upload, pictures)) if isinstance(pictures, list) else upload(pictures[:, None])
        gpu.moved = 0
        aligner(there, min_size=80)
    operations, waits = map(max, zip(*batches, strict=True))
    moved = gpu.moved / len(pictures)
    return [str(len(batches)), str(waits), f"{operations:,}", f"{gpu.peak / 1e9:.2f}", f"{moved / 1e6:.1f}"]


def main() -> None:
    print_header("Operations / waits a call", *(f"{faces:,}" for faces in FACES))
    for name in ("hybrid", "parts", "hierarchy"):
        print_row(f"Faces from boxes, `{name}`", *(str(boxes_counts(name, faces)) for faces in FACES))
    print_row("`hybrid`, all of them lost", *(str(boxes_counts("hybrid", faces, True)) for faces in FACES))
    print_row("640x480 photos, `min_size=80`", *(str(photo_counts(count)) for count in FACES[:2]), "")
    columns = "Batches", "Waits a batch", "Operations a batch", "Peak, GB", "Moved a photo, MB"
    print_header(f"{PHOTOS:,} photos, `min_size=80`", *columns)
    print_row("640x480", *photo_job(stack := photos(PHOTOS)))
    print_row("Each of its own size", *photo_job([photo[n // 40 :, n % 40 :].copy() for n, photo in enumerate(stack)]))


if __name__ == "__main__":
    main()
