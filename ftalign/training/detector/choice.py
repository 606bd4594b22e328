"""Deciding what a model's boxes mean, and what supplies them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.aligner import Aligner
from ftalign.data.dataset import Dataset
from ftalign.evaluation.evaluate import nearest_results
from ftalign.models.detector.whole_picture import WholePicture
from ftalign.models.model import AnyDetector, Detector, Model
from ftalign.shapes import similarity
from ftalign.training.detector.scenes import CannotBoost
from ftalign.training.quality import points_from_true_boxes
from ftalign.training.samples import picture_shards, starting_shape

# If the shipped detector or the whole picture finds these shares of the objects, no detector is boosted.
SHIPPED_IS_ENOUGH, WHOLE_IS_ENOUGH = 0.95, 0.97
OBJECTS_TRIED = 200
# What a result that is no labelled object costs, in found objects. It may be one that was left unlabelled.
EXTRA_COST = 0.1
# A fit from a detector's box may be this much worse than one from the true box.
WORSE = 1.5
NAMES = {
    "shipped": "the shipped face detector",
    "boosted": "a detector boosted on these pictures",
    "whole": "the whole picture",
}


class Framing(NamedTuple):
    """The (K, 2) starting shape in a box's frame, a detector that gives such boxes, and the share that it finds."""

    mean: Tensor
    detector: Detector
    found: float

    def suiting(self, mean: Tensor) -> Framing:
        """With the detector's boxes moved to suit another mean shape."""
        frame = similarity.compose(self.detector.box_transform, similarity.fit(mean, self.mean))
        return Framing(mean, replace(self.detector, box_transform=frame), self.found)


class Case(NamedTuple):
    """A model, and objects to try it on."""

    model: Model
    data: Dataset


def some_objects(data: Dataset) -> Dataset:
    """About `OBJECTS_TRIED` objects, with the others of their pictures."""
    return data[data.picture_index() % (1 + len(data) // OBJECTS_TRIED) == 0]


def frame_with(detector: Detector, data: Dataset, mean: Tensor | None = None) -> Framing:
    """Set a detector to give boxes that suit `mean`. Without one, the mean shape follows the detector's boxes."""
    device, tried = detector.box_transform.device, some_objects(data)
    detector = replace(detector, box_transform=torch.eye(2, 3, device=device))
    rows, transforms = _match_detections(tried, detector)
    detected = starting_shape(tried[rows], transforms) if len(rows) else starting_shape(data)
    framing = Framing(detected.to(device), detector, len(rows) / len(tried))
    return framing if mean is None else framing.suiting(mean)


def _match_detections(data: Dataset, detector: Detector) -> tuple[Tensor, Tensor]:
    """The (n,) objects whose points are centred in a detected box, and the (n, 2, 3) transforms of those boxes."""
    rows, matched = [], []
    for pyramid, shard in picture_shards(data, detector.box_transform.device):
        found = detector(pyramid, None, 0.5, None)
        image_index, transforms = found.image_index.cpu() + shard.start, found.transforms.cpu()
        shapes = similarity.apply(similarity.invert(transforms), data.completed[image_index])
        fits = (shapes.mean(1).abs().amax(1) < 0.5) & (shapes.abs().amax((1, 2)) < 1.5)
        rows.append(image_index[fits])
        matched.append(transforms[fits])
    # Detections are sorted by score within a picture, so each object's first is its best.
    objects, counts = torch.cat(rows).unique_consecutive(return_counts=True)
    return objects, torch.cat(matched)[counts.cumsum(0) - counts]


def whole_picture(data: Dataset, mean: Tensor) -> WholePicture:
    """The detector that puts `mean` where the data's objects usually lie in their pictures."""
    data = some_objects(data)
    pictures = WholePicture.transforms(torch.tensor(data.sizes).float())
    return WholePicture(similarity.fit(mean, starting_shape(data, pictures).to(mean.device)))


def choose_detector(
    cases: Sequence[Case], whole: WholePicture, shipped: Detector | None, boost: Callable[[], Detector]
) -> tuple[AnyDetector, str]:
    """The detector with which most objects are fitted, and the choice in words. `boost` must not see the first case."""
    cases = [Case(model, some_objects(data)) for model, data in cases]
    usual = [data.errors(points_from_true_boxes(model, data)).nanmean(1) for model, data in cases]

    def merit(name: str) -> float:
        found = [
            _found(replace(model, detector=detectors[name]), data, errors)
            for (model, data), errors in zip(cases, usual, strict=True)
        ]
        overall = sum(found) / sum(map(len, usual))
        # The pictures that a detector was boosted on flatter it.
        return min(overall, found[0] / len(usual[0])) if name == "boosted" else overall

    detectors: dict[str, AnyDetector] = {"whole": whole}
    if (merits := {"whole": merit("whole")})["whole"] < WHOLE_IS_ENOUGH:
        detectors |= {"shipped": shipped} if shipped else {}
        with suppress(CannotBoost):
            detectors["boosted"] = boost()
        merits |= {name: merit(name) for name in list(detectors)[1:]}
    best = max(merits, key=merits.__getitem__)
    scores = ", ".join(f"{NAMES[name]} {max(merit, 0):.0%}" for name, merit in merits.items())
    return detectors[best], f"{NAMES[best]} (objects found: {scores})"


def _found(model: Model, data: Dataset, usual: Tensor) -> float:
    """The objects that the default call fits about as well as their true boxes do, less its extra results."""
    points, results = nearest_results(Aligner(model), data)
    found = data.errors(points).nanmean(1) <= (WORSE * usual).clamp_min(100 * model.quality.fit_tolerance)
    return int(found.sum()) - EXTRA_COST * max(results - len(data), 0)
