"""Made-up leaves with landmarks, to practise training on."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ftalign.data.labels import tps
from ftalign.data.labels.specimens import Axes, Labels, Specimen
from ftalign.io.atomic import write_whole

# The base of the blade, then tips and notches clockwise.
LEFT_SIDE = [(-0.75, 0.4), (-0.45, 0.1), (-0.9, -0.4), (-0.25, -0.3)]
OUTLINE = np.array([(0, 0.55), *LEFT_SIDE, (0, -1), *((-x, y) for x, y in reversed(LEFT_SIDE))])
WIDTH, HEIGHT = 400, 320
LABELLED, UNLABELLED = 40, 8
MILLIMETRES_A_PIXEL = 0.25
# This leaf has two labels swapped, for the report to find.
SWAPPED = 7


def leaves(count: int, random: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(H, W, 3) pictures and their (10, 2) points."""
    for _ in range(count):
        shape = OUTLINE * random.normal(1, 0.07, 2) + random.normal(0, 0.04, OUTLINE.shape)
        turn = cv2.getRotationMatrix2D((0, 0), random.normal(0, 8), random.uniform(105, 130))[:, :2]
        points = shape @ turn.T + random.normal((WIDTH / 2, HEIGHT / 2 + 10), 8)
        picture = np.full((HEIGHT, WIDTH, 3), random.uniform(200, 240) * np.array([1, 0.98, 0.92]), np.uint8)
        colour, fixed = random.uniform((120, 75, 30), (165, 110, 60)), np.rint(points * 16).astype(np.int32)
        cv2.fillPoly(picture, [fixed], colour.tolist(), cv2.LINE_AA, 4)
        stalk = np.rint((points[0] + np.array([random.normal(0, 0.1), 0.35]) @ turn.T) * 16).astype(np.int32)
        veins = [np.stack([fixed[0], end]) for end in (*fixed[1::2], stalk)]
        cv2.polylines(picture, veins, False, (colour * 0.55).tolist(), 2, cv2.LINE_AA, 4)
        mottle = cv2.resize(random.normal(0, 7, (16, 20)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
        yield (picture + (mottle + random.normal(0, 3, mottle.shape))[..., None]).clip(0, 255).astype(np.uint8), points


def practice_files(folder: Path) -> dict[Path, bytes]:
    """`leaves.tps` with its pictures in `leaves/`, and unlabelled ones in `more/`."""
    random, files, labels = np.random.default_rng(0), {}, Labels()
    for number, (picture, points) in enumerate(list(leaves(LABELLED + UNLABELLED, random))):
        name = f"{'leaves' if number < LABELLED else 'more'}/leaf{number:02}.jpg"
        Image.fromarray(picture).save(encoded := BytesIO(), "JPEG", quality=90)
        files[folder / name] = encoded.getvalue()
        if number == SWAPPED:
            points[[1, 2]] = points[[2, 1]]
        if number < LABELLED:
            clicked = (points + random.normal(0, 0.5, points.shape)).round()
            labels.specimens.append(
                Specimen("", name, clicked, str(number), MILLIMETRES_A_PIXEL, known_size=(WIDTH, HEIGHT))
            )
    labels.count_as(Axes.Y_UP)
    return files | {folder / "leaves.tps": tps.write(labels).encode()}


def write_leaves(folder: Path) -> None:
    for path, content in practice_files(folder).items():
        write_whole(path, content)
