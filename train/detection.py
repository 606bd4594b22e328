"""The detection figures. docs/benchmarks.md defines them."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np
import torch
from torch import Tensor

from ftalign import Aligner, Dataset
from ftalign.io.images import read_grey
from ftalign.kernels.suppression import box_overlap
from train.accuracy import with_mask
from train.fddb import MATCH, Photo, recall

# From (H, W) uint8 pictures, and whether to keep low scores, to each picture's (n, 5) boxes and scores.
type Detect = Callable[[list[np.ndarray], bool], list[Tensor]]
# From a picture, its (68, 2) points, its (4,) box and a number for the face, to an altered picture and its box.
type Hardship = Callable[[np.ndarray, np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray]]
PROFILE = 60


def detecting(aligner: Aligner) -> Detect:
    def detect(pictures: list[np.ndarray], low_scores: bool) -> list[Tensor]:
        found = aligner.detect(pictures, min_score=0 if low_scores else 0.5).to("cpu")
        return [torch.cat([faces.boxes, faces.scores[:, None]], 1) for faces in found.per_image()]

    return detect


def _read(paths: Iterable[Path]) -> list[np.ndarray]:
    return [read_grey(path).numpy() for path in paths]


def _rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def fddb_recall(detect: Detect, photos: Sequence[Photo]) -> float:
    found = detect(_read(photo.path for photo in photos), True)
    table, index = torch.cat(found), torch.repeat_interleave(torch.tensor(list(map(len, found))))
    return 100 * recall(photos, table[:, :4], table[:, 4], index)


def false_faces(detect: Detect, paths: Sequence[Path]) -> float:
    return fmean(map(len, detect(_read(paths), False)))


def seen(detect: Detect, pictures: Sequence[np.ndarray], boxes: Iterable[np.ndarray]) -> np.ndarray:
    """(N,): whether a box at the default score meets each picture's listed box."""
    pairs = zip(detect(list(pictures), False), boxes, strict=True)
    return np.array([bool((box_overlap(found[:, :4], torch.tensor(box)) >= MATCH).any()) for found, box in pairs])


def fairface_shares(detect: Detect, data: Path) -> dict[str, dict[str, float]]:
    """The percentage of crops with a face: of all, and by each value of the set's race, gender and age."""
    rows = _rows(data / "fairface" / "test_groups.csv")
    outcomes: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for row, found in zip(
        rows, detect(_read(data / "fairface" / "test" / row["image"] for row in rows), False), strict=True
    ):
        for column, value in {"all": "all", **{key: row[key] for key in ("race", "gender", "age")}}.items():
            outcomes[column][value].append(bool(len(found)))
    return {
        column: {value: 100 * fmean(hits) for value, hits in sorted(groups.items())}
        for column, groups in outcomes.items()
    }


def profiles(data: Path, part: str) -> tuple[list[Path], list[np.ndarray]]:
    """AFLW's pictures and boxes with a yaw of over 60 degrees."""
    turned = {row["image"] for row in _rows(data / "aflw" / f"{part}_poses.csv") if abs(float(row["yaw"])) > PROFILE}
    rows = [row for row in _rows(data / "aflw" / f"{part}_boxes.csv") if row["image"] in turned]
    boxes = [np.array([row[key] for key in ("x1", "y1", "x2", "y2")], np.float32) for row in rows]
    return [data / "aflw" / part / row["image"] for row in rows], boxes


def profiles_seen(detect: Detect, paths: Sequence[Path], boxes: Sequence[np.ndarray]) -> float:
    return 100 * float(seen(detect, _read(paths), boxes).mean())


def masked(picture: np.ndarray, points: np.ndarray, box: np.ndarray, number: int) -> tuple[np.ndarray, np.ndarray]:
    return with_mask(picture, points), box


def rolled(picture: np.ndarray, points: np.ndarray, box: np.ndarray, number: int) -> tuple[np.ndarray, np.ndarray]:
    turn = cv2.getRotationMatrix2D(((box[:2] + box[2:]) / 2).tolist(), 45 * (-1) ** number, 1)
    return cv2.warpAffine(picture, turn, picture.shape[::-1]), box


def in_haze(picture: np.ndarray, points: np.ndarray, box: np.ndarray, number: int) -> tuple[np.ndarray, np.ndarray]:
    return (200 + 0.15 * picture).round().astype(np.uint8), box


def cut_off(picture: np.ndarray, points: np.ndarray, box: np.ndarray, number: int) -> tuple[np.ndarray, np.ndarray]:
    """On the left, top, right and bottom in turn."""
    region, side = np.array([0, 0, *picture.shape[::-1]]), number % 4
    region[side] = max(round(0.7 * box[side] + 0.3 * box[(side + 2) % 4]), 0)
    return picture[region[1] : region[3], region[0] : region[2]], box - np.tile(region[:2], 2).astype(np.float32)


HARDSHIPS: dict[str, Hardship] = {
    "masked": masked,
    "rolled by 45 degrees": rolled,
    "in haze": in_haze,
    "30% cut off": cut_off,
}


def still_seen(detect: Detect, data: Dataset) -> Iterator[tuple[str, float]]:
    """For each hardship, the percentage of the faces that are seen when clean and are seen with it too."""
    pictures, boxes = [data.read_picture(row).numpy() for row in range(len(data))], data.start_boxes().numpy()
    rows = seen(detect, pictures, boxes).nonzero()[0].tolist()
    for name, hardship in HARDSHIPS.items():
        changed = (hardship(pictures[row], data.points[row].numpy(), boxes[row], row) for row in rows)
        yield name, 100 * float(seen(detect, *zip(*changed, strict=True)).mean())
