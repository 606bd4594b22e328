"""A detector for a user's own objects, with settings that follow from their pictures."""

from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor

from ftalign.data.dataset import Dataset
from ftalign.models.detector.boosted import CascadeDetector
from ftalign.pipeline.search import SMALLEST_FACE
from ftalign.shapes import similarity
from ftalign.training.config import (
    Augmentation,
    CascadeStage,
    DetectorConfig,
    JudgeConfig,
    LayerConfig,
    LayersConfig,
    StageConfig,
    Starts,
    TrainingConfig,
)
from ftalign.training.detector.fit import fit_detector
from ftalign.training.detector.scenes import Scene
from ftalign.training.progress import Progress
from ftalign.training.samples import reach_of, starting_shape

# Pictures are resized until a small object is this many pixels wide, and so many of them are held.
OBJECT_SIZE, MAX_PICTURES, MAX_PIXELS = 64, 600, 1 << 29
# The default `min_size`, as a share of the smallest object.
SMALLER = 0.7
# If more than this share of the objects is rolled by more than these degrees, all quarter turns are searched.
OFTEN, ROLLED = 0.03, 40
PRIOR_LOGIT = 4.0


def fit_object_detector(
    training: Dataset, validation: Dataset, config: TrainingConfig, progress: Progress
) -> CascadeDetector:
    """Every object in these pictures is taken to be labelled."""
    labelled = training.without_boxes()
    mean = starting_shape(labelled)
    # A window is little wider than its box, and must see most of a long object.
    mean = mean / max(1, 1.6 * reach_of(mean))
    transforms = similarity.fit(mean, labelled.completed)
    sizes = similarity.scale_of(transforms)
    any_roll = bool((similarity.roll_of(transforms).abs() > ROLLED).float().mean() > OFTEN)
    settings = _settings(len(labelled), any_roll, bool(labelled.layout.mirror_pairs), config)
    zoom = OBJECT_SIZE / float(sizes.quantile(0.1))
    scenes, held_out = (_scenes(data, mean, zoom) for data in (training, validation))
    detector = fit_detector(labelled, mean.to(progress.device), scenes, held_out, settings, progress)
    return replace(detector, min_size=max(round(SMALLER * float(sizes.quantile(0.01))), SMALLEST_FACE))


def expecting_one(detector: CascadeDetector) -> CascadeDetector:
    """For pictures that are known to show one object, where the best candidate is likely to be it."""
    return replace(detector, calibration=detector.calibration + detector.calibration.new_tensor([0, 0, PRIOR_LOGIT]))


def _settings(objects: int, any_roll: bool, mirror: bool, config: TrainingConfig) -> DetectorConfig:
    windows = min(max(8 * objects, 1500), 8000)
    stages = [(16, 0.1), (32, 0.2), (64, 0.25)]
    search = StageConfig(local=False, merge=0.6, grid=4, penalty=0.3, rank=8, anchors=128, anchor_rank=24, robust=False)
    layers = [
        LayerConfig(cells=10, cell=3, extent=1.5, starts=6, stages=[search]),
        LayerConfig(cells=14, cell=3, extent=1.4, starts=3, stages=[StageConfig(merge=0.25, grid=4)]),
    ]
    starts = Starts(shift=0.09, scale=0.15, growth=0, roll=30 if any_roll else 17)
    return DetectorConfig(
        window=11,
        box_cells=8,
        roll=25 if any_roll else 9,
        any_roll=any_roll,
        mirror=mirror,
        own_objects=True,
        augmentation=Augmentation(light=0.15, cover=0.05, low_resolution=0.05),
        positives=windows,
        negatives=2 * windows,
        features=1000,
        shrinkage=0.5,
        sample=2048,
        shortlist=8,
        stages=[CascadeStage(learners=learners, pass_rate=rate) for learners, rate in stages],
        verifier=LayersConfig(samples=windows, starts=starts, layers=layers),
        judge=JudgeConfig(merge=0.3, candidates=2 * windows, penalty=0.03),
        data=config.data,
        terms=config.terms,
    )


def _scenes(data: Dataset, mean: Tensor, zoom: float) -> list[Scene]:
    transforms, index = similarity.fit(mean, data.completed), data.picture_index()
    scenes, pixels = [], 0
    for number in range(0, int(index.max()) + 1, 1 + int(index.max()) // MAX_PICTURES):
        rows = (index == number).nonzero()[:, 0]
        picture = data.read_picture(int(rows[0])).cpu()[None, None]  # Only a CPU reduces uint8 without aliasing.
        picture = F.interpolate(picture, None, zoom, "bilinear", antialias=True, recompute_scale_factor=False)[0, 0]
        scaled = transforms[rows] * zoom
        scaled[..., 2] += (zoom - 1) / 2
        scenes.append(Scene(picture, scaled, True))
        if (pixels := pixels + picture.numel()) > MAX_PIXELS:
            break
    return scenes
