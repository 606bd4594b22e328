"""The models that come with the package, and their face detectors."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from ftalign.models.model import Detector, Model
from ftalign.models.storage import read_model
from ftalign.shapes import similarity

WEIGHTS = Path(__file__).parents[1] / "weights"
type FaceDetector = Literal["network", "cascade"]
# The smallest model that carries each.
CARRIERS = {"network": "hybrid", "cascade": "hierarchy"}


def model_path(model: str | PathLike[str]) -> Path:
    shipped = {path.stem: path for path in sorted(WEIGHTS.glob("*.safetensors"))}
    path = shipped.get(model, Path(model)) if isinstance(model, str) else Path(model)
    if not path.is_file():
        raise FileNotFoundError(f"{model}: not a model file, nor a shipped model ({', '.join(shipped)})")
    return path


def face_detector(name: str) -> Detector:
    """With its own squares as boxes, which are the same for both."""
    if name not in CARRIERS:
        raise ValueError(f"detector must be {' or '.join(CARRIERS)}, got {name!r}")
    detector = read_model(model_path(CARRIERS[name]), Model).detector
    assert isinstance(detector, Detector)
    return replace(detector, box_transform=torch.eye(2, 3, dtype=torch.float32))


def carrying(model: Model, detector: Detector) -> Model:
    """A model of faces on the CPU, with a face detector in place of its own."""
    carried = model.detector
    if isinstance(carried, Detector) and not carried.provenance.settings.get("own_objects"):
        return replace(model, detector=replace(detector, box_transform=carried.box_transform))
    return replace(model, detector=replace(detector, box_transform=_box_transform(model)))


def _box_transform(model: Model) -> Tensor:
    """From the points that a model shares with the default one, whose boxes are the detectors' squares."""
    default = read_model(model_path("hybrid"), Model)
    if len(shared := [name for name in model.layout.names if name in default.layout.names]) >= 4:
        shapes = (one.landmarks.mean[[one.layout.names.index(name) for name in shared]] for one in (model, default))
    elif model.layout.five_points:
        shapes = (one.layout.five_point_means(one.landmarks.mean) for one in (model, default))
    else:
        raise ValueError(
            "this model is not known to be of faces: it has no face detector, iBUG's point names or five_points. "
            "Train it with --detector network or cascade"
        )
    return similarity.fit(*shapes)
