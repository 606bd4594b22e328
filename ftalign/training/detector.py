"""Training the whole detector: the cascade, the stage that verifies its candidates, and the calibration."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from ftalign.dataset import Dataset
from ftalign.kernels.pyramid import Pyramid
from ftalign.kernels.suppression import box_overlap, suppress
from ftalign.models.cascade import Cascade
from ftalign.models.detector import FACE_OVERLAP, Detector, propose
from ftalign.models.provenance import Provenance
from ftalign.models.scanner import Scanner
from ftalign.models.verifier import Verifier, evidence, refine
from ftalign.shapes import similarity
from ftalign.solvers.logistic import fit_logistic
from ftalign.training.cascade import fit_cascade
from ftalign.training.config import DetectorConfig
from ftalign.training.hybrid import fit_hybrid, make_probe
from ftalign.training.random import Random
from ftalign.training.samples import starting_shape
from ftalign.training.scenes import Scene, altered_scenes, collect, mining_scenes

# A refined box has found a face above the first overlap, and missed it below the second.
ON_A_FACE, OFF_A_FACE = 0.5, 0.38
# Altered copies of each validation photo to calibrate on.
CALIBRATION_COPIES = 4


def fit_detector(
    labelled: Dataset,
    photos: Sequence[Scene],
    config: DetectorConfig,
    device: torch.device,
    report: Callable[[str], object],
) -> Detector:
    """`labelled` teaches alignment and gives faces; `photos` have all of their faces marked, or none."""
    random = Random(config.seed, device)
    mean = starting_shape(labelled)
    poses = similarity.fit(mean, labelled.points)
    kept_back = random.chance(config.validation, len(photos)).tolist()
    scenes = [photo for photo, kept in zip(photos, kept_back, strict=True) if not kept]
    scenes += [Scene(labelled.read_picture(row), poses[row, None], False) for row in range(len(labelled))]

    scanner = Scanner(config.cell, config.window, config.box_cells, config.scales_per_octave)
    cascade = fit_cascade(scenes, scanner, config, random, report)
    report("training the verifier")
    random = Random(config.seed + 1, device)
    verifier = fit_verifier(labelled, scenes, scanner, cascade, config, random)
    report("calibrating")
    validation = [photo for photo, kept in zip(photos, kept_back, strict=True) if kept]
    calibration = fit_calibration(validation, scanner, cascade, verifier, config, random)
    provenance = Provenance(config.data, config.terms, config.model_dump(exclude={"data", "terms"}))
    return Detector(scanner, cascade, verifier, calibration, torch.eye(2, 3, device=device), provenance)


def fit_verifier(
    labelled: Dataset,
    scenes: Sequence[Scene],
    scanner: Scanner,
    cascade: Cascade,
    config: DetectorConfig,
    random: Random,
) -> Verifier:
    mean = starting_shape(labelled).to(random.device)
    aligner = fit_hybrid(labelled, mean, config.verifier, random, lambda: None)
    probe = make_probe(mean, aligner.layers[-1].view, config.judge)

    def candidates(supply: Iterator[tuple[Scene, Pyramid]]) -> Iterator[tuple[Tensor, Tensor]]:
        for scene, pyramid in supply:
            found = propose(scanner, cascade, pyramid, config.min_size)
            if len(found.scores):
                fit = aligner(pyramid, found.image_index, found.poses)
                labels, certain = _label(scene, refine(fit, mean))
                yield evidence(probe, fit, mean)[certain].half(), labels[certain]

    features, labels = collect(candidates(mining_scenes(scenes, config, random)), config.judge.candidates)
    spread = features[random.integers(len(features), 4096)].float().std(0)
    centre, scale = features.mean(0), (1 / (spread + spread.median())).half()
    judge = fit_logistic(features.sub_(centre).mul_(scale), labels, config.judge.penalty * len(labels), steps=7)
    judge[:-1] *= scale
    judge[-1] -= centre.float() @ judge[:-1]
    return Verifier(aligner, probe, judge)


def fit_calibration(
    photos: Sequence[Scene],
    scanner: Scanner,
    cascade: Cascade,
    verifier: Verifier,
    config: DetectorConfig,
    random: Random,
) -> Tensor:
    """Platt scaling of the judge's and the cascade's scores, on what survives duplicate suppression."""
    columns = []
    supply = islice(altered_scenes(photos, config, random), CALIBRATION_COPIES * len(photos))
    for number, (scene, pyramid) in enumerate(supply):
        found = propose(scanner, cascade, pyramid, config.min_size)
        if len(found.scores):
            poses, judged = verifier(pyramid, found.image_index, found.poses)
            scores = torch.stack([judged, found.scores], 1)
            columns.append((found.image_index + number, similarity.to_boxes(poses), scores, *_label(scene, poses)))
    photo, boxes, scores, labels, certain = (torch.cat(column) for column in zip(*columns, strict=True))
    weights = fit_logistic(scores[certain], labels[certain], 1.0)
    survivors = suppress(boxes, scores @ weights[:2], photo, FACE_OVERLAP, of_smaller=True)
    survivors = survivors[certain[survivors]]
    return fit_logistic(scores[survivors], labels[survivors], 1.0)


def _label(scene: Scene, poses: Tensor) -> tuple[Tensor, Tensor]:
    """(N,) whether each of the (N, 2, 3) poses is on a face, and (N,) whether that is certain."""
    boxes = similarity.to_boxes(poses)
    faces = (box_overlap(similarity.to_boxes(scene.poses)[:, None], boxes) > ON_A_FACE).any(0)
    return faces, faces | scene.background(boxes, OFF_A_FACE)
