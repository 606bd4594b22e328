"""The accuracy figures. docs/benchmarks.md defines them."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from ftalign import Aligner, Dataset, evaluate
from ftalign.shapes import similarity
from train.data import pictures_without_faces
from train.fddb import read_fddb, recall

# From (H, W) uint8 pictures and their (N, 4) boxes to (N, K, 2) points.
Place = Callable[[list[np.ndarray], Tensor], Tensor]
# From a picture, its (K, 2) points and its (4,) box, to altered ones.
Change = Callable[[np.ndarray, Tensor, Tensor, np.random.Generator], tuple[np.ndarray, Tensor, Tensor]]
PICTURES_AT_ONCE = 32


def placer(aligner: Aligner) -> Place:
    return lambda pictures, boxes: aligner(pictures, boxes[:, None]).points.cpu()


def unchanged(picture: np.ndarray, points: Tensor, box: Tensor, random: np.random.Generator) -> tuple:
    return picture, points, box


def moved(picture: np.ndarray, points: Tensor, box: Tensor, random: np.random.Generator) -> tuple:
    direction = random.uniform(0, 2 * np.pi)
    shift = 0.2 * (box[2] - box[0]) * torch.tensor([np.cos(direction), np.sin(direction)] * 2).float()
    return picture, points, box + shift


def moved_in_x(share: float) -> Change:
    direction = torch.tensor([1, 0, 1, 0])
    return lambda picture, points, box, random: (picture, points, box + share * (box[2] - box[0]) * direction)


def taller(picture: np.ndarray, points: Tensor, box: Tensor, random: np.random.Generator) -> tuple:
    """Other detectors take in the forehead."""
    return picture, points, box - 0.25 * (box[3] - box[1]) * torch.tensor([0, 1, 0, 0])


def enlarged(picture: np.ndarray, points: Tensor, box: Tensor, random: np.random.Generator) -> tuple:
    large = cv2.resize(picture, None, fx=5, fy=5, interpolation=cv2.INTER_CUBIC)
    noisy = large + 8 * random.standard_normal(large.shape, dtype=np.float32)
    return noisy.round().clip(0, 255).astype(np.uint8), points * 5 + 2, box * 5 + 2


def rolled(picture: np.ndarray, points: Tensor, box: Tensor, random: np.random.Generator) -> tuple:
    """Turned 30 degrees either way about the centre of the box, which stays as it is."""
    turn = cv2.getRotationMatrix2D(((box[:2] + box[2:]) / 2).tolist(), random.choice([-30.0, 30.0]), 1)
    return cv2.warpAffine(picture, turn, picture.shape[::-1]), similarity.apply(torch.tensor(turn).float(), points), box


CHANGES: dict[str, Change] = {
    "boxes moved by 20%": moved,
    "boxes 25% taller": taller,
    "enlarged 5x, with noise": enlarged,
    "rolled by 30 degrees": rolled,
}


def errors(place: Place, data: Dataset, change: Change = unchanged) -> Tensor:
    """(N, K) errors in percent of the normalising distance, from the data's boxes."""
    random, boxes, found = np.random.default_rng(0), data.start_boxes(), []
    for rows in torch.arange(len(data)).split(PICTURES_AT_ONCE):
        changed = [change(data.read_picture(n).numpy(), data.points[n], boxes[n], random) for n in rows.tolist()]
        pictures, points, starts = zip(*changed, strict=True)
        truth = torch.stack(points)
        distances = (place(list(pictures), torch.stack(starts)) - truth).norm(dim=2)
        found.append(100 * distances / data.layout.normalising_distance(truth)[:, None])
    return torch.cat(found)


def nme(place: Place, data: Dataset, change: Change = unchanged) -> float:
    return float(errors(place, data, change).mean())


def found(aligner: Aligner, data: Dataset) -> float:
    return evaluate(aligner, data).found or 0.0


def fddb_recall(aligner: Aligner, data: Path) -> float:
    photos = read_fddb(data / "fddb" / "test")
    faces = aligner.detect([photo.path for photo in photos], min_score=0).to("cpu")
    return 100 * recall(photos, faces.boxes, faces.scores, faces.image_index)


def false_faces(aligner: Aligner, data: Path) -> float:
    faces = aligner.detect(pictures_without_faces(data, test=True))
    return len(faces) / faces.num_images
