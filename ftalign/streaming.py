"""Running any number of pictures in order, without letting one bad input stop the rest."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from os import PathLike, fspath
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ftalign.batching import BATCH_PICTURES, BATCH_PIXELS, is_one_input, pictures_ahead, read_halved
from ftalign.boxes import Seeds, join_seeds, read_seeds
from ftalign.faces import Faces
from ftalign.io.images import fetch
from ftalign.io.read_ahead import Later, read_ahead
from ftalign.kernels.pyramid import Grey
from ftalign.runtime import computing


class Result(NamedTuple):
    source: Any
    faces: Faces
    error: Exception | None


class _Job(NamedTuple):
    source: Any
    name: str
    picture: Grey | None = None
    boxes: Seeds | None = None
    error: Exception | None = None


def stream_results(
    call: Callable[..., Faces],
    nothing: Faces,
    sources: Iterable[Any],
    batch_size: int | None,
    options: dict[str, Any],
    level: int,
) -> Iterator[Result]:
    """`nothing` is the call's result for no pictures. Files without boxes may be decoded reduced to `level`."""
    device = nothing.boxes.device
    if batch_size is not None and batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}")
    if is_one_input(sources) and getattr(sources, "ndim", None) != 4:
        sources = [sources]
    most, latest = batch_size or BATCH_PICTURES[device.type], 0
    started = (
        _start(source, number, device, options.get("bgr", False), isinstance(sources, Sequence), level)
        for number, source in enumerate(sources)
    )

    def ahead() -> int:
        return min(pictures_ahead(device, latest), most - 1)

    def results() -> Iterator[Result]:
        nonlocal latest
        batch: list[_Job] = []
        pixels = 0
        for job in read_ahead(started, ahead):
            batch.append(job)
            latest = 0 if job.picture is None else job.picture.numel()
            if len(batch) == most or (pixels := pixels + latest) >= BATCH_PIXELS[device.type]:
                yield from _run(call, nothing, batch, options)
                batch, pixels = [], 0
        yield from _run(call, nothing, batch, options)

    return results()


def _start(source: Any, number: int, device: torch.device, bgr: bool, listed: bool, level: int) -> _Job | Later:
    """Take from a source all that may change once the next is asked for: a camera refills its buffer, or its file."""
    picture, boxes = source if isinstance(source, tuple | list) and len(source) == 2 else (source, None)
    is_file = isinstance(picture, str | PathLike)
    job = _Job(source, fspath(picture) if is_file else f"sources[{number}]")
    with computing(device):
        try:
            if boxes is not None:
                job = job._replace(boxes=join_seeds([read_seeds(boxes, None, 1, device)]))  # A copy.
        except ValueError as error:
            return job._replace(error=ValueError(f"{job.name}: {error}"))
        if is_file:
            return Later(partial(_decoded, job, picture if listed else fetch(picture), bgr, 0 if job.boxes else level))
        job = _decoded(job, picture, bgr, 0)
        return job._replace(picture=job.picture.clone()) if isinstance(job.picture, Tensor) else job


def _decoded(job: _Job, picture: Any, bgr: bool, level: int) -> _Job:
    try:
        return job._replace(picture=read_halved(picture, job.name, bgr, level))
    except ValueError as error:
        return job._replace(error=error)


def _run(call: Callable[..., Faces], nothing: Faces, batch: list[_Job], options: dict[str, Any]) -> list[Result]:
    good = [job for job in batch if job.error is None]
    bare, boxed = [job.picture for job in good if job.boxes is None], [job for job in good if job.boxes is not None]
    seeds = [job.boxes for job in boxed if job.boxes is not None]
    with suppress(torch.OutOfMemoryError):
        detected = iter(call(bare, **options).per_image() if bare else [])
        aligned = iter(call([job.picture for job in boxed], join_seeds(seeds), **options).per_image() if boxed else [])
        found = (nothing if job.error else next(detected if job.boxes is None else aligned) for job in batch)
        return [Result(job.source, faces, job.error) for job, faces in zip(batch, found, strict=True)]
    # The call has split the batch as far as it goes, so one picture is too large. The others must not fail.
    if len(batch) > 1:
        return [result for job in batch for result in _run(call, nothing, [job], options)]
    return [Result(batch[0].source, nothing, MemoryError(f"{batch[0].name}: does not fit in the device's free memory"))]
