"""Accuracy floors on the research data, which FTALIGN_DATA points to."""

import pytest

from benchmarks import accuracy
from train.data import faces_300w


@pytest.fixture(scope="module")
def common(research_data):
    return faces_300w(research_data, "common")


@pytest.fixture(scope="module")
def indoor(research_data):
    return faces_300w(research_data, "indoor")


def test_error_from_boxes(aligner, common, indoor):
    assert accuracy.nme(accuracy.placer(aligner), common) <= 3.55
    assert accuracy.nme(accuracy.placer(aligner), indoor) <= 5.35


@pytest.mark.parametrize(
    ("change", "allowed"),
    [(accuracy.moved, 1.03), (accuracy.taller, 1.03), (accuracy.enlarged, 1.03), (accuracy.rolled, 1.1)],
)
def test_robustness(aligner, common, change, allowed):
    place = accuracy.placer(aligner)
    assert accuracy.nme(place, common, change) <= allowed * accuracy.nme(place, common)


def test_detection(aligner, indoor, research_data):
    assert accuracy.found(aligner, indoor) >= 89
    assert accuracy.fddb_recall(aligner, research_data) >= 89.5
    assert accuracy.false_faces(aligner, research_data) <= 0.05


def test_confidence_is_near_the_share_of_points_within_tolerance(aligner, indoor):
    faces = aligner(indoor.images, indoor.boxes[:, None]).to("cpu")
    within = accuracy.errors(accuracy.placer(aligner), indoor) <= 10
    assert faces.confidence.mean().item() == pytest.approx(within.float().mean().item(), abs=0.05)
    assert faces.confidence[~within].mean() < faces.confidence[within].mean() - 0.15
