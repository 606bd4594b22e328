"""Rebuild the boosted face detector, which the papers' models carry."""

from itertools import compress
from pathlib import Path
from zlib import crc32

import torch

import ftalign
from ftalign.backend.devices import computing, pick_device
from ftalign.display.progress import progress_bar
from ftalign.io.images import read_grey
from ftalign.models.storage import write_model
from ftalign.shapes import similarity
from ftalign.training.config import DetectorConfig
from ftalign.training.detector.fit import fit_detector
from ftalign.training.detector.scenes import Scene
from ftalign.training.progress import Progress
from ftalign.training.samples import starting_shape
from train.data import CONFIGS, pictures_without_faces, recipe_arguments
from train.fddb import read_fddb

# A face's square within its FDDB ellipse: the median over fits of a landmark model to the training folds.
FACE_IN_HEAD = similarity.from_pose(torch.tensor([0.0, 0.2]), torch.tensor(0.77), torch.tensor(0.0))


def main() -> None:
    parser = recipe_arguments(__doc__)
    parser.add_argument("--config", type=Path, default=CONFIGS / "detector.toml")
    parser.add_argument("--checkpoint", type=Path, help="a folder that keeps finished steps, and resumes from them")
    arguments = parser.parse_args()
    config = DetectorConfig.read(arguments.config).model_copy(update={"seed": arguments.seed})
    device = pick_device(arguments.device)
    photos = [
        Scene(read_grey(photo.path), similarity.compose(photo.head_poses(), FACE_IN_HEAD), True)
        for photo in read_fddb(arguments.data / "fddb" / "train")
    ]
    empty = pictures_without_faces(arguments.data, test=False)
    photos += [Scene(read_grey(path), torch.zeros(0, 2, 3), True) for path in empty]
    labelled = ftalign.read_dataset(arguments.data / "300w" / "train")
    mean = starting_shape(labelled)
    with computing(device), progress_bar(total=0, desc="training", unit="step") as bar:
        progress = Progress(config.seed, device, bar, arguments.checkpoint, f"{crc32(repr(config).encode()):08x}")
        kept_back = progress.random("validation").chance(config.validation, len(photos)).tolist()
        scenes = [photo for photo, kept in zip(photos, kept_back, strict=True) if not kept]
        # A 300-W photo may hold other faces than the labelled one.
        transforms = similarity.fit(mean, labelled.points)
        scenes += [Scene(labelled.read_picture(row), transforms[row, None], False) for row in range(len(labelled))]
        validation = list(compress(photos, kept_back))
        write_model(fit_detector(labelled, mean.to(device), scenes, validation, config, progress), arguments.output)


if __name__ == "__main__":
    main()
