"""Loading a model and running it."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch

from ftalign.backend.code_cache import check_compiler
from ftalign.backend.devices import computing, pick_device
from ftalign.backend.transfer import upload
from ftalign.display.markup import facts
from ftalign.faces import Faces
from ftalign.io.images import Reading
from ftalign.kernels.pyramid import build_pyramid
from ftalign.models.description import describe_model
from ftalign.models.hierarchy.network import LayerDetails
from ftalign.models.hybrid import Hybrid
from ftalign.models.model import Model
from ftalign.models.parts import PartsDetails
from ftalign.models.shipped import FaceDetector, carrying, face_detector, model_path
from ftalign.models.storage import read_model, write_model
from ftalign.pipeline.batches import as_grey, uploaded_ahead
from ftalign.pipeline.boxes import GivenBoxes, given_boxes, read_boxes
from ftalign.pipeline.pictures import Pictures
from ftalign.pipeline.runner import Runner, named
from ftalign.pipeline.search import Search
from ftalign.pipeline.streaming import Result, stream_results
from ftalign.shapes import similarity
from ftalign.shapes.layout import Layout

if TYPE_CHECKING:
    from ftalign.evaluation.report import Report


def load(
    model: str | PathLike[str] = "hybrid",
    device: torch.device | str | None = None,
    compile: bool = False,
    *,
    detector: FaceDetector | None = None,
) -> Aligner:
    """A shipped model by name, or a saved one by path. `device=None` means CUDA if there is a GPU.

    `compile` builds it as native code: the first calls take minutes, unless the cache has that code already.
    `detector` puts the shipped "network" or "cascade" in the place of a face model's own.

    >>> aligner = ftalign.load("parts", detector="network")
    """
    path, device = model_path(model), pick_device(device)
    with computing(device):
        loaded = read_model(path, Model)
        return Aligner((loaded if detector is None else carrying(loaded, face_detector(detector))).to(device), compile)


class Aligner:
    """Finds faces and their landmarks. It keeps no state between calls, so threads can share one."""

    def __init__(self, model: Model, compile: bool = False) -> None:
        self.model, self.compiled = model, compile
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

    def to(self, device: torch.device | str) -> Self:
        """Move this aligner to `device`, as a torch module moves, and return it.

        >>> aligner.to("cpu").device
        device(type='cpu')
        """
        device = pick_device(device)
        if self.compiled:
            check_compiler(device)
        with computing(device):
            self.model.to(device)
        return self

    def __repr__(self) -> str:
        return f"Aligner({self.model.method}, {len(self.layout)} points, on {self.device})"

    def __getstate__(self) -> bytes:
        # By value: multiprocessing would pass each of some 250 tensors as an open file of shared memory.
        return pickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    def _repr_html_(self) -> str:
        return facts(repr(self), describe_model(self.model))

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
        max_faces: int | None = None,
        min_quality: float | None = None,
    ) -> Faces:
        """Faces and landmarks in one picture or many: paths, encoded bytes, open files, arrays, tensors or PIL images.

        Without `boxes`, faces from `min_size` pixels wide are detected at each quarter turn in `rotations`,
        and kept from `min_score`. The first two default to the model's own: 40 and (0,) for faces.
        Of those whose fits reach `min_quality`, each picture keeps the `max_faces` with the highest scores. A model
        of one object a picture keeps one by default, and ranks by score times quality.
        With `boxes`, there is exactly one row for each box, in the caller's order.
        They are an (n, 4) array, dlib's rectangles or None for each picture, a flat (N, 4) array with `image_index`,
        or `Faces`. A fifth column holds scores.
        `bgr` says that colour arrays and tensors are in OpenCV's order.

        >>> aligner([portrait, portrait]).points.shape
        torch.Size([2, 68, 2])
        """
        pictures, search = (
            Pictures(images, Reading(bgr, self.model.grey_weights)),
            Search(min_size, min_score, rotations, max_faces, min_quality),
        )
        if boxes is None and image_index is not None:
            raise ValueError("image_index says which image each box is in, but no boxes were given")
        with computing(self.device):
            given = None if boxes is None else given_boxes(boxes, image_index, len(pictures))
            return self._run(pictures, search, given, with_points=True)

    def detect(
        self,
        images: Any,
        *,
        min_size: float | None = None,
        min_score: float = 0.5,
        bgr: bool = False,
        rotations: Sequence[int] | None = None,
        max_faces: int | None = None,
    ) -> Faces:
        """Boxes, scores and angles alone. Passing the result as `boxes` adds the points.

        >>> aligner.detect(portrait, min_size=80).boxes.shape
        torch.Size([1, 4])
        """
        search = Search(min_size, min_score, rotations, max_faces)
        with computing(self.device):
            return self._run(Pictures(images, Reading(bgr, self.model.grey_weights)), search, None, with_points=False)

    def explain(
        self, images: Any, boxes: Any = None, *, image_index: Any = None, bgr: bool = False, **search: Any
    ) -> PartsDetails | list[LayerDetails]:
        """The maps behind the call with the same arguments, a row for each of its faces. For a few pictures.

        >>> len(ftalign.load("parts").explain(portrait).names)
        9
        """
        landmarks, pictures = self.model.landmarks, Pictures(images, Reading(bgr, self.model.grey_weights))
        if isinstance(landmarks, Hybrid):
            raise ValueError("the hybrid model regresses its points without maps, so it has none to explain")
        with computing(self.device):
            boxes = self(pictures.items, bgr=bgr, **search) if boxes is None else boxes
            given = given_boxes(boxes, image_index, len(pictures))
            if not len(given.rows):
                raise ValueError("there is no face to explain")
            stacks = (stack for batch in pictures.batches(self.device) for stack in batch.stacks)
            pyramid = build_pyramid(list(map(as_grey, stacks)), self.device)
            given.check_against(pyramid.host_sizes)
            starts = read_boxes(boxes, image_index, len(pictures), self.device)
            return landmarks.explain(pyramid, starts.image_index, similarity.from_boxes(starts.boxes, starts.angles))

    def stream(
        self,
        sources: Iterable[Any],
        batch_size: int | None = None,
        *,
        min_size: float | None = None,
        min_score: float = 0.5,
        bgr: bool = False,
        rotations: Sequence[int] | None = None,
        max_faces: int | None = None,
        min_quality: float | None = None,
    ) -> Iterator[Result]:
        """`(source, faces, error)` for each picture or `(picture, boxes)` pair, in order, in bounded memory.

        A bad input gives empty `faces` and its exception as `error`, and the rest go on. The options are the call's.

        >>> [(len(faces), error is None) for _, faces, error in aligner.stream([portrait, "gone.jpg"])]
        [(1, True), (0, False)]
        """
        runner = Runner(self.model, self.compiled, Search(min_size, min_score, rotations, max_faces, min_quality))
        return stream_results(runner, sources, batch_size, Reading(bgr, self.model.grey_weights))

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file with all that the model needs."""
        write_model(self.model, path)

    def export(
        self,
        path: str | PathLike[str],
        *,
        boxes: bool = False,
        min_size: float | None = None,
        min_score: float = 0.5,
        rotations: Sequence[int] | None = None,
        max_faces: int | None = None,
        min_quality: float | None = None,
    ) -> None:
        """Write a hybrid model as one ONNX file, from an (H, W, 3) uint8 RGB "image" to the fields of `Faces`.

        The call's options are fixed in it. With `boxes` it has no detector, and takes (N, 4) float32 "boxes" as well.
        This needs the extra `ftalign[export]`, and takes about a minute.

        >>> aligner.export("faces.onnx", min_size=80)  # doctest: +SKIP
        """
        from ftalign.export.writing import write_onnx

        write_onnx(self.model, Path(path), boxes, Search(min_size, min_score, rotations, max_faces, min_quality))

    def _run(self, pictures: Pictures, search: Search, boxes: GivenBoxes | None, with_points: bool) -> Faces:
        runner, total, results = Runner(self.model, self.compiled, search, with_points), len(pictures), []
        batches = pictures.batches(self.device, workers := runner.workers(total), 0 if boxes else runner.finest_level())
        for result in runner.run(uploaded_ahead(batches, self.device) if total > 1 else batches, boxes, workers):
            if result.error is not None:
                raise named(result.error, pictures.name(result.first))
            results.append(result)
        faces = runner.joined(results)
        if boxes is None:
            return faces
        boxes.check_against(faces.image_sizes)
        return faces if boxes.order is None else faces[upload(boxes.order, self.device)]
