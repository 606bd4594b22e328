"""Rebuild the network face detector, which the default model carries."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ftalign.backend.devices import pick_device
from ftalign.io.atomic import replacing
from ftalign.models.detector.convnet import ConvNet
from ftalign.models.detector.network import NetworkDetector
from ftalign.models.model import Model
from ftalign.models.provenance import Provenance
from ftalign.models.shipped import carrying
from ftalign.models.storage import read_model, write_model
from ftalign.training.random import Random
from train.data import recipe_arguments
from train.network.calibration import fit_calibration
from train.network.crops import PhotoSet
from train.network.mining import mine
from train.network.photos import Photo, read_photos
from train.network.proposer import fit_proposer
from train.network.refiner import fit_refiner

DATA = "WIDER FACE, FDDB, 300-W, 300W-LP, AFLW2000, FairFace, BSDS500 and haarcascade-negatives"
TERMS = (
    "research only: 300-W's authors exclude commercial use of models trained on it, FairFace is CC BY 4.0, "
    "and the copies of the other sets state no terms"
)
# The proposer's steps, the batches that are mined for its mistakes, and the refiner's steps.
STEPS = 45000, 500, 56000
# The proposer's logit from which a cell is refined. It trades recall for time. Training takes more.
THRESHOLD, MINING_THRESHOLD = -0.5, -1.0
MIN_SIZE = 40


def fit_network(photos: Sequence[Photo], steps: Sequence[int], random: Random, checkpoint: Path) -> NetworkDetector:
    photo_set = PhotoSet([photo for photo in photos if not photo.kept_back], random.device)
    proposer = fit_proposer(photo_set, steps[0], random.branch("proposer"), checkpoint / "proposer.pt")
    provenance = Provenance(DATA, TERMS, {"seed": random.seed, "steps": list(steps)})
    placeholders = ConvNet([]), torch.zeros(3, device=random.device), torch.eye(2, 3, device=random.device)
    detector = NetworkDetector(proposer, MINING_THRESHOLD, *placeholders, MIN_SIZE, (0,), provenance)
    mined = mine(photo_set, detector, steps[1], random.branch("mining"))
    print(f"mined {len(mined.faces):,} right and {len(mined.wrong.photos):,} wrong proposals", file=sys.stderr)
    refiner = fit_refiner(photo_set, mined, steps[2], random.branch("refiner"), checkpoint / "refiner.pt")
    detector = replace(detector, threshold=THRESHOLD, refiner=refiner)
    return replace(detector, calibration=fit_calibration(detector, [photo for photo in photos if photo.kept_back]))


def main() -> None:
    parser = recipe_arguments(__doc__)
    parser.add_argument("originals", type=Path, help="the folder of the larger sets; see docs/recipes.md")
    parser.add_argument("--checkpoint", type=Path, required=True, help="a folder for this run alone, to resume from")
    parser.add_argument("--steps", type=int, nargs=3, default=STEPS, metavar=("PROPOSER", "MINING", "REFINER"))
    parser.add_argument("--into", type=Path, help="write this face model with the detector, not the detector alone")
    arguments = parser.parse_args()
    if not (cache := arguments.checkpoint / "photos.pt").exists():
        with replacing(cache) as partial:
            torch.save(list(map(tuple, read_photos(arguments.data, arguments.originals))), partial)
    photos, random = (
        list(map(Photo._make, torch.load(cache, mmap=True))),
        Random(arguments.seed, pick_device(arguments.device)),
    )
    detector = fit_network(photos, arguments.steps, random, arguments.checkpoint).cpu()
    write_model(carrying(read_model(arguments.into, Model), detector) if arguments.into else detector, arguments.output)


if __name__ == "__main__":
    main()
