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
    Case,
    choose_detector,
    frame_with,
    whole_picture,
)
from ftalign.training.detector.own_objects import expecting_one, fit_object_detector
from ftalign.training.folds import Fold, fit_with_folds
from ftalign.training.head_pose import FEWEST_POSES, fit_head_pose, posed
from ftalign.training.hierarchy.fit import fit_hierarchy
from ftalign.training.hierarchy_config import HierarchyConfig
from ftalign.training.hybrid.fit import fit_hybrid
from ftalign.training.parts.fit import fit_parts
from ftalign.training.parts.tree import choose_parts
from ftalign.training.parts_config import PartsConfig
from ftalign.training.progress import Progress
from ftalign.training.specimens import with_twins_grouped
from ftalign.training.survey import Survey, survey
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

    The aligner's `report` measures it by cross-validation or, from 200 groups, on some that were kept back.
    Finished steps are kept in the folder `checkpoint`, from which the same call continues. `background` pictures,
    which show no object, teach `quality` what a box on nothing looks like. `detector` is one of the command's words,
    which overrules the config's, or a detector to take the shipped one's place.

    >>> config = ftalign.HybridConfig(samples=300, trials=100)
    >>> ftalign.train("leaves.tps", config=config, detector="whole", quiet=True).save("leaves.safetensors")
    """
    settings, device = read_config(method, config), pick_device(device)
    if isinstance(detector, str):
        settings, detector = settings.with_detector(detector), None
    data = _chosen_points(data, settings)
    _check_size(data)
    silent = quiet or ranks.rank() > 0
    with computing(device), progress_bar(total=1, desc="training", unit="step", hidden=silent) as bar:
        job = _fingerprint(data, f"{method} {len(background)}", settings) if checkpoint else ""
        progress = Progress(
            settings.seed, device, None if silent else bar, Path(checkpoint) if checkpoint else None, job
        )
        objects = survey(data, settings, detector or _face_detector(method, settings), device)
        for remark in objects.remarks():
            progress.say(remark)
        settings = with_defaults(settings, objects.facing_one_way, objects.mean)
        model, folds = _fit_model(method, objects, background, settings, progress)
        found_by, choice = _detector(model, folds, objects, settings, progress)
        aligner = Aligner(_finished(model, found_by, objects, settings))
        reports = [
            evaluate(Aligner(_finished(fold.model, found_by, objects, settings)), objects.data[fold.held_out])
            for fold in folds
        ]
        aligner.report = join_reports(objects.data, reports, [fold.held_out for fold in folds])
    measured = f"Cross-validated in {len(folds)} folds" if len(folds) > 1 else "On held-out groups"
    progress.say(
        "\n".join([f"Objects are found by: {choice}", f"{measured}:", str(aligner.report), *aligner.report.advice()])
    )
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
    data = with_twins_grouped(data)
    fold_of = data.folds(min(folds, len(set(data.groups))), settings.seed)
    masks = [fold_of == fold for fold in fold_of.unique()]
    reports = [evaluate(train(data[~mask], method, settings, device, quiet=quiet), data[mask]) for mask in masks]
    return join_reports(data, reports, masks)


def read_config(method: str, config: Config) -> TrainingConfig:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, got {method!r}")
    kind = METHODS[method].config
    if isinstance(config, str | PathLike):
        return kind.read(config)
    if config is not None and not isinstance(config, kind):
        raise ValueError(f"config for {method!r} must be a TOML file or a {kind.__name__}, got {type(config).__name__}")
    return config or kind()


def kept_back(data: Dataset, config: TrainingConfig) -> Tensor:
    """(N,) the objects of the validation groups."""
    groups = len(set(data.groups))
    wanted = max(1, round(groups * config.validation), min(FEW_KEPT_BACK, groups // 5))
    return data.folds(groups, config.seed) < min(wanted, groups - 3, MOST_KEPT_BACK)


def _check_size(data: Dataset) -> None:
    if len(data.layout) > MAX_POINTS:
        raise ValueError(
            f"training takes at most {MAX_POINTS:,} points, got {len(data.layout):,}; choose some with --points"
        )
    data.check_usable()
    if (groups := len(set(data.groups))) < MIN_GROUPS:
        raise ValueError(f"training needs at least {MIN_GROUPS} groups of shapes, such as pictures, got {groups}")


def _chosen_points(data: Data, config: TrainingConfig) -> Dataset:
    data = data if isinstance(data, Dataset) else read_dataset(data)
    return data if config.points is None else data.select_points(config.points)


def _face_detector(method: str, config: TrainingConfig) -> Detector | None:
    """If one is in the running."""
    if config.detector not in ("auto", *FACE_DETECTORS):
        return None
    return face_detector(config.detector if config.detector in CARRIERS else METHODS[method].face_detector)


def _fit_model(
    method: str, objects: Survey, background: Sequence[Picture], config: TrainingConfig, progress: Progress
) -> tuple[Model, list[Fold]]:
    """All of a model but what finds its objects, and the models that can measure it."""
    data, mean, held_out = objects.facing_one_way, objects.mean, kept_back(objects.data, config)
    used = f"{min(int((~held_out).sum()), config.samples)} shapes, and {int(held_out.sum())} to calibrate"
    if config.folds:
        used = f"{min(len(data), config.samples)} shapes"
    provenance = Provenance(
        f"{config.data} ({used})", config.terms, config.model_dump(mode="json", exclude={"data", "terms"})
    )
    untested = partial(Model, method, data.layout, detector=None, provenance=provenance)
    covers = config.augmentation.drawn_covers if isinstance(config, HybridConfig) else []
    one_sided = bool(objects.mirrored.any())
    fit = METHODS[method].fit
    if isinstance(config, PartsConfig) and config.folds:  # The folds' models must describe the same parts.
        fit = partial(fit, tree=choose_parts(data, mean, config))
    job = Job(fit, untested, mean, TrialPlan(mean, background, covers, one_sided), config, progress)
    if config.folds:
        model, folds = fit_with_folds(job, data, min(config.folds, len(set(data.groups))))
    else:
        model = fit_cascades(job, Parts(data[~held_out], data[held_out]))
        data, folds = data[~held_out], [Fold(held_out, model)]
    if len(with_poses := posed(data)) >= FEWEST_POSES and not one_sided:
        model = replace(model, head_pose=fit_head_pose(model, with_poses, progress.random("head pose")))
    return model, folds


def _finished(model: Model, detector: AnyDetector | None, objects: Survey, config: TrainingConfig) -> Model:
    of_faces = isinstance(detector, Detector) and not detector.provenance.settings.get("own_objects")
    alone = len(objects.data.picture_index().unique()) == len(objects.data) and not of_faces
    return replace(
        model,
        layout=replace(model.layout, optional=()) if of_faces else model.layout,
        detector=detector,
        max_objects=1 if (alone if config.one_object is None else config.one_object) else None,
        two_sided=bool(objects.mirrored.any()),
        grey_weights=objects.data.grey_weights,
    )


def _detector(
    model: Model, folds: list[Fold], objects: Survey, config: TrainingConfig, progress: Progress
) -> tuple[AnyDetector | None, str]:
    if config.detector == "none":
        return None, "nothing, so every call needs boxes"
    if objects.faces is not None and objects.are_faces:
        return objects.faces.detector, f"{NAMES['shipped']}, which finds {objects.faces.found:.0%} of them"
    frames, held_out, mean = objects.for_detectors(), folds[0].held_out, objects.mean
    plain = _finished(model, None, objects, config)

    def boost() -> Detector:
        boosted = fit_object_detector(frames[~held_out], frames[held_out], config, progress.part("detector"))
        boosted = expecting_one(boosted) if plain.max_objects else boosted
        return frame_with(boosted, frames, mean).detector

    if config.detector != "auto":
        return boost() if config.detector == "boosted" else whole_picture(frames, mean), NAMES[config.detector]
    cases = [Case(replace(plain, landmarks=fold.model.landmarks), objects.data[fold.held_out]) for fold in folds]
    # A few validation pictures are too little evidence that every object lies where the others do.
    cases += [] if config.folds else [Case(plain, objects.data[~held_out])]
    return choose_detector(cases, whole_picture(frames, mean), objects.faces and objects.faces.detector, boost)


def _fingerprint(data: Dataset, method: str, config: TrainingConfig) -> str:
    """Differs for any two jobs whose steps would differ."""
    settings = config.model_dump_json(exclude_unset=True)
    digest = hashlib.sha256(repr((__version__, method, settings, vars(data.layout), data.groups)).encode())
    for values in (data.points, data.start_boxes(), data.in_view, posed(data).head_poses):
        digest.update(b"" if values is None else values.numpy().tobytes())
    for row, image in enumerate(data.images):
        if isinstance(image, str | PathLike):
            status = Path(image).stat()
            digest.update(repr((Path(image).name, status.st_size, status.st_mtime_ns)).encode())
        else:
            digest.update(data.read_picture(row).cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
