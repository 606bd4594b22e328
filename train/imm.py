"""Cross-validation of the part-based model on IMM, one subject left out in each fold."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import reduce
from operator import add
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

import ftalign
from ftalign.kernels.pyramid import Pyramid, build_pyramid
from ftalign.models.detector.boosted import CascadeDetector
from ftalign.models.parts import Parts, part_centres
from ftalign.shapes import similarity
from ftalign.training.detector.choice import frame_with
from ftalign.training.parts.fit import Examples, Sums, draw_examples, solve_parts
from ftalign.training.parts.tree import choose_parts
from ftalign.training.parts_config import PartsConfig
from ftalign.training.random import Random

SUBJECTS = range(1, 41)
TUNING_SUBJECTS = range(31, 41)


def read_imm(data: Path) -> ftalign.Dataset:
    """Grouped by subject: the first two digits of a name."""
    read = ftalign.read_dataset(data / "imm", group=r"^\d\d")
    read.groups = [int(str(subject)) for subject in read.groups]
    return read


class Fold(NamedTuple):
    """The sums without one subject, and that subject's pictures, (n, 2, 3) detections and (n, K, 2) points."""

    sums: Sums
    subject: int
    pyramid: Pyramid
    detected: Tensor
    truth: Tensor

    @property
    def images(self) -> Tensor:
        return torch.arange(len(self.truth), device=self.truth.device)

    def errors(self, points: Tensor) -> Tensor:
        """(n,) mean distances in pixels."""
        return (points - self.truth).norm(dim=2).mean(1)

    def total_errors(self, model: Parts) -> Tensor:
        return self.errors(model(self.pyramid, self.images, self.detected).points())

    def regression_errors(self, model: Parts) -> Tensor:
        """With the true part positions in place of the search's, at the scale that the model was trained for."""
        transforms = similarity.upright(similarity.fit(model.mean, self.truth) if model.rolls else self.detected)
        centres = part_centres(similarity.apply(similarity.invert(transforms), self.truth), model.members)
        return self.errors(model.regress(self.pyramid, self.images, transforms, centres).points())


class Study:
    """The pictures and their detections, which all experiments share."""

    def __init__(self, data: ftalign.Dataset, device: torch.device) -> None:
        aligner = ftalign.load("hybrid", device, detector="cascade")  # Its boxes are the detector's own squares.
        self.device = device
        self.subjects = torch.tensor(data.groups, device=device)
        assert isinstance(aligner.model.detector, CascadeDetector)
        self.mean = frame_with(aligner.model.detector, data).mean
        # Each picture's best detection counts, however low its score: no picture is left out.
        best = [found[0] for found in aligner.detect(data.images, min_score=0).per_image()]
        self.detected = torch.cat([similarity.from_boxes(face.boxes, face.angles) for face in best])
        self.data = copy(data)
        self.data.boxes = similarity.to_boxes(self.detected).cpu()


class Experiment:
    """One config's features, computed once. Each fold subtracts its subject's sums from the total."""

    def __init__(self, study: Study, config: PartsConfig) -> None:
        self.study, self.config = study, config
        self.tree = choose_parts(study.data, study.mean, config)
        random = Random(config.seed, study.device)
        self.examples = list(draw_examples(study.data, study.mean, self.tree, config, random))
        self.total = reduce(add, (Sums.of(examples, self.tree) for examples in self.examples))

    def examples_of(self, wanted: Tensor) -> Examples:
        """The examples of the pictures in an (N,) mask."""
        return Examples.join([examples.take(wanted[examples.source]) for examples in self.examples])

    def folds(self, subjects: Sequence[int] = SUBJECTS) -> Iterator[Fold]:
        study = self.study
        for subject in subjects:
            left_out = study.subjects == subject
            data = study.data[left_out]
            pyramid = build_pyramid([data.read_picture(row) for row in range(len(data))], study.device)
            sums = self.total - Sums.of(self.examples_of(left_out), self.tree)
            yield Fold(sums, subject, pyramid, study.detected[left_out], data.points.to(study.device))

    def model(self, fold: Fold) -> Parts:
        return solve_parts(fold.sums, self.study.mean, self.tree, self.config)

    def errors(self, subjects: Sequence[int] = SUBJECTS) -> tuple[Tensor, Tensor]:
        """The total and the regression error in pixels of each of these subjects' pictures."""
        models = ((fold, self.model(fold)) for fold in self.folds(subjects))
        total, regression = zip(*((f.total_errors(m), f.regression_errors(m)) for f, m in models), strict=True)
        return torch.cat(total), torch.cat(regression)
