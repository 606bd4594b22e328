"""dlib with its 100 MB model, behind the interfaces that the benchmark measures."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

import dlib
import numpy as np
import torch
from torch import Tensor

from ftalign import Dataset

# Located by its metadata, because importing the package needs the retired pkg_resources.
MODEL = Path(
    str(
        distribution("face_recognition_models").locate_file(
            "face_recognition_models/models/shape_predictor_68_face_landmarks.dat"
        )
    )
)


def rectangles(boxes: Tensor) -> list:
    return [dlib.rectangle(*box) for box in boxes.round().int().tolist()]


def _stacked(shapes: list) -> Tensor:
    points = [[(point.x, point.y) for point in shape.parts()] for shape in shapes]
    return torch.tensor(points).float() if points else torch.zeros(0, 68, 2)


def train_dlib(data: Dataset) -> Callable[[list[np.ndarray], Tensor], Tensor]:
    """A predictor trained from the data's boxes with dlib's default options, on mirrored pictures too."""
    pictures, objects = [], []
    for row, (points, box) in enumerate(zip(data.points, data.start_boxes(), strict=True)):
        picture = data.read_picture(row).numpy()
        flip, across = torch.tensor([-1, 1]), torch.tensor([picture.shape[1] - 1, 0])
        mirrored = data.layout.mirrored(points) + across, (box.view(2, 2) * flip + across).sort(0).values.flatten()
        pictures += [picture, picture[:, ::-1].copy()]
        for shape, corners in ((points, box), mirrored):
            parts = dlib.points([dlib.point(*point) for point in shape.round().int().tolist()])
            objects.append([dlib.full_object_detection(rectangles(corners[None])[0], parts)])
    options = dlib.shape_predictor_training_options()
    options.oversampling_amount, options.num_threads = 10, torch.get_num_threads()
    return partial(_place, dlib.train_shape_predictor(pictures, objects, options))


def _place(predictor: Callable, pictures: list[np.ndarray], boxes: Tensor) -> Tensor:
    return _stacked(list(map(predictor, pictures, rectangles(boxes), strict=True)))


class Dlib:
    def __init__(self) -> None:
        self.predictor = dlib.shape_predictor(str(MODEL))
        self.detector = dlib.get_frontal_face_detector()

    def place(self, pictures: list[np.ndarray], boxes: Tensor) -> Tensor:
        return _place(self.predictor, pictures, boxes)

    def align(self, picture: np.ndarray, upsampling: int) -> list:
        """One upsampling finds faces from 40 pixels, and none from 80."""
        return [self.predictor(picture, box) for box in self.detector(picture, upsampling)]

    def chips(self, photos: list[np.ndarray]) -> Callable[[], object]:
        """A job that cuts an aligned crop of each face, which has been found already."""
        faces = [(photo, shape) for photo in photos for shape in self.align(photo, 0)]
        return lambda: [dlib.get_face_chip(photo, shape, 112) for photo, shape in faces]

    def points(self, picture: np.ndarray) -> Tensor:
        """(n, 68, 2), without upsampling, which on large faces is dlib's better setting."""
        return _stacked(self.align(picture, 0))

    def detect(self, pictures: list[np.ndarray], low_scores: bool) -> list[Tensor]:
        found = (zip(*self.detector.run(picture, 1, -1 if low_scores else 0), strict=True) for picture in pictures)
        rows = ([(box.left(), box.top(), box.right(), box.bottom(), score) for box, score, _ in one] for one in found)
        return [torch.tensor(table).view(-1, 5) for table in rows]
