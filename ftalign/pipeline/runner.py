"""Running a model on batches of pictures."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch

from ftalign.backend.chunks import cat_rows, take_rows
from ftalign.backend.compiling import compiling
from ftalign.backend.memory import NO_ROOM, Room, is_out_of_memory
from ftalign.faces import FaceColumns, Faces
from ftalign.io.picture_files import PictureError
from ftalign.kernels.pyramid import Pyramid, build_pyramid
from ftalign.kernels.warp import level_for
from ftalign.models.detector.scanner import SearchTooLarge
from ftalign.models.model import Detector, FitResults, FitStarts, Model
from ftalign.pipeline.batches import Batch, as_grey, picture_sizes, weight_of
from ftalign.pipeline.boxes import GivenBoxes, InitialBoxes
from ftalign.pipeline.neighbourhoods import LEEWAY, Neighbourhoods, is_worth_cutting
from ftalign.pipeline.search import Search
from ftalign.pipeline.selection import best_rows
from ftalign.pipeline.threads import Task, ordered_map, worker_count, worker_pool
from ftalign.shapes import similarity

# Where a picture shows one object, this many more candidates than are wanted are fitted, to choose among.
SPARE_CANDIDATES = 7

# In pixels, for each model that has run out of memory.
_ROOMS = WeakKeyDictionary[Model, Room]()


class PictureMemoryError(torch.OutOfMemoryError, MemoryError):
    """One picture alone is too much for the free memory."""


class BatchResult(NamedTuple):
    """A batch's `faces` if it has any and its pictures' `sizes`.

    A single picture that is too large has an `error`, whose message lacks the picture's name.
    """

    first: int
    sizes: list[tuple[int, int]]
    faces: FaceColumns | None = None
    error: Exception | None = None


def named(error: Exception, name: str) -> Exception:
    return type(error)(f"{name}: {error}")


@dataclass(frozen=True)
class Runner:
    """A model with the options of one call."""

    model: Model
    compiled: bool
    search: Search
    with_points: bool = True

    @property
    def device(self) -> torch.device:
        return self.model.landmarks.mean.device

    @property
    def max_faces(self) -> int | None:
        return self.search.max_faces or self.model.max_objects

    @property
    def ranks_by_fit(self) -> bool:
        """Whether quality counts beside the score. A detector trained on a few pictures often prefers a ghost."""
        return self.model.max_objects == 1

    def workers(self, pictures: int) -> int:
        return worker_count(self.device, self.compiled) if pictures > 1 else 1

    def finest_level(self) -> int:
        """Of a pyramid, for the smallest face that the detector can find.

        Boxes are not asked, since a face's pixels would then depend on which others came with it.
        """
        if not isinstance(detector := self.model.detector, Detector):
            return 0
        return level_for((self.search.min_size or detector.min_size) / LEEWAY / self.model.resolutions[1])

    def detect(self, pyramid: Pyramid) -> InitialBoxes:
        if self.model.detector is None:
            raise ValueError("this model has no detector, so it needs boxes")
        found = self.model.detector(pyramid, self.search.min_size, self.search.min_score, self.search.rotations)
        boxes, angles = similarity.to_boxes(found.transforms), similarity.roll_of(found.transforms)
        return InitialBoxes(found.image_index, boxes, found.scores, angles)

    def run(self, batches: Iterable[Batch], boxes: GivenBoxes | None, workers: int) -> Iterator[BatchResult]:
        """In order. `boxes` are those of all the pictures; without them, faces are detected."""
        tasks = (Task(partial(self._within_memory, batch, boxes), weight_of(batch.stacks[0])) for batch in batches)
        return chain.from_iterable(ordered_map(tasks, worker_pool(workers), lambda: workers))

    def joined(self, results: list[BatchResult]) -> Faces:
        """Outside inference mode, so that callers get ordinary tensors."""
        found, mean = [result.faces for result in results if result.faces], self.model.landmarks.mean
        learned = (self.model.has_visibility, self.model.has_head_pose) if self.with_points else ()
        columns = cat_rows(found) if found else FaceColumns.none(len(mean) * self.with_points, self.device, *learned)
        sizes = tuple(size for result in results for size in result.sizes)
        return Faces(**columns._asdict(), layout=self.model.layout, image_sizes=sizes, mean_shape=mean)

    def _within_memory(self, batch: Batch, boxes: GivenBoxes | None) -> list[BatchResult]:
        """Run a batch, or its halves if there is no room for it, or lately was none for one as large."""
        room = _ROOMS.get(self.model)
        if room is not None and len(halves := batch.split(2)) > 1 and not room.admits(batch.pixels()):
            return [result for half in halves for result in self._within_memory(half, boxes)]
        try:
            return [self._run(batch, boxes)]
        except SearchTooLarge as refusal:
            error: Exception = PictureError(str(refusal))
        except (RuntimeError, MemoryError) as failure:
            if not is_out_of_memory(failure):
                raise
            error = PictureMemoryError(NO_ROOM)
        # Only here has the traceback let go of the failed run's tensors.
        if len(halves := batch.split(2)) == 1:
            return [BatchResult(batch.first, [(0, 0)], error=error)]
        if isinstance(error, PictureMemoryError):
            _ROOMS.setdefault(self.model, Room()).failed(batch.pixels())
        return [result for half in halves for result in self._within_memory(half, boxes)]

    def _run(self, batch: Batch, given: GivenBoxes | None) -> BatchResult:
        sizes = picture_sizes(batch.stacks)
        with torch.inference_mode(), compiling(self.compiled):
            if given is None:
                faces = self._find(self._pyramid(batch))
            else:
                faces = self._from_boxes(batch, given.within(batch.first, len(sizes)))
            if faces is not None and batch.first:
                faces = faces._replace(image_index=faces.image_index + batch.first)
        return BatchResult(batch.first, sizes, faces)

    def _pyramid(self, batch: Batch) -> Pyramid:
        return build_pyramid(list(map(as_grey, batch.stacks)), self.device)

    def _from_boxes(self, batch: Batch, given: GivenBoxes) -> FaceColumns | None:
        if not len(given.rows):
            return None
        model, boxes = self.model, given.to(self.device)
        if not is_worth_cutting(batch.stacks, self.device):
            return self._align(self._pyramid(batch), boxes)
        near = Neighbourhoods.of(model, batch.stacks, given.image_index, given.rows[:, :4], model.resolutions[0])
        return _columns(boxes, near.fit(model, FitStarts(boxes.image_index, boxes.boxes, boxes.angles)))

    def _find(self, pyramid: Pyramid) -> FaceColumns | None:
        found, least = self.detect(pyramid), self.search.min_quality
        if not (count := len(found.boxes)):
            return None
        most = min(self.max_faces or count, count)
        if (candidates := most + SPARE_CANDIDATES * self.ranks_by_fit) < count and not least:
            found = take_rows(found, best_rows(found.image_index, found.scores, candidates))
        if not least and not (self.ranks_by_fit and most < count):
            return self._align(pyramid, found) if self.with_points else _bare(found)
        faces = self._align(pyramid, found)
        merit = faces.scores * faces.quality if self.ranks_by_fit else faces.scores
        rows = best_rows(faces.image_index, merit.masked_fill(faces.quality < (least or 0), -1), most)
        return take_rows(faces, rows) if self.with_points else _bare(take_rows(found, rows))

    def _align(self, pyramid: Pyramid, boxes: InitialBoxes) -> FaceColumns:
        return _columns(boxes, self.model.fit(pyramid, FitStarts(boxes.image_index, boxes.boxes, boxes.angles)))


def _columns(boxes: InitialBoxes, fits: FitResults) -> FaceColumns:
    found = fits.points, boxes.boxes, boxes.scores, fits.quality, fits.confidence, fits.angles, boxes.image_index
    return FaceColumns(*found, fits.visibility, fits.head_pose)


def _bare(boxes: InitialBoxes) -> FaceColumns:
    """Faces without points."""
    count, angles = len(boxes.boxes), boxes.angles
    points, confidence = angles.new_zeros(count, 0, 2), angles.new_zeros(count, 0)
    quality = angles.new_full((count,), torch.nan)
    return FaceColumns(points, boxes.boxes, boxes.scores, quality, confidence, angles, boxes.image_index)
