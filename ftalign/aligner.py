"""Loading a model and running it."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from ftalign.batching import Batch, Pictures, sent_ahead
from ftalign.boxes import MAX_COORDINATE, Seeds, read_seeds
from ftalign.faces import Faces
from ftalign.io.model_file import read_model, write_model
from ftalign.kernels.fusion import check_compiler, fusing
from ftalign.kernels.pyramid import Pyramid, build_pyramid
from ftalign.kernels.warp import level_for
from ftalign.models.detector import Detector
from ftalign.models.hierarchy import LayerDetails
from ftalign.models.hybrid import Hybrid
from ftalign.models.model import Model
from ftalign.models.parts import PartsDetails
from ftalign.runtime import computing, pick_device
from ftalign.shapes import similarity
from ftalign.shapes.layout import Layout
from ftalign.streaming import Result, stream_results
from ftalign.workers import map_workers, worker_count

if TYPE_CHECKING:
    from ftalign.report import Report

WEIGHTS = Path(__file__).parent / "weights"
# Smaller faces cannot be told from noise, and the search grows as the inverse square of this.
SMALLEST_FACE = 12
# Pyramids have only the levels that faces this much larger or smaller than their boxes would need.
LEEWAY = 1.5


def model_path(model: str | PathLike[str]) -> Path:
    shipped = {path.stem: path for path in sorted(WEIGHTS.glob("*.safetensors"))}
    path = shipped.get(model, Path(model)) if isinstance(model, str) else Path(model)
    if not path.is_file():
        raise FileNotFoundError(f"{model}: not a model file, nor a shipped model ({', '.join(shipped)})")
    return path


def load(
    model: str | PathLike[str] = "hybrid", device: torch.device | str | None = None, compile: bool = False
) -> "Aligner":
    """A shipped model by name, or a saved one by path. `device=None` means CUDA if there is a card.

    `compile` runs it through `torch.compile`: the first calls then take minutes, and later ones are faster.
    """
    path, device = model_path(model), pick_device(device)
    with computing(device):
        return Aligner(read_model(path, Model).to(device), compile)


@dataclass(frozen=True)
class Search:
    """The detector's options."""

    min_size: float | None
    min_score: float
    rotations: Sequence[int] | None

    def __post_init__(self) -> None:
        if self.min_size is not None and not SMALLEST_FACE <= self.min_size < torch.inf:
            raise ValueError(f"min_size must be at least {SMALLEST_FACE} pixels, got {self.min_size}")
        if not 0 <= self.min_score <= 1:
            raise ValueError(f"min_score must be from 0 to 1, got {self.min_score}")
        if self.rotations is None:
            return
        turns = list(self.rotations) if isinstance(self.rotations, Iterable) else []
        if not turns or any(turn % 90 for turn in turns):
            raise ValueError(f"rotations must list multiples of 90 degrees, such as (0, 90), got {self.rotations}")
        object.__setattr__(self, "rotations", sorted({int(turn) % 360 for turn in turns}))


class Part(NamedTuple):
    """A batch's `Faces` columns if it has faces, their `rows` among the call's boxes, and its pictures' sizes."""

    columns: tuple[Tensor, ...] | None
    rows: Tensor | None
    sizes: list[tuple[int, int]]


