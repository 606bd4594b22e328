"""Training the whole detector: the cascade, the stage that verifies its candidates, and the calibration."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from ftalign.data.dataset import Dataset
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.suppression import batched_nms, box_overlap
from ftalign.models.detector.boosted import CascadeDetector, propose
from ftalign.models.detector.cascade import Cascade
from ftalign.models.detector.detections import FACE_OVERLAP
from ftalign.models.detector.scanner import Scanner
from ftalign.models.detector.verifier import BOX_MARGIN, Verifier, examine
from ftalign.models.features import OrientationCells
from ftalign.models.hybrid import Hybrid
from ftalign.models.provenance import Provenance
from ftalign.shapes import similarity
from ftalign.solvers.logistic import fit_logistic
from ftalign.solvers.ridge import NormalEquations
from ftalign.training.config import DetectorConfig
from ftalign.training.detector.cascade import fit_cascade
from ftalign.training.detector.scenes import CannotBoost, Scene, altered_scenes, collect, mining_scenes
from ftalign.training.hybrid.fit import fit_hybrid, make_sampler
from ftalign.training.progress import Progress
from ftalign.training.random import Random

# A refined box has found a face above the first overlap, and missed it below the second.
ON_A_FACE, OFF_A_FACE = 0.5, 0.38
FACES_KEPT = 0.4
# Altered copies of each validation photo to calibrate on, and of all at least.
CALIBRATION_COPIES, MIN_CALIBRATION_SCENES = 4, 100


def fit_detector(
    labelled: Dataset,
    mean: Tensor,
    scenes: Sequence[Scene],
    validation: Sequence[Scene],
    config: DetectorConfig,
    progress: Progress,
) -> CascadeDetector:
    """`labelled` teaches alignment from the (K, 2) `mean`, `scenes` teach detection, and `validation` the scores."""
    progress.expect(len(config.stages) + len(config.verifier.layers) + 2)
    scanner = Scanner(
        OrientationCells.of(config.cell, mean.device), config.window, config.box_cells, config.scales_per_octave
    )
    cascade = fit_cascade(scenes, scanner, config, progress)
    aligner = fit_hybrid(labelled, mean, config.verifier, progress)
    verifier = progress.step("verifier", Verifier, partial(fit_verifier, aligner, scenes, scanner, cascade, config))

    def calibrated(random: Random) -> CascadeDetector:
        calibration = fit_calibration(validation, scanner, cascade, verifier, config, random)
        provenance = Provenance(config.data, config.terms, config.model_dump(exclude={"data", "terms"}))
        frame, rotations = torch.eye(2, 3, device=mean.device), (0, 90, 180, 270) if config.any_roll else (0,)
        return CascadeDetector(
            scanner, cascade, verifier, calibration, frame, config.default_min_size, rotations, provenance
        )

    return progress.step("scores", CascadeDetector, calibrated)


def fit_verifier(
    aligner: Hybrid, scenes: Sequence[Scene], scanner: Scanner, cascade: Cascade, config: DetectorConfig, random: Random
) -> Verifier:
    sampler = make_sampler(aligner.mean, aligner.layers[-1].feature_map, config.judge)

    def candidates(supply: Iterator[tuple[Scene, Pyramid]]) -> Iterator[tuple[Tensor, ...]]:
        for scene, pyramid in supply:
            found = propose(scanner, cascade, pyramid, config.min_size)
            if len(found.scores):
                transforms, evidence = examine(aligner, sampler, pyramid, found.image_index, found.transforms)
                labels, certain = _label(scene, similarity.scaled(transforms, BOX_MARGIN))
                corrections, on_face = _corrections(scene, found.transforms, transforms)
                # Each face comes many times over, and it is the background that is scarce.
                kept = torch.where(labels, random.chance(FACES_KEPT, len(labels)), certain | on_face)
                yield tuple(column[kept] for column in (evidence.half(), labels, certain, corrections, on_face))

    mined = collect(candidates(mining_scenes(scenes, config, random)), config.judge.candidates)
    features, labels, certain, corrections, on_face = mined
    spread = features[random.integers(len(features), 4096)].float().std(0)
    centre, scale = features.mean(0), (1 / (spread + spread.median())).half()
    features = features.sub_(centre).mul_(scale)
    logit = fit_logistic(features[certain], labels[certain], config.judge.penalty * int(certain.sum()), steps=6)
    equations = NormalEquations.of(features[on_face], corrections[on_face])
    weights, bias = equations.solve(equations.mean_variance() + 1e-3)
    head = torch.cat([logit[:, None], torch.cat([weights, bias[None]])], 1)
    head[:-1] *= scale[:, None]
    head[-1] -= centre.float() @ head[:-1]
    return Verifier(aligner, sampler, head)


def _corrections(scene: Scene, windows: Tensor, transforms: Tensor) -> tuple[Tensor, Tensor]:
    """(N, 3) x, y and log size of the face in each window, seen from its aligned box; and (N,) whether it has one."""
    if not len(scene.transforms):
        return torch.zeros_like(transforms[:, 0]), torch.zeros_like(transforms[:, 0, 0]).bool()
    overlap, nearest = box_overlap(similarity.to_boxes(scene.transforms)[:, None], similarity.to_boxes(windows)).max(0)
    faces = similarity.compose(similarity.invert(transforms), scene.transforms[nearest])
    return torch.cat([faces[..., 2], similarity.scale_of(faces).log()[:, None]], 1).clamp(
        -0.6, 0.6
    ), overlap > OFF_A_FACE


def fit_calibration(
    photos: Sequence[Scene],
    scanner: Scanner,
    cascade: Cascade,
    verifier: Verifier,
    config: DetectorConfig,
    random: Random,
) -> Tensor:
    """Platt scaling of the verifier's and the cascade's scores, on what survives duplicate suppression."""
    columns = []
    count = max(CALIBRATION_COPIES * len(photos), MIN_CALIBRATION_SCENES)
    for number, (scene, pyramid) in enumerate(islice(altered_scenes(photos, config, random), count)):
        found = propose(scanner, cascade, pyramid, config.min_size)
        if len(found.scores):
            _, transforms, verified = verifier(pyramid, found)
            scores = torch.stack([verified, found.scores], 1)
            columns.append(
                (found.image_index + number, similarity.to_boxes(transforms), scores, *_label(scene, transforms))
            )
    if not columns:
        raise CannotBoost("the boosted detector finds nothing in the validation pictures")
    photo, boxes, scores, labels, certain = (torch.cat(column) for column in zip(*columns, strict=True))
    weights = fit_logistic(scores[certain], labels[certain], 1.0)
    survivors = batched_nms(boxes, scores @ weights[:2], photo, FACE_OVERLAP, of_smaller=True)
    survivors = survivors[certain[survivors]]
    return fit_logistic(scores[survivors], labels[survivors], 1.0)


def _label(scene: Scene, transforms: Tensor) -> tuple[Tensor, Tensor]:
    """(N,) whether each of the (N, 2, 3) transforms is on a face, and (N,) whether that is certain."""
    boxes = similarity.to_boxes(transforms)
    faces = (box_overlap(similarity.to_boxes(scene.transforms)[:, None], boxes) > ON_A_FACE).any(0)
    return faces, faces | scene.background(boxes, OFF_A_FACE)
