"""Batched face detection and landmarks in PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ftalign.aligner import Aligner, load
    from ftalign.crops import crop
    from ftalign.dataset import Dataset
    from ftalign.drawing import draw
    from ftalign.faces import Faces
    from ftalign.io.datasets import read_dataset
    from ftalign.io.images import PictureError, read_picture
    from ftalign.io.model_file import ModelFileError
    from ftalign.metrics import evaluate
    from ftalign.report import Report
    from ftalign.shapes.layout import Layout
    from ftalign.tracking.tracker import Tracker
    from ftalign.training.config import HybridConfig
    from ftalign.training.hierarchy_config import HierarchyConfig
    from ftalign.training.parts_config import PartsConfig
    from ftalign.training.train import cross_validate, train

__version__ = "0.1.0.dev0"
__all__ = [
    "Aligner",
    "Dataset",
    "Faces",
    "HierarchyConfig",
    "HybridConfig",
    "Layout",
    "ModelFileError",
    "PartsConfig",
    "PictureError",
    "Report",
    "Tracker",
    "crop",
    "cross_validate",
    "draw",
    "evaluate",
    "load",
    "read_dataset",
    "read_picture",
    "train",
]

# Imported on first use, so that `ftalign --help` skips torch and aligning skips the training libraries.
_HOMES = {
    "Aligner": "aligner",
    "Dataset": "dataset",
    "Faces": "faces",
    "HierarchyConfig": "training.hierarchy_config",
    "HybridConfig": "training.config",
    "Layout": "shapes.layout",
    "ModelFileError": "io.model_file",
    "PartsConfig": "training.parts_config",
    "PictureError": "io.images",
    "Report": "report",
    "Tracker": "tracking.tracker",
    "crop": "crops",
    "cross_validate": "training.train",
    "draw": "drawing",
    "evaluate": "metrics",
    "load": "aligner",
    "read_dataset": "io.datasets",
    "read_picture": "io.images",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ftalign' has no attribute {name!r}")
    return getattr(import_module(f"ftalign.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
