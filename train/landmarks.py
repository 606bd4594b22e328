"""Rebuild a shipped landmark model."""

from pathlib import Path

import ftalign
from ftalign.models.model import Detector
from ftalign.models.module import BufferModule
from ftalign.models.storage import read_model
from ftalign.training.train import METHODS
from train.data import CONFIGS, faces_300w, pictures_without_faces, recipe_arguments
from train.faces import training_faces


def _read_detector(path: Path) -> Detector:
    detector = read_model(path, BufferModule)
    if not isinstance(detector, Detector):
        raise SystemExit(f"{path}: holds no detector")
    return detector


def main() -> None:
    parser = recipe_arguments(__doc__)
    parser.add_argument("--method", choices=METHODS, default="hybrid")
    parser.add_argument("--config", type=Path, help="by default configs/METHOD.toml")
    parser.add_argument(
        "--detector", type=Path, help="the output of train.network or train.detector; by default the shipped one"
    )
    parser.add_argument("--checkpoint", type=Path, help="a folder that keeps finished steps, and resumes from them")
    arguments = parser.parse_args()
    config = METHODS[arguments.method].config.read(arguments.config or CONFIGS / f"{arguments.method}.toml")
    # `hybrid` bears any box, so it keeps the detector's. The others need the size of the boxes that people bring.
    hybrid = arguments.method == "hybrid"
    data = training_faces(arguments.data, arguments.seed) if hybrid else faces_300w(arguments.data, "train")
    model = ftalign.train(
        data,
        arguments.method,
        config.model_copy(update={"seed": arguments.seed}),
        arguments.device,
        background=pictures_without_faces(arguments.data, test=False),
        checkpoint=arguments.checkpoint,
        detector=_read_detector(arguments.detector) if arguments.detector else None,
    )
    model.save(arguments.output)


if __name__ == "__main__":
    main()
