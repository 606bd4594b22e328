"""Running any number of pictures in order, without letting one bad input stop the rest."""

from collections.abc import Callable, Iterable, Iterator
from os import PathLike, fspath
from typing import Any, NamedTuple

from torch import Tensor

from ftalign.batching import BATCH_PICTURES, BATCH_PIXELS, is_one_input, read_one
from ftalign.boxes import Seeds, join_seeds, read_seeds
from ftalign.faces import Faces
from ftalign.runtime import computing


class Result(NamedTuple):
    source: Any
    faces: Faces
    error: Exception | None


class _Job(NamedTuple):
    source: Any
    picture: Tensor | None = None
    boxes: Seeds | None = None
    error: Exception | None = None


def stream_results(
    call: Callable[..., Faces],
    nothing: Faces,
    sources: Iterable[Any],
    batch_size: int | None,
    options: dict[str, Any],
) -> Iterator[Result]:
    """`nothing` is the call's result for no pictures."""
    device = nothing.boxes.device
    if batch_size is not None and batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}")
    if is_one_input(sources) and getattr(sources, "ndim", None) != 4:
        sources = [sources]

    def results() -> Iterator[Result]:
        batch: list[_Job] = []
        pixels = 0
        for number, source in enumerate(sources):
            with computing(device):
                batch.append(job := _prepare(source, number, nothing, options.get("bgr", False)))
            pixels += 0 if job.picture is None else job.picture.numel()
            if len(batch) == (batch_size or BATCH_PICTURES[device.type]) or pixels >= BATCH_PIXELS[device.type]:
                yield from _run(call, nothing, batch, options)
                batch, pixels = [], 0
        yield from _run(call, nothing, batch, options)

    return results()


def _prepare(source: Any, number: int, nothing: Faces, bgr: bool) -> _Job:
    picture, boxes = source if isinstance(source, tuple | list) and len(source) == 2 else (source, None)
    name = fspath(picture) if isinstance(picture, str | PathLike) else f"sources[{number}]"
    try:
        # Copied, because a camera loop may refill its one buffer before this batch runs.
        grey = read_one(picture, name, bgr).clone()
    except ValueError as error:
        return _Job(source, error=error)
    if boxes is None:
        return _Job(source, grey)
    try:
        seeds = read_seeds(boxes, None, 1, nothing.boxes.device)
    except ValueError as error:
        return _Job(source, error=ValueError(f"{name}: {error}"))
    return _Job(source, grey, seeds)


def _run(call: Callable[..., Faces], nothing: Faces, batch: list[_Job], options: dict[str, Any]) -> Iterator[Result]:
    good = [job for job in batch if job.error is None]
    detected = iter(call([job.picture for job in good if job.boxes is None], **options).per_image())
    boxed = [(job.picture, job.boxes) for job in good if job.boxes is not None]
    aligned = iter(
        call([p for p, _ in boxed], join_seeds([s for _, s in boxed]), **options).per_image() if boxed else []
    )
    for job in batch:
        faces = nothing if job.error else next(detected if job.boxes is None else aligned)
        yield Result(job.source, faces, job.error)
