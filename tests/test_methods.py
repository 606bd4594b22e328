"""The papers' models have the default model's interface."""

import numpy as np
import pytest
from helpers import assert_same, gap

import ftalign
from ftalign.models.shipped import WEIGHTS
from train import accuracy
from train.data import faces_300w

MEGABYTES = {"parts": 5, "hierarchy": 3}
NME = {"parts": {"common": 4.8}, "hierarchy": {"common": 4.0, "indoor": 7.0}}


@pytest.fixture(scope="module", params=MEGABYTES)
def shipped(request, device):
    return ftalign.load(request.param, device)


def test_they_agree_with_the_default_model_alone_and_in_a_batch(shipped, portrait, clean):
    faces = shipped([portrait[40:], portrait, portrait[:, ::-1]]).per_image()[1]
    assert gap(faces.points, clean.points) < 6
    assert min(faces.quality.item(), faces.confidence.mean()) > 0.6
    assert_same(faces, shipped(portrait))
    assert_same(faces, shipped(portrait, shipped.detect(portrait)))


def test_flat_pictures_and_boxes_outside_give_finite_points_of_low_quality(shipped, portrait):
    boxes = [[[0, 0, 90, 90]], [[-500, -500, -400, -400], [480, 560, 600, 680], [5, 5, 5.01, 5.01]], [[0, 0, 9, 9]]]
    faces = shipped([np.zeros((99, 99), np.uint8), portrait, np.ones((1, 1))], boxes)
    assert all(column.isfinite().all() for column in (faces.points, faces.confidence, faces.angles))
    assert faces.quality.max() < 0.5


def test_their_files_are_small(shipped):
    method = shipped.model.method
    assert (WEIGHTS / f"{method}.safetensors").stat().st_size < MEGABYTES[method] * 1e6


def test_their_accuracy(shipped, research_data):
    for part, limit in NME[shipped.model.method].items():
        assert accuracy.nme(accuracy.placer(shipped), faces_300w(research_data, part)) <= limit


def test_the_default_model_has_no_maps(aligner, portrait):
    with pytest.raises(ValueError, match="without maps"):
        aligner.explain(portrait)
