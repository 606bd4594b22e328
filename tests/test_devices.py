"""Agreement between a card and the CPU, and device mix-ups caught without a card."""

import copy

import cv2
import numpy as np
import pytest
import torch
from conftest import needs_card
from torch._subclasses.fake_tensor import FakeTensorMode

import ftalign
from ftalign.aligner import WEIGHTS
from ftalign.kernels.pyramid import build_pyramid
from ftalign.models.cascade import channel_integral
from ftalign.shapes import similarity

SHIPPED = sorted(path.stem for path in WEIGHTS.glob("*.safetensors"))
CUDA = torch.device("cuda", 0)


@pytest.fixture
def fake_card():
    """Fake tensors raise when devices mix and when a value is read back, but need no card.

    They hold no values, so the steps that keep some rows (survivors and duplicate suppression) cannot run.
    """
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        yield mode


def on_fake_card(model):
    moved = copy.copy(model)
    for module in moved.modules():
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, torch.empty(buffer.shape, dtype=buffer.dtype, device=CUDA))
    return moved


def fake_pyramid():
    return build_pyramid([torch.zeros(2, 90, 120, dtype=torch.uint8), torch.zeros(77, 61, dtype=torch.uint8)], CUDA)


def fake_boxes(count):
    poses = similarity.from_boxes(torch.zeros(count, 4, device=CUDA), torch.zeros(count, device=CUDA))
    return torch.zeros(count, dtype=torch.long, device=CUDA), poses


@pytest.fixture(params=SHIPPED)
def model(request):
    return ftalign.load(request.param, "cpu").model


def test_landmarks_stay_on_the_card_and_never_wait_for_it(model, fake_card):
    model, inputs = on_fake_card(model), (fake_pyramid(), *fake_boxes(5))
    verdict = model.first_look(*inputs, near=False)
    if model.second_look is not None:  # Its one wait is for which faces are in doubt.
        verdict = model.second_look.revise(*inputs, verdict, model.layout)
    points, quality, confidence, _ = model.conclude(verdict)
    assert {points.device, quality.device, confidence.device} == {CUDA}
    assert points.shape == (5, 68, 2)


@pytest.mark.parametrize("model", ["hybrid"], indirect=True)
def test_the_detectors_stages_stay_on_the_card(model, fake_card):
    detector, pyramid = on_fake_card(model.detector), fake_pyramid()
    results = list(detector.verifier(pyramid, *fake_boxes(3)))
    for sheet in detector.scanner(pyramid, 40, turns=1):
        integral = channel_integral(sheet.channels)
        results += [stage(integral, sheet.origins(integral.shape[2])) for stage in detector.cascade.stages]
        results += sheet.locate(fake_boxes(3)[0], detector.scanner.box_cells)
    assert len(results) > 10
    assert {result.device for result in results} == {CUDA}


def test_the_fake_card_does_catch_a_mix_up(model, fake_card):
    with pytest.raises(RuntimeError, match="device"):
        model(fake_pyramid(), *fake_boxes(1))


@pytest.mark.parametrize("name", SHIPPED)
def test_no_step_of_a_call_makes_a_tensor_on_the_default_device(name, portrait):
    """This covers the steps that fake tensors cannot run: a tensor made without a device would have no values."""
    aligner, images = ftalign.load(name, "cpu"), [portrait, portrait[:, 9:] / 255]
    with torch.device("meta"):
        found = aligner(images, rotations=(0, 90))
        again = aligner(images, [found.boxes[:1], []]).per_image()
    assert found.points.isfinite().all()
    assert [len(faces) for faces in again] == [1, 0]


@needs_card
@pytest.mark.cuda
@pytest.mark.parametrize("name", SHIPPED)
def test_a_card_agrees_with_the_cpu(name, portrait, astronaut):
    moves = [cv2.getRotationMatrix2D((250, 150), roll, 0.9 + roll / 50) for roll in np.linspace(-15, 15, 50)]
    images = [cv2.warpAffine(picture, move, (520, 480)) for picture in (portrait, astronaut) for move in moves]
    on_cpu, on_card = (ftalign.load(name, device)(images).numpy() for device in ("cpu", "cuda"))
    np.testing.assert_array_equal(on_cpu.image_index, on_card.image_index)
    assert np.quantile(np.abs(on_cpu.points - on_card.points).max((1, 2)), 0.98) < 0.05
