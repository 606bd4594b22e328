"""Running any number of pictures in order, without letting one bad input stop the rest."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from os import PathLike, fspath
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ftalign.backend.devices import computing
from ftalign.backend.memory import NO_ROOM, is_out_of_memory
from ftalign.faces import Faces
from ftalign.io.images import Reading, is_encoded, take_encoded
from ftalign.io.picture_files import Fetched, PictureError, fetch
from ftalign.pipeline.batches import (
    BATCH_PIXELS,
    Batch,
    Limits,
    Stack,
    as_grey,
    decoded_batches,
    picture_sizes,
    weight_of,
)
from ftalign.pipeline.boxes import GivenBoxes, given_boxes
from ftalign.pipeline.pictures import is_one_input, read_one
from ftalign.pipeline.runner import PictureMemoryError, Runner, named
from ftalign.pipeline.threads import Task, ordered_map, worker_pool

# For each worker, by default.
STREAMED_PICTURES = {"cpu": 64, "cuda": 4096}


class Result(NamedTuple):
    source: Any
    faces: Faces
    error: Exception | None


class _Job(NamedTuple):
    source: Any
    name: str
    picture: Stack | None = None
    boxes: GivenBoxes | None = None
    error: Exception | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (0,) if self.picture is None else self.picture.shape


def stream_results(
    runner: Runner, sources: Iterable[Any], batch_size: int | None, reading: Reading
) -> Iterator[Result]:
    if batch_size is not None and batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}")
    if is_one_input(sources) and getattr(sources, "ndim", None) != 4:
        sources = [sources]
    with computing(runner.device):
        nothing = runner.joined([])
    total, kind = len(sources) if isinstance(sources, Sequence) else 0, runner.device.type
    started = (_start(runner, reading, bool(total), number, source) for number, source in enumerate(sources))
    workers, most = runner.workers(total or 2), batch_size or STREAMED_PICTURES[kind]
    if not total:
        # Its next picture may be long in coming, so the workers share each batch.
        limits = Limits(workers * BATCH_PIXELS[kind], batch_size or workers * most)
        return (
            result for jobs in decoded_batches(started, limits) for result in _results(runner, jobs, nothing, workers)
        )
    # Each worker has a batch of its own, and goes on while the caller takes the results.
    batches = decoded_batches(started, Limits(BATCH_PIXELS[kind], most, total, workers))
    tasks = (Task(partial(_results, runner, jobs, nothing, 1), weight_of(jobs[0])) for jobs in batches)
    done: Iterator[list[Result]] = ordered_map(tasks, worker_pool(workers), lambda: workers)
    return (result for results in done for result in results)


def _start(runner: Runner, reading: Reading, listed: bool, number: int, source: Any) -> _Job | Task[_Job]:
    """Take from a source all that may change once the next is asked for: a camera refills its buffer, or its file."""
    is_pair = isinstance(source, tuple | list) and len(source) == 2 and not isinstance(source, Fetched)
    picture, boxes = source if is_pair else (source, None)
    is_file = isinstance(picture, str | PathLike)
    job = _Job(source, fspath(picture) if is_file else f"sources[{number}]")
    try:
        if boxes is not None:
            job = job._replace(boxes=given_boxes(boxes, None, 1))
        picture = take_encoded(picture, job.name) if is_encoded(picture) else picture
    except ValueError as error:
        return job._replace(error=error if isinstance(error, PictureError) else named(error, job.name))
    if is_file or isinstance(picture, Fetched):
        level = 0 if job.boxes else runner.finest_level()
        return Task(
            partial(
                _decoded, job, picture if listed or isinstance(picture, Fetched) else fetch(picture), reading, level
            )
        )
    return _decoded(job, picture, reading, 0)


def _decoded(job: _Job, picture: Any, reading: Reading, level: int) -> _Job:
    try:
        stack = read_one(picture, job.name, reading, level)
        if job.boxes is not None:
            job.boxes.check_against(picture_sizes([stack]), job.name)
        if isinstance(picture, np.ndarray | Tensor) and isinstance(stack, np.ndarray | Tensor):
            stack = stack.clone() if isinstance(stack, Tensor) else stack.copy()
        return job._replace(picture=as_grey(stack))
    except ValueError as error:
        return job._replace(error=error)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        return job._replace(error=PictureMemoryError(f"{job.name}: {NO_ROOM}"))


def _results(runner: Runner, jobs: list[_Job], nothing: Faces, workers: int) -> list[Result]:
    results = [Result(job.source, nothing, job.error) for job in jobs]
    for with_boxes in (False, True):
        pictures = {
            n: job.picture for n, job in enumerate(jobs) if job.picture is not None and bool(job.boxes) == with_boxes
        }
        if not (rows := list(pictures)):
            continue
        with computing(runner.device):
            boxes = GivenBoxes.join([given for row in rows if (given := jobs[row].boxes)]) if with_boxes else None
            batches = Batch(list(pictures.values()), 0).split(workers)
            done = list(runner.run(batches, boxes, workers if len(batches) > 1 else 1))
            for row, faces in zip(rows, runner.joined(done).per_image(), strict=True):
                results[row] = results[row]._replace(faces=faces)
        for result in done:
            if result.error is not None:
                job = jobs[row := rows[result.first]]
                results[row] = Result(job.source, nothing, named(result.error, job.name))
    return results
