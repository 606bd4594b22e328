"""Rebuild the default model."""

from pathlib import Path

import ftalign
from ftalign.io.model_file import read_model
from ftalign.models.detector import Detector
from train.data import recipe_arguments


def main() -> None:
    parser = recipe_arguments(__doc__, "hybrid.toml")
    parser.add_argument("--detector", type=Path, help="the output of train.detector; by default the shipped one")
    arguments = parser.parse_args()
    config = ftalign.HybridConfig.read(arguments.config).model_copy(update={"seed": arguments.seed})
    detector = read_model(arguments.detector, Detector) if arguments.detector else None
    data = ftalign.read_dataset(arguments.data / "300w" / "train")
    ftalign.train(data, config=config, device=arguments.device, detector=detector).save(arguments.output)


if __name__ == "__main__":
    main()
