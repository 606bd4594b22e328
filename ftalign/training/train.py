"""`ftalign.train`: from labelled pictures to a calibrated model."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign import __version__
from ftalign.aligner import Aligner, load
from ftalign.dataset import Dataset
from ftalign.io.datasets import read_dataset
from ftalign.io.images import Picture
from ftalign.label_checks import refuse_flipped
from ftalign.metrics import evaluate
from ftalign.models.detector import Detector
from ftalign.models.model import Finder, Landmarks, Model
from ftalign.models.provenance import Provenance
from ftalign.report import Report, join_reports
from ftalign.runtime import computing, pick_device, progress_bar
from ftalign.solvers import ranks
from ftalign.training.assessor import fit_assessed
from ftalign.training.config import HybridConfig, TrainingConfig
from ftalign.training.defaults import suited
from ftalign.training.framing import NAMES, SHIPPED_IS_ENOUGH, Framing, choose_finder, frame_with, whole_picture
from ftalign.training.hierarchy import fit_hierarchy
from ftalign.training.hierarchy_config import HierarchyConfig
from ftalign.training.hybrid import fit_hybrid
from ftalign.training.object_detector import fit_object_detector
from ftalign.training.parts import fit_parts
from ftalign.training.parts_config import PartsConfig
from ftalign.training.progress import Progress
from ftalign.training.samples import starting_shape

MIN_GROUPS = 4
# Groups kept back, at least where there are five times as many, and at most.
FEW_KEPT_BACK, MOST_KEPT_BACK = 4, 1000

Data = Dataset | str | PathLike[str]
Config = TrainingConfig | str | PathLike[str] | None


class Method(NamedTuple):
    config: type[TrainingConfig]
    fit: Callable[..., Landmarks]


METHODS = {
    "hybrid": Method(HybridConfig, fit_hybrid),
    "parts": Method(PartsConfig, fit_parts),
    "hierarchy": Method(HierarchyConfig, fit_hierarchy),
}


def train(
    data: Data,
    method: str = "hybrid",
    config: Config = None,
    device: torch.device | str | None = None,
    *,
    checkpoint: str | PathLike[str] | None = None,
    quiet: bool = False,
    background: Sequence[Picture] = (),
    detector: Detector | None = None,
) -> Aligner:
    """Train a model on a data set or a label file. `config` is a TOML file or the method's typed object.

    The aligner's `report` measures it on the groups that were kept back. Finished steps are kept in the folder
    `checkpoint`, from which the same call continues. `background` pictures, which show no object, teach
    `quality` what a box on nothing looks like. `detector` takes the shipped detector's place.
    """
    settings, device = read_config(method, config), pick_device(device)
    data = _chosen_points(data, settings)
    training, validation = split(data, settings)
    silent = quiet or ranks.rank() > 0
    with computing(device), progress_bar(total=1, desc="training", unit="step", hidden=silent) as bar:
        if settings.flip_check:
            refuse_flipped(data)
        job = _fingerprint(data, f"{method} {len(background)}", settings) if checkpoint else ""
        progress = Progress(
            settings.seed, device, None if silent else bar, Path(checkpoint) if checkpoint else None, job
        )
        mean, faces = _starting_frame(data, settings, detector, device)
        settings = suited(settings, training, mean)
        model = _fit_model(method, training, validation, background, mean, settings, progress)
        model.detector, choice = _finder(model, training, validation, settings, faces, progress)
        aligner = Aligner(model)
        aligner.report = evaluate(aligner, validation)
    progress.say(f"Objects are found by: {choice}\nOn held-out groups:\n{aligner.report}")
    return aligner


def cross_validate(
    data: Data,
    folds: int = 5,
    method: str = "hybrid",
    config: Config = None,
    device: torch.device | str | None = None,
    *,
    quiet: bool = False,
) -> Report:
    """Measure each object with a model that was trained without its fold. A group is never split."""
    settings = read_config(method, config)
    data, settings = _chosen_points(data, settings), settings.model_copy(update={"points": None})
    data.check_usable()
    if not 2 <= folds <= len(set(data.groups)):
        raise ValueError(f"folds must be from 2 to the number of groups, {len(set(data.groups))}, got {folds}")
    fold_of = data.folds(folds, settings.seed)
    masks = [fold_of == fold for fold in range(folds)]
    reports = [evaluate(train(data[~mask], method, settings, device, quiet=quiet), data[mask]) for mask in masks]
    return join_reports(data, reports, fold_of.argsort(stable=True).argsort())


def read_config(method: str, config: Config) -> TrainingConfig:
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
    data.check_usable()
    groups = len(set(data.groups))
    if groups < MIN_GROUPS:
        raise ValueError(f"training needs at least {MIN_GROUPS} groups of shapes, such as pictures, got {groups}")
    wanted = max(1, round(groups * config.validation), min(FEW_KEPT_BACK, groups // 5))
    kept_back = data.folds(groups, config.seed) < min(wanted, groups - 3, MOST_KEPT_BACK)
    return data[~kept_back], data[kept_back]


def _chosen_points(data: Data, config: TrainingConfig) -> Dataset:
    data = data if isinstance(data, Dataset) else read_dataset(data)
    return data if config.points is None else data.select_points(config.points)


def _starting_frame(
    data: Dataset, config: TrainingConfig, detector: Detector | None, device: torch.device
) -> tuple[Tensor, Framing | None]:
    """The (K, 2) mean shape, and the face detector if it is in the running.

    Boxes are like the data's own if it has any, or else the face detector's if that is used, or else tight.
    """
    own = starting_shape(data).to(device)
    if config.detector not in ("auto", "shipped"):
        return own, None
    shipped = detector or load(device=device).model.detector
    assert isinstance(shipped, Detector)
    faces = frame_with(shipped.to(device), data, None if data.boxes is None else own)
    if config.detector == "shipped" and not faces.found:
        raise ValueError("the face detector finds none of these objects; train with another detector")
    if config.detector == "shipped" or faces.found >= SHIPPED_IS_ENOUGH:
        return faces.mean, faces
    return own, faces.suiting(own)


def _fit_model(
    method: str,
    training: Dataset,
    validation: Dataset,
    background: Sequence[Picture],
    mean: Tensor,
    config: TrainingConfig,
    progress: Progress,
) -> Model:
    """All of a model but what finds its objects."""
    progress.expect(config.steps() + (len(config.second_look.layers) if config.second_look else 0))
    landmarks = METHODS[method].fit(training, mean, config, progress)
    second = (
        fit_hybrid(training, mean, config.second_look, progress.part("second look")) if config.second_look else None
    )
    used = f"{config.data} ({min(len(training), config.samples)} shapes, and {len(validation)} to calibrate)"
    provenance = Provenance(used, config.terms, config.model_dump(mode="json", exclude={"data", "terms"}))
    untested = partial(Model, method, training.layout, landmarks, detector=None, provenance=provenance)
    return progress.step(
        "confidence",
        Model,
        partial(fit_assessed, untested, landmarks, second, training, validation, background, config),
    )


def _finder(
    model: Model,
    training: Dataset,
    validation: Dataset,
    config: TrainingConfig,
    faces: Framing | None,
    progress: Progress,
) -> tuple[Finder | None, str]:
    mean = model.landmarks.mean

    def boost() -> Detector:
        boosted = fit_object_detector(training, validation, config, progress.part("detector"))
        return frame_with(boosted, training, mean).detector

    if faces is not None:
        if config.detector == "shipped" or faces.found >= SHIPPED_IS_ENOUGH:
            return faces.detector, f"{NAMES['shipped']}, which finds {faces.found:.0%} of them"
        return choose_finder(model, training, validation, faces.detector, boost)
    if config.detector == "none":
        return None, "nothing, so every call needs boxes"
    return boost() if config.detector == "boosted" else whole_picture(training, mean), NAMES[config.detector]


def _fingerprint(data: Dataset, method: str, config: TrainingConfig) -> str:
    """Differs for any two jobs whose steps would differ."""
    settings = config.model_dump_json(exclude_unset=True)
    digest = hashlib.sha256(repr((__version__, method, settings, vars(data.layout), data.groups)).encode())
    for values in (data.points, data.start_boxes()):
        digest.update(values.numpy().tobytes())
    for row, image in enumerate(data.images):
        if isinstance(image, str | PathLike):
            status = Path(image).stat()
            digest.update(repr((Path(image).name, status.st_size, status.st_mtime_ns)).encode())
        else:
            digest.update(data.read_picture(row).cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
