"""The photos that the network detector learns from, with every face as the detector's own square.

Few of the sets have points. The squares of the others are model-labelled: the shipped landmark model is fitted from
the listed box, and where that fit is in doubt, the box is moved as the sure fits of its set were.
"""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import cv2
import numpy as np
import torch
from torch import Tensor

import ftalign
from ftalign.io.images import read_grey
from ftalign.kernels.suppression import box_overlap
from ftalign.shapes import similarity
from train.data import pictures_without_faces
from train.fddb import read_fddb

# One in this many groups of each set is kept back. Of FDDB it is one in four, since recall is judged on it.
KEPT_BACK, FDDB_KEPT_BACK = 10, 4
FAIRFACE_CROPS = 16000
# Larger crowds hold little but faces that are too small to learn from.
MAX_FACES = 200
MAX_PIXELS = 380_000
# In pixels: photos are reduced until their smaller faces are this wide, and faces under the second are not fitted.
USEFUL_WIDTH, FITTED_WIDTH = 44, 20
SURE_QUALITY, SURE_OVERLAP = 0.7, 0.55


class Photo(NamedTuple):
    """An (H, W) uint8 picture, its faces' (n, 2, 3) squares, and (n,) whether each comes from points.

    If not `complete`, it may hold other faces.
    """

    source: str
    picture: Tensor
    transforms: Tensor
    precise: Tensor
    complete: bool
    kept_back: bool