class Aligner:
    """Finds faces and their landmarks. It keeps no state between calls, so threads can share one."""

    def __init__(self, model: Model, compile: bool = False) -> None:
        self.model, self.compiled = model, compile
        self._coarsest, self._sharpest = model.resolutions()
        if compile:
            check_compiler(self.device)
        self.report: Report | None = None
        """After `train`, how the model did on the groups that were kept back."""

    @property
    def device(self) -> torch.device:
        return self.model.landmarks.mean.device

    @property
    def layout(self) -> Layout:
        return self.model.layout

    def __repr__(self) -> str:
        return f"Aligner({self.model.method}, {len(self.layout)} points, on {self.device})"

    def __getstate__(self) -> bytes:
        # By value: multiprocessing would pass each of some 250 tensors as an open file of shared memory.
        return pickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    def _repr_html_(self) -> str:
        from ftalign.display.notebook import aligner_html

        return aligner_html(self)

    def __call__(
        self,
        images: Any,
        boxes: Any = None,
        *,
        image_index: Any = None,
        min_size: float | None = None,
        min_score: float = 0.5,
        bgr: bool = False,
        rotations: Sequence[int] | None = None,
    ) -> Faces:
        """Faces and landmarks in one picture or many: paths, arrays, tensors or PIL images.

        Without `boxes`, faces from `min_size` pixels wide are detected at each quarter turn in `rotations`,
        and kept from `min_score`. The first two default to the model's own: 40 and (0,) for faces.
        With `boxes`, there is exactly one row for each box, in the caller's order.
        They are an (n, 4) array for each picture, a flat (N, 4) array with `image_index`, or `Faces`.
        `bgr` says that colour arrays and tensors are in OpenCV's order.
        """
        pictures, search = Pictures(images, bgr), Search(min_size, min_score, rotations)
        if boxes is None and image_index is not None:
            raise ValueError("image_index says which image each box is in, but no boxes were given")
        with computing(self.device):
            seeds = None if boxes is None else read_seeds(boxes, image_index, len(pictures), self.device)
            return self._run(pictures, search, seeds, with_points=True)

    def detect(
        self,
        images: Any,
        *,
        min_size: float | None = None,
        min_score: float = 0.5,
        bgr: bool = False,
        rotations: Sequence[int] | None = None,
    ) -> Faces:
        """Boxes, scores and angles alone. Passing the result as `boxes` adds the points."""
        with computing(self.device):
            return self._run(Pictures(images, bgr), Search(min_size, min_score, rotations), None, with_points=False)

    def explain(
        self, images: Any, boxes: Any = None, *, image_index: Any = None, bgr: bool = False, **search: Any
    ) -> PartsDetails | list[LayerDetails]:
        """The maps behind the call with the same arguments, a row for each of its faces. For a few pictures."""
        landmarks, pictures = self.model.landmarks, Pictures(images, bgr)
        if isinstance(landmarks, Hybrid):
            raise ValueError("the hybrid model regresses its points without maps, so it has none to explain")
        with computing(self.device):
            boxes = self.detect(pictures.items, bgr=bgr, **search) if boxes is None else boxes
            seeds = read_seeds(boxes, image_index, len(pictures), self.device)
            if not len(seeds.boxes):
                raise ValueError("there is no face to explain")
            pyramid = build_pyramid(
                [grey for batch in pictures.batches(self.device) for grey in batch.stacks], self.device
            )
            return landmarks.explain(pyramid, seeds.image_index, seeds.frames())

    def stream(self, sources: Iterable[Any], batch_size: int | None = None, **options: Any) -> Iterator[Result]:
        """`(source, faces, error)` for each picture or `(picture, boxes)` pair, in order, in bounded memory.

        A bad input gives empty `faces` and its exception as `error`, and the rest go on. `options` are the call's.
        """
        nothing = self([], [], **options)
        return stream_results(self, nothing, sources, batch_size, options, self._finest_level(options.get("min_size")))

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file with all that the model needs."""
        write_model(self.model, path)

    def find(self, pyramid: Pyramid, search: Search) -> Seeds:
        """The detector alone, on pictures that are already packed."""
        if self.model.detector is None:
            raise ValueError("this model has no detector, so it needs boxes")
        found = self.model.detector(pyramid, search.min_size, search.min_score, search.rotations)
        return Seeds(found.image_index, similarity.to_boxes(found.poses), found.scores, similarity.roll_of(found.poses))

    def _run(self, pictures: Pictures, search: Search, seeds: Seeds | None, with_points: bool) -> Faces:
        device, total = self.device, len(pictures)
        depth = level_for(LEEWAY * (seeds.largest if seeds else MAX_COORDINATE) / self._coarsest)

        def run(batch: Batch) -> Part:
            with torch.inference_mode(), fusing(self.compiled):
                pyramid, rows = build_pyramid(batch.stacks, device, depth), None
                local = seeds or self.find(pyramid, search)
                if seeds is not None and len(pyramid) < total:
                    rows, local = seeds.within(batch.first, len(pyramid))
                if not len(local.boxes):
                    return Part(None, rows, pyramid.host_sizes)
                columns = *self._align(pyramid, local, with_points), local.image_index + batch.first
            return Part(columns, rows, pyramid.host_sizes)

        workers = worker_count(device, self.compiled) if total > 1 else 1
        batches = pictures.batches(device, workers, 0 if seeds else self._finest_level(search.min_size))
        batches = sent_ahead(batches, device) if total > 1 else batches
        done = map_workers(partial(_within_memory, run), batches, workers, Batch.weight)
        parts = list(chain.from_iterable(done))
        # Joined outside inference mode, so that callers get ordinary tensors.
        found = zip(*(part.columns for part in parts if part.columns), strict=True)
        columns = [torch.cat(column) for column in found] or self._no_columns(with_points)
        sizes = tuple(size for part in parts for size in part.sizes)
        faces = Faces(*columns, self.layout, sizes, self.model.landmarks.mean)  # type: ignore[call-arg, arg-type]
        rows = [part.rows for part in parts if part.rows is not None]
        return faces[torch.cat(rows).argsort()] if rows else faces

    def _finest_level(self, min_size: float | None) -> int:
        """Of a pyramid, for the smallest face that the detector can find.

        Boxes are not asked, since a face's pixels would then depend on which others came with it.
        """
        if not isinstance(detector := self.model.detector, Detector):
            return 0
        return level_for((min_size or detector.min_size) / LEEWAY / self._sharpest)

    def _no_columns(self, with_points: bool) -> list[Tensor]:
        count, none = len(self.layout) * with_points, self.model.landmarks.mean.new_zeros
        return [none(0, count, 2), none(0, 4), none(0), none(0), none(0, count), none(0), none(0, dtype=torch.long)]

    def _align(self, pyramid: Pyramid, seeds: Seeds, with_points: bool) -> tuple[Tensor, ...]:
        """All of `Faces`' columns but the last."""
        count, angles = len(seeds.boxes), seeds.angles
        if with_points:
            points, quality, confidence, _, angles = self.model(pyramid, seeds.image_index, seeds.boxes, angles)[0]
        else:
            points, confidence = angles.new_zeros(count, 0, 2), angles.new_zeros(count, 0)
            quality = angles.new_full((count,), torch.nan)
        return points, seeds.boxes, seeds.scores, quality, confidence, angles


def _within_memory(run: Callable[[Batch], Part], batch: Batch) -> list[Part]:
    """Run a batch, or its halves if the device has no room for it."""
    try:
        return [run(batch)]
    except torch.OutOfMemoryError:
        if not (halves := batch.halves()):
            raise
    # Only here has the traceback let go of the failed run's tensors.
    return [part for half in halves for part in _within_memory(run, half)]
