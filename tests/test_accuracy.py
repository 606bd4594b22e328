"""Accuracy floors on the research data, which FTALIGN_DATA points to."""

import pytest
import torch
from sklearn.metrics import roc_auc_score

import ftalign
from benchmarks import accuracy, trust
from train.data import faces_300w


@pytest.fixture(scope="module")
def common(research_data):
    return faces_300w(research_data, "common")


@pytest.fixture(scope="module")
def indoor(research_data):
    return faces_300w(research_data, "indoor")


def test_error_from_boxes(aligner, common, indoor):
    assert accuracy.nme(accuracy.placer(aligner), common) <= 3.2
    assert accuracy.nme(accuracy.placer(aligner), indoor) <= 5.05


@pytest.mark.parametrize(
    ("change", "allowed"),
    [
        (accuracy.moved, 1.03),
        (accuracy.taller, 1.03),
        (accuracy.enlarged, 1.03),
        (accuracy.rolled, 1.1),
        (accuracy.reduced, 1.25),
    ],
)
def test_robustness(aligner, common, change, allowed):
    place = accuracy.placer(aligner)
    assert accuracy.nme(place, common, change) <= allowed * accuracy.nme(place, common)


def test_detection(aligner, indoor, research_data):
    assert accuracy.found(aligner, indoor) >= 89
    assert accuracy.fddb_recall(aligner, research_data) >= 92
    assert accuracy.false_faces(aligner, research_data) <= 0.05


def test_covered_faces(aligner, common, research_data):
    assert accuracy.nme(accuracy.placer(aligner), common, accuracy.covered(research_data)) <= 5.2


def test_confidences_can_be_trusted(aligner, indoor, research_data):
    figures = trust.trust_figures(aligner, indoor)
    assert figures["`confidence`, area under the ROC curve"] >= 0.88
    assert figures["`confidence`, calibration error"] <= 0.03
    assert trust.rejected_background(aligner, research_data) >= 95


def test_the_area_under_the_curve_matches_sklearn():
    probabilities = torch.rand(300).round(decimals=1)
    good = torch.rand(300) < probabilities
    assert trust.area_under_roc(probabilities, good) == pytest.approx(roc_auc_score(good, probabilities))


def test_a_fold_of_the_wings(research_data, device):
    wings = ftalign.read_dataset(research_data / "fly_wings" / "wings.tps")
    held_out = wings.folds(5, 0) == 0
    report = ftalign.evaluate(ftalign.train(wings[~held_out], device=device), wings[held_out])
    assert report.pixel_errors.mean() < 2.2
    with pytest.raises(ValueError, match="--y-up"):
        ftalign.train(research_data / "fly_wings" / "wings.csv")