def read_photos(data: Path, originals: Path) -> list[Photo]:
    """docs/recipes.md describes both folders."""
    aligner = ftalign.load(device="cpu")
    squares = Squares(aligner.model.landmarks.mean)
    photos = [
        *_from_points("300w", ftalign.read_dataset(data / "300w" / "train"), squares),
        *_from_points("300w_lp", _table(data / "300w_lp", "train_points.csv"), squares),
        *_from_points("aflw", _table(data / "aflw", "train_projected.csv"), squares),
        *_fitted(list(_wider(originals)), aligner, squares),
        *_fitted(list(_fddb(data / "fddb" / "train")), aligner, squares),
        *_fitted(list(_fairface(originals / "fairface")), aligner, squares),
    ]
    nothing = torch.zeros(0, 2, 3), torch.zeros(0, dtype=torch.bool)
    for path in pictures_without_faces(data, test=False):
        photos.append(Photo("no_faces", read_grey(path), *nothing, True, _kept_back(path.name, KEPT_BACK // 2)))
    return photos


class Squares:
    """Makes squares of shapes, such that the (K, 2) `mean` gets the unit square."""

    def __init__(self, mean: Tensor) -> None:
        self.mean = mean
        self.to_unit = similarity.invert(self._tight(mean[None]))

    def __call__(self, shapes: Tensor) -> Tensor:
        return similarity.compose(self._tight(shapes), self.to_unit)

    def _tight(self, shapes: Tensor) -> Tensor:
        """A least-squares fit gives the roll alone, since it would shrink on a profile."""
        fits = similarity.fit(self.mean, shapes)
        corner, opposite = similarity.bounding_boxes(similarity.apply(similarity.invert(fits), shapes)).chunk(2, 1)
        sides = (opposite - corner).amax(1)
        return similarity.compose(fits, similarity.from_pose((corner + opposite) / 2, sides, torch.zeros_like(sides)))


def _kept_back(group: str, one_in: int = KEPT_BACK) -> bool:
    return crc32(group.encode()) % one_in == 0


def _table(folder: Path, name: str) -> ftalign.Dataset:
    with (folder / name).open(encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    points = np.array([row[1:] for row in rows], np.float32).reshape(len(rows), -1, 2)
    return ftalign.Dataset([folder / "train" / row[0] for row in rows], points)


def _from_points(source: str, data: ftalign.Dataset, squares: Squares) -> Iterator[Photo]:
    for row, square in enumerate(squares(data.points)):
        # The turned heads are rendered from AFW's photos, and must be kept back with them.
        group = Path(data.name(row)).stem.removeprefix("AFW_").split("_")[0]
        yield _reduced(
            Photo(source, data.read_picture(row), square[None], torch.tensor([True]), False, _kept_back(group))
        )


def _guessed(source: str, path: Path, picture: Tensor, transforms: Tensor, one_in: int = KEPT_BACK) -> Photo:
    unsure = torch.zeros(len(transforms), dtype=torch.bool)
    return _reduced(Photo(source, picture, transforms, unsure, source != "fairface", _kept_back(path.name, one_in)))


def _wider(originals: Path) -> Iterator[Photo]:
    for path in sorted((originals / "wider").rglob("*.jpg")):
        lines = (originals / "labels" / f"{path.stem}.txt").read_text(encoding="utf-8").splitlines()
        if 0 < len(lines) <= MAX_FACES:
            picture = read_grey(path)
            boxes = torch.tensor([[float(value) for value in line.split()[1:5]] for line in lines])
            x, y, width, height = (boxes * torch.tensor(picture.shape[::-1]).repeat(2)).unbind(1)
            # A box's height says more of a face's size than its width, which halves in profile.
            sides = (0.8 * height).maximum(0.9 * width).clamp_min(1)
            centres = torch.stack([x, y + 0.1 * height], 1) - 0.5
            yield _guessed("wider", path, picture, similarity.from_pose(centres, sides, torch.zeros_like(x)))


def _fddb(folder: Path) -> Iterator[Photo]:
    in_head = similarity.from_pose(torch.tensor([0.0, 0.2]), torch.tensor(0.77), torch.tensor(0.0))
    for photo in read_fddb(folder):
        squares = similarity.compose(photo.head_poses(), in_head)
        yield _guessed("fddb", photo.path, read_grey(photo.path), squares, FDDB_KEPT_BACK)


def _fairface(folder: Path) -> Iterator[Photo]:
    square = similarity.from_pose(torch.tensor([[111.5, 125.0]]), torch.tensor([160.0]), torch.zeros(1))
    for path in sorted(folder.glob("*.jpg"))[:FAIRFACE_CROPS]:
        yield _guessed("fairface", path, read_grey(path), square)


def _reduced(photo: Photo) -> Photo:
    """All photos must fit one pyramid. Those that give background keep some of their size."""
    height, width = photo.picture.shape
    zoom = (1 if photo.complete else 1.6) * USEFUL_WIDTH / float(similarity.scale_of(photo.transforms).quantile(0.2))
    zoom = min(max(zoom, 480 / max(height, width) * photo.complete), (MAX_PIXELS / (height * width)) ** 0.5)
    if zoom > 0.9:
        return photo
    picture = cv2.resize(photo.picture.numpy(), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    transforms = photo.transforms * zoom
    transforms[..., 2] += (zoom - 1) / 2
    return photo._replace(picture=torch.from_numpy(picture), transforms=transforms)


def _fitted(photos: list[Photo], aligner: ftalign.Aligner, squares: Squares) -> Iterator[Photo]:
    guessed, counts = torch.cat([photo.transforms for photo in photos]), [len(photo.transforms) for photo in photos]
    boxes, large = similarity.to_boxes(guessed), similarity.scale_of(guessed) >= FITTED_WIDTH
    index = torch.repeat_interleave(torch.tensor(counts))
    faces = aligner([photo.picture for photo in photos], boxes[large], image_index=index[large])
    fitted, sure = guessed.clone(), large.clone()
    fitted[large] = squares(faces.points)
    sure[large] = faces.quality > SURE_QUALITY
    sure &= box_overlap(boxes, similarity.to_boxes(fitted)) > SURE_OVERLAP
    moves = similarity.compose(similarity.invert(guessed[sure]), fitted[sure])
    usual = similarity.from_pose(moves[..., 2].median(0).values, similarity.scale_of(moves).median(), torch.tensor(0.0))
    transforms = torch.where(sure[:, None, None], fitted, similarity.compose(guessed, usual))
    for photo, squares_of_one, precise in zip(photos, transforms.split(counts), sure.split(counts), strict=True):
        yield photo._replace(transforms=squares_of_one.clone(), precise=precise.clone())
