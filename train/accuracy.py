"""The accuracy figures. docs/benchmarks.md defines them."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from ftalign import Aligner, Dataset, evaluate
from ftalign.io.images import read_grey
from ftalign.shapes import similarity
from train.data import pictures_without_faces

# From (H, W) uint8 pictures and their (N, 4) boxes to (N, K, 2) points.
Place = Callable[[list[np.ndarray], Tensor], Tensor]
# From a picture, its (K, 2) points and its (4,) box, to altered ones.
Change = Callable[[np.ndarray, Tensor, Tensor, np.random.Generator], tuple[np.ndarray, Tensor, Tensor]]
PICTURES_AT_ONCE = 32
MASK_GREY = 215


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
    turn = cv2.getRotationMatrix2D(((box[:2] + box[2:]) / 2).tolist(), float(random.choice([-30, 30])), 1)
    return cv2.warpAffine(picture, turn, picture.shape[::-1]), similarity.apply(torch.tensor(turn).float(), points), box


def reduced(picture: np.ndarray, points: Tensor, box: Tensor, random: np.random.Generator, width: int = 48) -> tuple:
    """Until the box is `width` pixels wide."""
    zoom = width / float(box[2] - box[0])
    small = cv2.resize(picture, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    return small, (points + 0.5) * zoom - 0.5, (box + 0.5) * zoom - 0.5


def covered(data: Path) -> Change:
    """A square of a fifth of the box's area, anywhere in the box, cut from a test picture without faces."""
    paths = pictures_without_faces(data, test=True)

    def change(picture: np.ndarray, points: Tensor, box: Tensor, random: np.random.Generator) -> tuple:
        side, source = (
            round(float(0.2 * (box[2:] - box[:2]).prod()) ** 0.5),
            read_grey(paths[random.integers(len(paths))]),
        )
        top, left = (random.integers(max(1, length - side)) for length in source.shape)
        x, y = (max(0, round(random.uniform(float(box[axis]), float(box[axis + 2]) - side))) for axis in (0, 1))
        hidden = picture.copy()
        square = hidden[y : y + side, x : x + side]
        square[:] = np.pad(source[top:, left:], (0, side), "reflect")[: square.shape[0], : square.shape[1]]
        return hidden, points, box

    return change


def masked(picture: np.ndarray, points: Tensor, box: Tensor, random: np.random.Generator) -> tuple:
    return with_mask(picture, points.numpy()), points, box


def with_mask(picture: np.ndarray, points: np.ndarray) -> np.ndarray:
    return cv2.fillPoly(picture.copy(), [points[[*range(1, 16), 28]].round().astype(np.int32)], (MASK_GREY,))


CHANGES: dict[str, Change] = {
    "boxes moved by 20%": moved,
    "boxes 25% taller": taller,
    "enlarged 5x, with noise": enlarged,
    "rolled by 30 degrees": rolled,
    "reduced to a box of 48 pixels": reduced,
}


def errors(place: Place, data: Dataset, change: Change = unchanged) -> Tensor:
    """(N, K) errors in percent of the normalising distance, from the data's boxes."""
    random, boxes, found = np.random.default_rng(0), data.start_boxes(), []
    for rows in torch.arange(len(data)).split(PICTURES_AT_ONCE):
        changed = [change(data.read_picture(n).numpy(), data.points[n], boxes[n], random) for n in rows.tolist()]
        pictures, points, starts = zip(*changed, strict=True)
        altered = data[rows].with_points(torch.stack(points), data.layout)
        found.append(altered.errors(place(list(pictures), torch.stack(starts))))
    return torch.cat(found)


def nme(place: Place, data: Dataset, change: Change = unchanged) -> float:
    return float(errors(place, data, change).mean())


def found(aligner: Aligner, data: Dataset) -> float:
    return evaluate(aligner, data).found or 0.0
