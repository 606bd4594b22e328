"""The settings that follow from the data. Those that a config states are left as they are."""

from math import log
from typing import Any, NamedTuple

from torch import Tensor

from ftalign.data.dataset import Dataset
from ftalign.shapes import similarity
from ftalign.training.config import Augmentation, HybridConfig, LayerConfig, StageConfig, TrainingConfig
from ftalign.training.hierarchy_config import HierarchyConfig
from ftalign.training.parts_config import PartsConfig, PassConfig
from ftalign.training.samples import reach_of

# Each layer of patches is this much sharper than the one before, until it is as sharp as the pictures.
SHARPER = 1.8
# Patches of all layers together, which bounds the time that an object takes.
MAX_PATCHES, MAX_PATCH_LAYERS = 140, 8
# A part of so few points is each point alone, and can be looked at closely.
FEW_POINTS = 20
# Fewer groups are cross-validated, in this many folds.
FEW_GROUPS, FOLDS = 200, 4


class Facts(NamedTuple):
    """`width` is a typical object's in pixels, and `box_widths` in boxes."""

    objects: int
    groups: int
    points: int
    width: float
    box_widths: float


def with_defaults[Config: TrainingConfig](config: Config, data: Dataset, mean: Tensor) -> Config:
    box = float(similarity.scale_of(similarity.fit(mean.cpu(), data.completed)).median())
    facts = Facts(len(data), len(set(data.groups)), len(mean), 2 * reach_of(mean) * box, 2 * reach_of(mean))
    settings = {"trials": _clamp(4 * facts.objects, 1500, 4000)} | DEFAULTS[type(config)](facts)
    # A second look and turned heads are calibrated on a part that is kept back.
    held_out = config.second_look or getattr(config, "turned", None) or "validation" in config.model_fields_set
    if held_out and config.folds:
        raise ValueError("folds cannot be set together with validation, a second look or a cascade for turned heads")
    settings["folds"] = FOLDS if facts.groups < FEW_GROUPS and not held_out else None
    return config.model_copy(update={k: v for k, v in settings.items() if k not in config.model_fields_set})


def _clamp(value: float, low: float, high: float) -> Any:
    return min(max(value, low), high)


def _samples(objects: int, least: int, usual: int) -> int:
    """Several copies of each object while that is cheap, and then one of each, up to a limit on memory."""
    return _clamp(max(min(6 * objects, usual), objects), least, 3 * usual)


def _hybrid(facts: Facts) -> dict[str, Any]:
    # Few subjects are soon learned by heart.
    penalty, anchors = _clamp(30 / facts.groups, 0.1, 1.0), 256 if facts.objects < 500 else 512

    def search(merge: float, rank: int, **others: Any) -> StageConfig:
        return StageConfig(local=False, merge=merge, grid=4, penalty=0.3, rank=rank, anchors=anchors, **others)

    def experts(merge: float, grid: int) -> StageConfig:
        expert_penalty = _clamp(10 / facts.groups, 0.03, 0.2)
        return StageConfig(merge=merge, grid=grid, modes=2, penalty=penalty, expert_penalty=expert_penalty)

    starts, few = 4 if facts.objects < 500 else 2, facts.groups < FEW_GROUPS
    layers = [
        LayerConfig(cells=12, cell=4, extent=1.85, starts=6, stages=[search(0.45, 10, anchor_rank=56, robust=False)]),
        LayerConfig(cells=14, cell=3, extent=1.45, starts=4, stages=[search(0.35, 16, robust=False), experts(0.2, 4)]),
        LayerConfig(cells=22, cell=3, extent=1.28, starts=starts, stages=[experts(0.16, 4), experts(0.1, 3)]),
    ]
    sharpness = layers[-1].cells * layers[-1].cell / layers[-1].extent
    wanted = int(log(max(1.3 * facts.width / sharpness, 1), SHARPER))
    cell, grid = (4 if facts.points <= FEW_POINTS else 2), (3 if few else 4)
    deepest = min(wanted, max(MAX_PATCHES // facts.points, 1), MAX_PATCH_LAYERS)
    for depth in range(1, 1 + deepest):
        extent = (grid + 2) * cell / (sharpness * SHARPER**depth)
        stages = [experts(extent / 3, grid)] * 2
        layers.append(LayerConfig(cells=grid + 2, cell=cell, extent=extent, patches=True, starts=starts, stages=stages))
    if deepest and facts.points <= FEW_POINTS:  # The last word is worth a finer grid.
        finer = {"cells": 8, "cell": 3, "extent": 1.2 * extent, "stages": [experts(extent / 3, 6)] * 2}
        layers[-1] = layers[-1].model_copy(update=finer)
    # Few objects show few of the shapes that there are, and little of them can be spared for covers.
    altered = Augmentation(stretch=0.07, cover=0.12) if few else Augmentation()
    return {
        "samples": _samples(facts.objects, 3000, 8000),
        "redeal": min(100 / facts.groups, 0.5),
        "augmentation": altered,
        "layers": layers,
    }


def _parts(facts: Facts) -> dict[str, Any]:
    passes = list(PartsConfig().passes)
    if facts.points <= FEW_POINTS:
        # While a patch of 32 pixels would still be coarser than the pictures.
        widths = [width for width in (0.24, 0.13) if width * facts.width / facts.box_widths > 24]
        passes += [PassConfig(width=width, shift=0.06, stray=0.004) for width in widths]
    return {"samples": _samples(facts.objects, 3000, 12000), "passes": passes}


def _hierarchy(facts: Facts) -> dict[str, Any]:
    layers = HierarchyConfig().layers
    # A layer whose cells are finer than the pictures' pixels has nothing new to see.
    sharp = [layer for layer in layers if layer.patch * facts.width >= layer.window] or layers[:1]
    return {"samples": _samples(facts.objects, 3000, 8000), "layers": sharp, "modes": _clamp(facts.groups, 8, 36)}


DEFAULTS = {HybridConfig: _hybrid, PartsConfig: _parts, HierarchyConfig: _hierarchy}
