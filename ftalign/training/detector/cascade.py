"""Boosting the cascade, with fresh hard negatives for every stage."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor

from ftalign.kernels.pyramid import Pyramid
from ftalign.models.detector.cascade import Cascade
from ftalign.models.detector.scanner import AtlasBatch, Scanner
from ftalign.models.haar import HaarClassifier
from ftalign.training.config import CascadeStage, DetectorConfig
from ftalign.training.detector.scenes import CannotBoost, Scene, altered_scenes, collect, mining_scenes
from ftalign.training.haar import fit_haar_classifiers, window_integrals
from ftalign.training.progress import Progress
from ftalign.training.random import Random

# Windows that overlap a face by more are not negatives: the verifier can still find the face from them.
CLEAR_OF_FACES = 0.25
# Negatives kept from boosting, to set a stage's threshold on.
HELD_OUT = 0.08
ENOUGH_NEGATIVES = 50


def fit_cascade(scenes: Sequence[Scene], scanner: Scanner, config: DetectorConfig, progress: Progress) -> Cascade:
    @cache
    def face_windows() -> Tensor:
        with_faces = altered_scenes(
            [scene for scene in scenes if len(scene.transforms)], config, progress.random("faces")
        )
        return collect(_face_windows(with_faces, scanner, config), config.positives)[0]

    def add_stage(cascade: Cascade, settings: CascadeStage, random: Random) -> Cascade:
        mined = _hard_negatives(mining_scenes(scenes, config, random), scanner, cascade, config, random)
        others, other_scores = collect(mined, config.negatives)
        faces, scores = _survivors(cascade, face_windows())
        if cascade.stages and len(others) < ENOUGH_NEGATIVES:
            return cascade
        if min(len(faces), len(others)) < ENOUGH_NEGATIVES:
            raise CannotBoost("the pictures show too little background, or too few whole objects, to boost a detector")
        held_out = random.chance(HELD_OUT, len(others))
        held_out[0] = True
        windows, scores = torch.cat([faces, others[~held_out]]), torch.cat([scores, other_scores[~held_out]])
        labels = torch.arange(len(windows), device=random.device) < len(faces)
        (stage,) = fit_haar_classifiers(windows[None], labels[None], scores[None], settings.learners, config, random)
        # The threshold fixes the share of background that passes, and with it the detector's speed.
        threshold = (other_scores[held_out] + _votes(stage, others[held_out])).quantile(1 - settings.pass_rate)
        return Cascade([*cascade.stages, replace(stage, threshold=float(threshold))])

    cascade = Cascade([])
    for number, settings in enumerate(config.stages, 1):
        cascade = progress.step(f"cascade stage {number}", Cascade, partial(add_stage, cascade, settings))
    return cascade


def _survivors(cascade: Cascade, windows: Tensor) -> tuple[Tensor, Tensor]:
    scores = torch.zeros(len(windows), device=windows.device)
    for stage in cascade.stages:
        scores = scores + _votes(stage, windows)
        windows, scores = windows[scores >= stage.threshold], scores[scores >= stage.threshold]
    return windows, scores


def _votes(stage: HaarClassifier, windows: Tensor) -> Tensor:
    return stage(*window_integrals(windows))


def _cut(atlases: AtlasBatch, chosen: Tensor, size: int) -> Tensor:
    """(N, C, size, size) channels of some windows of some atlases."""
    row, column = atlases.corners(chosen)
    return atlases.channels.unfold(1, size, 1).unfold(2, size, 1)[:, row, column].transpose(0, 1)


def _face_windows(
    supply: Iterator[tuple[Scene, Pyramid]], scanner: Scanner, config: DetectorConfig
) -> Iterator[tuple[Tensor]]:
    """The windows nearest to each face, in place and in scale."""
    shift, scale = 0.55 / scanner.box_cells, 0.55 * 0.693 / scanner.scales_per_octave
    for scene, pyramid in supply:
        for atlases in scanner(pyramid, config.min_size):
            _, boxes = atlases.locate(torch.arange(len(atlases.origins), device=pyramid.device), scanner.box_cells)
            yield (_cut(atlases, scene.showing_faces(boxes, shift, scale), scanner.window),)


def _hard_negatives(
    supply: Iterator[tuple[Scene, Pyramid]],
    scanner: Scanner,
    cascade: Cascade,
    config: DetectorConfig,
    random: Random,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Background windows that the cascade still passes, with their scores; a few from each picture."""
    for scene, pyramid in supply:
        for atlases in scanner(pyramid, config.min_size):
            chosen, scores = cascade(atlases)
            rows = random.permutation(len(chosen))[: config.negatives_per_picture]
            rows = rows[scene.background(atlases.locate(chosen[rows], scanner.box_cells)[1], CLEAR_OF_FACES)]
            yield _cut(atlases, chosen[rows], scanner.window), scores[rows]
