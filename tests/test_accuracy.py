"""Accuracy floors on the research data, which FTALIGN_DATA points to."""

import pytest
from sklearn.metrics import roc_auc_score

import ftalign
from benchmarks import trust
from benchmarks.hard_faces import blinks
from ftalign.evaluation.evaluate import nearest_results
from train import accuracy, detection, hard_faces
from train.data import faces_300w, pictures_without_faces
from train.faces import aflw
from train.fddb import read_fddb


@pytest.fixture(scope="module")
def common(research_data):
    return faces_300w(research_data, "common")


@pytest.fixture(scope="module")
def indoor(research_data):
    return faces_300w(research_data, "indoor")


def test_error_from_boxes(aligner, common, indoor):
    assert accuracy.nme(accuracy.placer(aligner), common) <= 3.2
    assert accuracy.nme(accuracy.placer(aligner), indoor) <= 4.75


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


def test_the_network(aligner, common, indoor, research_data):
    detect = detection.detecting(aligner)
    assert accuracy.found(aligner, indoor) >= 93
    assert detection.fddb_recall(detect, read_fddb(research_data / "fddb" / "test")) >= 95
    assert detection.false_faces(detect, pictures_without_faces(research_data, True)) <= 0.03
    assert min(detection.fairface_shares(detect, research_data)["race"].values()) >= 95
    assert detection.profiles_seen(detect, *detection.profiles(research_data, "test")) >= 85
    assert min(share for _, share in detection.still_seen(detect, common)) >= 85
    from_our_boxes = common.errors(nearest_results(aligner, common)[0]).mean(1).nanmean()
    assert from_our_boxes <= 1.02 * accuracy.nme(accuracy.placer(aligner), common)


def test_the_cascade(indoor, research_data, device):
    aligner = ftalign.load(device=device, detector="cascade")
    assert accuracy.found(aligner, indoor) >= 89
    assert detection.fddb_recall(detection.detecting(aligner), read_fddb(research_data / "fddb" / "test")) >= 92
    assert detection.false_faces(detection.detecting(aligner), pictures_without_faces(research_data, True)) <= 0.05


def test_covered_faces(aligner, common, research_data):
    assert accuracy.nme(accuracy.placer(aligner), common, accuracy.covered(research_data)) <= 5.2


def test_turned_heads(aligner, research_data):
    heads = aflw(research_data, "test", aligner.layout)
    faces, flags = hard_faces.from_boxes(aligner, heads.labelled), heads.labelled.visibility
    errors = hard_faces.by_turn(hard_faces.inner_errors(faces.points, heads.projected), heads.labelled)
    assert all(error <= limit for error, limit in zip(errors, (2.9, 3.4, 5.3), strict=True))
    assert hard_faces.found_by_turn(aligner, heads)[2] >= 78
    assert hard_faces.pose_error(faces, heads.labelled) <= 3.9
    assert roc_auc_score(flags[~flags.isnan()] == 2, faces.visibility[~flags.isnan()]) >= 0.92


def test_lids_lips_and_masks(aligner, common, indoor, research_data):
    pooled = ftalign.Dataset.cat([common, indoor, faces_300w(research_data, "challenging")])
    shut, falsely_shut, gap = hard_faces.lids_and_lips(hard_faces.from_boxes(aligner, pooled).points, pooled.points)
    assert shut >= 66
    assert falsely_shut < 1
    assert gap >= 0.86
    clean, masked = hard_faces.eyes_under_a_mask(aligner, common)
    assert masked <= 1.15 * clean
    assert {38, 39, 40} <= set(blinks(aligner, research_data / "video" / "speech.mp4"))


def test_confidences_can_be_trusted(aligner, indoor, research_data):
    figures = trust.trust_figures(aligner, indoor)
    assert figures["`confidence`, area under the ROC curve"] >= 0.865
    assert figures["`confidence`, calibration error"] <= 0.03
    assert trust.rejected_background(aligner, research_data) >= 95


def test_a_fold_of_the_wings(research_data, device):
    wings = ftalign.read_dataset(research_data / "fly_wings" / "wings.tps")
    held_out = wings.folds(5, 0) == 0
    report = ftalign.evaluate(ftalign.train(wings[~held_out], device=device), wings[held_out])
    assert report.pixel_errors.mean() < 2.2
    with pytest.raises(ValueError, match="--y-up"):
        ftalign.train(research_data / "fly_wings" / "wings.csv")
