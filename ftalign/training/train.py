"""`ftalign.train`: from labelled pictures to a calibrated model."""

from collections.abc import Callable
from os import PathLike
from typing import NamedTuple

import torch
from tqdm.auto import tqdm

from ftalign.aligner import Aligner, load
from ftalign.dataset import Dataset
from ftalign.io.datasets import read_dataset
from ftalign.models.detector import Detector
from ftalign.models.model import Landmarks, Model
from ftalign.models.provenance import Provenance
from ftalign.runtime import computing, pick_device
from ftalign.training.assessor import fit_assessor
from ftalign.training.config import HybridConfig, TrainingConfig
from ftalign.training.framing import choose_framing
from ftalign.training.hierarchy import fit_hierarchy
from ftalign.training.hierarchy_config import HierarchyConfig
from ftalign.training.hybrid import fit_hybrid
from ftalign.training.parts import fit_parts
from ftalign.training.parts_config import PartsConfig
from ftalign.training.random import Random

MIN_GROUPS = 4


class Method(NamedTuple):
    config: type[TrainingConfig]
    fit: Callable[..., Landmarks]


METHODS = {
    "hybrid": Method(HybridConfig, fit_hybrid),
    "parts": Method(PartsConfig, fit_parts),
    "hierarchy": Method(HierarchyConfig, fit_hierarchy),
}


def train(
    data: Dataset | str | PathLike[str],
    method: str = "hybrid",
    config: TrainingConfig | str | PathLike[str] | None = None,
    device: torch.device | str | None = None,
    *,
    detector: Detector | None = None,
) -> Aligner:
    """Train a model on a data set or a labelled folder. `config` is a TOML file or the method's typed object.

    `detector` takes the shipped detector's place.
    """
    settings, device = _settings(method, config), pick_device(device)
    data = data if isinstance(data, Dataset) else read_dataset(data)
    if settings.points is not None:
        data = data.select_points(settings.points)
    training, validation = split(data, settings)
    with computing(device), tqdm(total=settings.steps() + 1, desc="training", unit="step", disable=None) as progress:
        if detector is None and settings.detector != "none":
            detector = load(device=device).model.detector
        mean, detector = choose_framing(data, detector, settings.detector, device)
        random = Random(settings.seed, device)
        landmarks = METHODS[method].fit(training, mean, settings, random, progress.update)
        assessor = fit_assessor(landmarks, training, validation, settings, random)
        progress.update()
    provenance = Provenance(
        f"{settings.data} ({len(training)} shapes, and {len(validation)} to calibrate)",
        settings.terms,
        settings.model_dump(exclude={"data", "terms"}),
    )
    return Aligner(Model(method, data.layout, landmarks, assessor, detector, provenance))


def _settings(method: str, config: TrainingConfig | str | PathLike[str] | None) -> TrainingConfig:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, got {method!r}")
    kind = METHODS[method].config
    if isinstance(config, str | PathLike):
        return kind.read(config)
    if config is not None and not isinstance(config, kind):
        raise ValueError(f"config for {method!r} must be a TOML file or a {kind.__name__}, got {type(config).__name__}")
    return config or kind()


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
