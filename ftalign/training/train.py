"""`ftalign.train`: from labelled pictures to a calibrated model."""

from os import PathLike

import torch
from tqdm.auto import tqdm

from ftalign.aligner import Aligner, load
from ftalign.dataset import Dataset
from ftalign.io.datasets import read_dataset
from ftalign.models.detector import Detector
from ftalign.models.hybrid import Hybrid
from ftalign.models.model import Model
from ftalign.models.provenance import Provenance
from ftalign.runtime import computing, pick_device
from ftalign.shapes import similarity
from ftalign.training.assessor import Tolerances, fit_assessor
from ftalign.training.config import Augmentation, HybridConfig, TrainingConfig
from ftalign.training.framing import choose_framing
from ftalign.training.hybrid import finest_box, fit_hybrid
from ftalign.training.random import Random
from ftalign.training.samples import make_samples, picture_shards

MIN_GROUPS = 4
ASSESSOR_SAMPLES, VALIDATION_SAMPLES = 8000, 3000
# Harder than the validation pictures themselves, which hold too few failures to calibrate on.
CALIBRATION = Augmentation(low_resolution=0.15, cover=0.3)
# Default tolerances, in median validation errors.
FIT_TOLERANCE, POINT_TOLERANCE = 2.0, 2.5


def train(
    data: Dataset | str | PathLike[str],
    method: str = "hybrid",
    config: HybridConfig | str | PathLike[str] | None = None,
    device: torch.device | str | None = None,
    *,
    detector: Detector | None = None,
) -> Aligner:
    """Train a model on a data set or a labelled folder. `config` is a TOML file or a typed object.

    `detector` takes the shipped detector's place.
    """
    if method != "hybrid":
        raise ValueError(f"method must be 'hybrid', got {method!r}")
    if not isinstance(config, HybridConfig):
        config = HybridConfig() if config is None else HybridConfig.read(config)
    data = data if isinstance(data, Dataset) else read_dataset(data)
    device = pick_device(device)
    training, validation = split(data, config)

    steps = sum(len(layer.stages) for layer in config.layers) + 2
    with computing(device), tqdm(total=steps, desc="training", unit="step", disable=None) as progress:
        if detector is None and config.detector != "none":
            detector = load(device=device).model.detector
        mean, detector = choose_framing(data, detector, config.detector, device)
        random, box = Random(config.seed, device), finest_box(mean, config)
        samples = make_samples(training, mean, config.samples, box, config.augmentation, random)
        progress.update()
        landmarks = fit_hybrid(samples, mean, config, random, progress.update)
        del samples
        assessor = fit_assessor(
            landmarks,
            make_samples(training, mean, min(config.samples, ASSESSOR_SAMPLES), box, CALIBRATION, random),
            make_samples(
                validation,
                mean,
                min(config.samples, VALIDATION_SAMPLES),
                box,
                CALIBRATION,
                random,
                mirrors=False,
            ),
            data.layout,
            _tolerances(landmarks, validation, config),
            random,
        )
        progress.update()
    provenance = Provenance(
        f"{config.data} ({len(training)} shapes, and {len(validation)} to calibrate)",
        config.terms,
        config.model_dump(exclude={"data", "terms"}),
    )
    return Aligner(Model(method, data.layout, landmarks, assessor, detector, provenance))


def split(data: Dataset, config: TrainingConfig) -> tuple[Dataset, Dataset]:
    """Training and validation parts that share no group."""
    data.check_complete()
    groups = len(set(data.groups))
    if groups < MIN_GROUPS or len(data.layout) < 2:
        raise ValueError(
            f"training needs at least {MIN_GROUPS} groups of shapes with 2 points or more, "
            f"got {groups} with {len(data.layout)}"
        )
    kept_back = data.folds(groups, config.seed) < min(max(1, round(groups * config.validation)), groups - 3)
    return data[~kept_back], data[kept_back]


def _tolerances(model: Hybrid, validation: Dataset, config: TrainingConfig) -> Tolerances:
    truth = validation.points.to(model.mean.device)
    boxes = similarity.to_boxes(similarity.fit(model.mean, truth))
    starts = similarity.from_boxes(boxes, torch.zeros_like(boxes[:, 0]))
    points = torch.cat(
        [
            model(pyramid, torch.arange(len(pyramid), device=truth.device), starts[rows]).points()
            for pyramid, rows in picture_shards(validation, truth.device)
        ]
    )
    error = float(((points - truth).norm(dim=2).mean(1) / validation.layout.normalising_distance(truth)).median())
    return Tolerances(config.fit_tolerance or FIT_TOLERANCE * error, config.point_tolerance or POINT_TOLERANCE * error)
