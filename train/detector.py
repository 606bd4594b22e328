"""Rebuild the face detector that the shipped models carry."""

from pathlib import Path

import torch

import ftalign
from ftalign.io.images import read_grey
from ftalign.io.model_file import write_model
from ftalign.runtime import computing, pick_device
from ftalign.shapes import similarity
from ftalign.training.config import DetectorConfig
from ftalign.training.detector import fit_detector
from ftalign.training.scenes import Scene
from train.data import CONFIGS, pictures_without_faces, recipe_arguments
from train.fddb import read_fddb

# A face's square within its FDDB ellipse: the median over fits of a landmark model to the training folds.
FACE_IN_HEAD = similarity.from_pose(torch.tensor([0.0, 0.2]), torch.tensor(0.77), torch.tensor(0.0))


def main() -> None:
    parser = recipe_arguments(__doc__)
    parser.add_argument("--config", type=Path, default=CONFIGS / "detector.toml")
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
    with computing(device):
        write_model(fit_detector(labelled, photos, config, device, print), arguments.output)


if __name__ == "__main__":
    main()
