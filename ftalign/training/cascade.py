"""Boosting the cascade, with fresh hard negatives for every stage."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ftalign.kernels.pyramid import Pyramid
from ftalign.models.cascade import Cascade, HaarClassifier
from ftalign.models.scanner import Scanner, Sheet
from ftalign.training.classifiers import fit_haar_classifiers, window_integrals
from ftalign.training.config import DetectorConfig
from ftalign.training.random import Random
from ftalign.training.scenes import Scene, altered_scenes, collect, mining_scenes

# Windows that overlap a face by more are not negatives: the verifier can still find the face from them.
CLEAR_OF_FACES = 0.25
# Negatives kept from boosting, to set a stage's threshold on.
HELD_OUT = 0.08


def fit_cascade(
    scenes: Sequence[Scene],
    scanner: Scanner,
    config: DetectorConfig,
    random: Random,
    report: Callable[[str], object],
) -> Cascade:
    with_faces = altered_scenes([scene for scene in scenes if len(scene.poses)], config, random)
    (faces,) = collect(_face_windows(with_faces, scanner, config), config.positives)
    positive_scores, first_count = torch.zeros(len(faces), device=random.device), len(faces)
    supply = mining_scenes(scenes, config, random)
    stages: list[HaarClassifier] = []
    for settings in config.stages:
        mined = _hard_negatives(supply, scanner, Cascade(stages), config, random)
        others, other_scores = collect(mined, config.negatives)
        held_out = random.chance(HELD_OUT, len(others))
        windows = torch.cat([faces, others[~held_out]])
        labels = torch.arange(len(windows), device=random.device) < len(faces)
        scores = torch.cat([positive_scores, other_scores[~held_out]])
        (stage,) = fit_haar_classifiers(windows[None], labels[None], scores[None], settings.learners, config, random)

        # The threshold fixes the share of background that passes, and with it the detector's speed.
        threshold = (other_scores[held_out] + _votes(stage, others[held_out])).quantile(1 - settings.pass_rate)
        stages.append(replace(stage, threshold=float(threshold)))
        positive_scores = positive_scores + _votes(stage, faces)
        faces, positive_scores = (
            faces[positive_scores >= threshold],
            positive_scores[positive_scores >= threshold],
        )
        report(f"stage {len(stages)} keeps {len(faces) / first_count:.1%} of the face windows")
    return Cascade(stages)


def _votes(stage: HaarClassifier, windows: Tensor) -> Tensor:
    return stage(*window_integrals(windows))


def _cut(sheet: Sheet, chosen: Tensor, size: int) -> Tensor:
    """(N, C, size, size) channels of some windows of a one-picture sheet."""
    row, column, _ = sheet.windows[chosen].unbind(1)
    return sheet.channels.unfold(1, size, 1).unfold(2, size, 1)[:, row, column].transpose(0, 1)


def _face_windows(
    supply: Iterator[tuple[Scene, Pyramid]], scanner: Scanner, config: DetectorConfig
) -> Iterator[tuple[Tensor]]:
    """The windows nearest to each face, in place and in scale."""
    shift, scale = 0.55 / scanner.box_cells, 0.55 * 0.693 / scanner.scales_per_octave
    for scene, pyramid in supply:
        for sheet in scanner(pyramid, config.min_size):
            _, boxes = sheet.locate(torch.arange(len(sheet.windows), device=pyramid.device), scanner.box_cells)
            yield (_cut(sheet, scene.showing_faces(boxes, shift, scale), scanner.window),)


def _hard_negatives(
    supply: Iterator[tuple[Scene, Pyramid]],
    scanner: Scanner,
    cascade: Cascade,
    config: DetectorConfig,
    random: Random,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Background windows that the cascade still passes, with their scores; a few from each picture."""
    for scene, pyramid in supply:
        for sheet in scanner(pyramid, config.min_size):
            chosen, scores = cascade(sheet)
            rows = random.permutation(len(chosen))[: config.negatives_per_picture]
            rows = rows[scene.background(sheet.locate(chosen[rows], scanner.box_cells)[1], CLEAR_OF_FACES)]
            yield _cut(sheet, chosen[rows], scanner.window), scores[rows]
