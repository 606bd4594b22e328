"""`ftalign.train`: from labelled pictures to a calibrated model."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign import __version__
from ftalign.aligner import Aligner
from ftalign.backend import ranks
from ftalign.backend.devices import computing, pick_device
from ftalign.data.dataset import Dataset
from ftalign.data.reading import read_dataset
from ftalign.display.progress import progress_bar
from ftalign.evaluation.evaluate import evaluate
from ftalign.evaluation.label_checks import refuse_flipped
from ftalign.evaluation.report import Report, join_reports
from ftalign.io.images import Picture
from ftalign.models.model import AnyDetector, Detector, Landmarks, Model
from ftalign.models.provenance import Provenance
from ftalign.models.shipped import CARRIERS, face_detector
from ftalign.training.cascades import Job, Parts, fit_cascades
from ftalign.training.config import FACE_DETECTORS, DetectorChoice, HybridConfig, TrainingConfig
from ftalign.training.defaults import with_defaults
from ftalign.training.detector.choice import (
    NAMES,
    SHIPPED_IS_ENOUGH,
    Framing,
    choose_detector,
    frame_with,
    whole_picture,
)
from ftalign.training.detector.own_objects import fit_object_detector
from ftalign.training.head_pose import FEWEST_POSES, facing_forward, fit_head_pose, posed
from ftalign.training.hierarchy.fit import fit_hierarchy
from ftalign.training.hierarchy_config import HierarchyConfig
from ftalign.training.hybrid.fit import fit_hybrid
from ftalign.training.parts.fit import fit_parts
from ftalign.training.parts_config import PartsConfig
from ftalign.training.progress import Progress
from ftalign.training.samples import starting_shape
from ftalign.training.trials import TrialPlan

MIN_GROUPS = 4
# The regressions that join the points grow with the square of their number.
MAX_POINTS = 1000
# Groups kept back, at least where there are five times as many, and at most.
FEW_KEPT_BACK, MOST_KEPT_BACK = 4, 1000

Data = Dataset | str | PathLike[str]
Config = TrainingConfig | str | PathLike[str] | None


class Method(NamedTuple):
    config: type[TrainingConfig]
    fit: Callable[..., Landmarks]
    face_detector: str


METHODS = {
    "hybrid": Method(HybridConfig, fit_hybrid, "network"),
    "parts": Method(PartsConfig, fit_parts, "cascade"),
    "hierarchy": Method(HierarchyConfig, fit_hierarchy, "cascade"),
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
    detector: DetectorChoice | Detector | None = None,
) -> Aligner:
    """Train a model on a data set or a label file. `config` is a TOML file or the method's typed object.

    The aligner's `report` measures it on the groups that were kept back. Finished steps are kept in the folder
    `checkpoint`, from which the same call continues. `background` pictures, which show no object, teach
    `quality` what a box on nothing looks like. `detector` is one of the command's words, which overrules the
    config's, or a detector to take the shipped one's place.

    >>> config = ftalign.HybridConfig(samples=300, trials=100)
    >>> ftalign.train("leaves.tps", config=config, detector="whole", quiet=True).save("leaves.safetensors")
    """
    settings, device = read_config(method, config), pick_device(device)
    if isinstance(detector, str):
        settings, detector = settings.with_detector(detector), None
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
        mean, faces = _starting_frame(data, method, settings, detector, device)
        settings = with_defaults(settings, training, mean)
        model = _fit_model(method, training, validation, background, mean, settings, progress)
        model.detector, choice = _detector(model, training, validation, settings, faces, progress)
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
    """Measure each object with a model that was trained without its fold. A group is never split.

    >>> config = ftalign.HybridConfig(samples=300, trials=100, detector="whole")
    >>> ftalign.cross_validate("leaves.tps", folds=2, config=config, quiet=True).errors.shape
    torch.Size([40])
    """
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
    if len(data.layout) > MAX_POINTS:
        raise ValueError(
            f"training takes at most {MAX_POINTS:,} points, got {len(data.layout):,}; choose some with --points"
        )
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
    data: Dataset, method: str, config: TrainingConfig, detector: Detector | None, device: torch.device
) -> tuple[Tensor, Framing | None]:
    """The (K, 2) mean shape, and the face detector if it is in the running.

    Boxes are like the data's own if it has any, or else the face detector's if that is used, or else tight.
    """
    data = facing_forward(data)
    tight = starting_shape(data).to(device)
    if config.detector not in ("auto", *FACE_DETECTORS):
        return tight, None
    shipped = detector or face_detector(
        config.detector if config.detector in CARRIERS else METHODS[method].face_detector
    )
    faces = frame_with(shipped.to(device), data, None if data.boxes is None else tight)
    if config.detector in FACE_DETECTORS and not faces.found:
        raise ValueError("the face detector finds none of these objects; train with another detector")
    if config.detector in FACE_DETECTORS or faces.found >= SHIPPED_IS_ENOUGH:
        return faces.mean, faces
    return tight, faces.suiting(tight)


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
    used = f"{config.data} ({min(len(training), config.samples)} shapes, and {len(validation)} to calibrate)"
    provenance = Provenance(used, config.terms, config.model_dump(mode="json", exclude={"data", "terms"}))
    untested = partial(Model, method, training.layout, detector=None, provenance=provenance)
    covers = config.augmentation.drawn_covers if isinstance(config, HybridConfig) else []
    job = Job(METHODS[method].fit, untested, mean, TrialPlan(mean, background, covers, False), config, progress)
    model = fit_cascades(job, Parts(training, validation))
    if len(with_poses := posed(training)) >= FEWEST_POSES:
        model = replace(model, head_pose=fit_head_pose(model, with_poses, progress.random("head pose")))
    return model


def _detector(
    model: Model,
    training: Dataset,
    validation: Dataset,
    config: TrainingConfig,
    faces: Framing | None,
    progress: Progress,
) -> tuple[AnyDetector | None, str]:
    mean = model.landmarks.mean

    def boost() -> Detector:
        boosted = fit_object_detector(training, validation, config, progress.part("detector"))
        return frame_with(boosted, training, mean).detector

    if faces is not None:
        if config.detector in FACE_DETECTORS or faces.found >= SHIPPED_IS_ENOUGH:
            return faces.detector, f"{NAMES['shipped']}, which finds {faces.found:.0%} of them"
        return choose_detector(model, training, validation, faces.detector, boost)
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
