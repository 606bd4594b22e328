"""Agreement between a card and the CPU, and what can be checked without a card."""

import copy

import pytest
import torch
from conftest import needs_card
from helpers import QUICK, SMALL, assert_same, polygons, scattered_polygons
from torch._subclasses.fake_tensor import FakeTensorMode

import ftalign
from benchmarks.operations import boxes_counts
from benchmarks.pictures import photos, spread
from benchmarks.simulated_card import CARD, forget_plans, simulated_card
from ftalign import batching
from ftalign.aligner import WEIGHTS
from ftalign.kernels.pyramid import build_pyramid
from ftalign.training import object_detector
from ftalign.training.config import JudgeConfig

SHIPPED = sorted(path.stem for path in WEIGHTS.glob("*.safetensors"))
without_card = pytest.mark.skipif(torch.cuda.is_available(), reason="a real card runs the other tests instead")


@pytest.fixture
def card():
    with simulated_card() as simulated:
        yield simulated


@without_card
def test_the_simulated_card_catches_mix_ups_and_counts_waits(card):
    there = torch.ones(3, device="cuda")
    with pytest.raises(RuntimeError, match="two devices"):
        there + torch.ones(3)
    assert (there * torch.tensor(2)).sum().item() == 6
    assert torch.ones(3).to("cuda")[there > 0].cpu().tolist() == [1, 1, 1]
    assert card.waits.total() == 4


@without_card
@pytest.mark.parametrize("name", SHIPPED)
def test_whole_calls_run_on_a_simulated_card(name, portrait, astronaut, monkeypatch):
    monkeypatch.setitem(batching.BATCH_PICTURES, "cuda", 2)
    images = [portrait, astronaut / 255, portrait[:, 9:, 1]]
    expected = ftalign.load(name, "cpu")(images, min_size=80, rotations=(0, 90))
    with simulated_card():
        aligner = ftalign.load(name, "cuda")
        images[0] = torch.tensor(portrait, device="cuda").permute(2, 0, 1)
        found = aligner(images, min_size=80, rotations=(0, 90))
        again = aligner(images, found.boxes, image_index=found.image_index)
        crops, _ = ftalign.crop(images, found)
        tracked = ftalign.Tracker(aligner, min_size=80)(portrait)
        assert {found.points.device, again.points.device, crops.device, tracked.points.device} == {CARD}
        assert_same(found, expected)


@without_card
@pytest.mark.parametrize("name", SHIPPED)
def test_operations_and_waits_do_not_grow_with_the_faces(name):
    few, many = (boxes_counts(name, faces) for faces in (64, 300))
    assert few == many
    assert many.waits <= 1


@without_card
def test_pictures_of_many_sizes_share_their_waits(card, portrait):
    aligner, waits = ftalign.load(device="cuda"), []
    for count in (2, 12):
        card.waits.clear()
        assert len(aligner.detect([portrait[n:, n:, 1] for n in range(count)], min_size=120)) == count
        waits.append(card.waits.total())
    assert waits[1] < 2 * waits[0]


@without_card
@pytest.mark.parametrize("method", QUICK)
def test_training_runs_on_a_simulated_card(method, card):
    mine = ftalign.train(polygons(30), method, QUICK[method].model_copy(update={"detector": "whole"}), "cuda")
    assert {buffer.device for buffer in mine.model.buffers()} == {CARD}
    assert ftalign.evaluate(mine, polygons(10, seed=1)).pixel_errors.mean() < 2.5


@without_card
def test_a_detector_is_boosted_on_a_simulated_card(card, monkeypatch):
    usual, fewer = object_detector._settings, {"positives": 300, "negatives": 500, "judge": JudgeConfig(candidates=400)}
    monkeypatch.setattr(object_detector, "_settings", lambda *given: usual(*given).model_copy(update=fewer))
    mine = ftalign.train(scattered_polygons(20), config=SMALL.model_copy(update={"detector": "boosted"}), device="cuda")
    assert {buffer.device for buffer in mine.model.detector.buffers()} == {CARD}
    assert len(mine(scattered_polygons(3, seed=1).images[::2])) >= 5


@pytest.mark.parametrize("name", SHIPPED)
def test_landmarks_are_fitted_without_reading_any_value(name):
    """As a CUDA graph needs. torch's fake tensors have no values, and check devices by torch's own rules."""
    model = copy.deepcopy(ftalign.load(name, "cpu").model)
    with FakeTensorMode(allow_non_fake_inputs=True):
        try:
            for module in model.modules():
                for key, buffer in module.named_buffers(recurse=False):
                    setattr(module, key, torch.empty(buffer.shape, dtype=buffer.dtype, device=CARD))
            pyramid = build_pyramid([torch.zeros(2, 90, 120, dtype=torch.uint8)], CARD)
            index, boxes = torch.zeros(5, dtype=torch.long, device=CARD), torch.zeros(5, 4, device=CARD)
            results = model.first_look(pyramid, False, index, boxes, boxes.sum(1))
            if model.second_look is not None:
                results = model.look_again(pyramid, index, boxes, boxes.sum(1), *results[5:-1])
            results += model.detector.verifier.verify(pyramid, index, results[3])
        finally:
            forget_plans()
    assert {result.device for result in results} == {CARD}
    assert results[0].shape == (5, 68, 2)


@needs_card
@pytest.mark.cuda
@pytest.mark.parametrize("name", SHIPPED)
def test_a_card_agrees_with_the_cpu(name):
    images = list(photos(200))
    on_cpu, on_card = (ftalign.load(name, device)(images, min_size=80) for device in ("cpu", "cuda"))
    assert spread(on_cpu, on_card) < 0.05
