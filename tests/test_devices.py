"""Agreement between a GPU and the CPU, and what can be checked without a GPU."""

import copy

import numpy as np
import pytest
import torch
from conftest import needs_gpu
from helpers import QUICK, SMALL, assert_same, polygons, scattered_polygons
from torch._subclasses.fake_tensor import FakeTensorMode

import ftalign
from benchmarks.operations import boxes_counts
from benchmarks.pictures import photos, spread
from benchmarks.simulated_gpu import GPU, forget_plans, simulated_gpu
from ftalign.backend.chunks import columns_of
from ftalign.backend.devices import has_gpu_to_itself, pick_device
from ftalign.kernels.integral import TALL, integral_image
from ftalign.kernels.pyramid import build_pyramid
from ftalign.models.detector.detections import Detections
from ftalign.models.fit import Found
from ftalign.models.model import FitStarts, Fitted, Retry
from ftalign.models.shipped import WEIGHTS
from ftalign.models.turned import Turns
from ftalign.pipeline import batches
from ftalign.shapes import similarity
from ftalign.training.config import JudgeConfig
from ftalign.training.detector import own_objects

SHIPPED = sorted(path.stem for path in WEIGHTS.glob("*.safetensors"))
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU runs the other tests instead")


@pytest.fixture
def gpu():
    with simulated_gpu() as simulated:
        yield simulated


@without_gpu
def test_the_simulated_gpu_catches_mix_ups_and_counts_waits(gpu):
    there = torch.ones(3, device="cuda")
    with pytest.raises(RuntimeError, match="two devices"):
        there + torch.ones(3)
    assert (there * torch.tensor(2)).sum().item() == 6
    assert torch.ones(3).to("cuda")[there > 0].cpu().tolist() == [1, 1, 1]
    assert gpu.waits.total() == 4


@without_gpu
def test_the_simulated_gpu_measures_memory_and_traffic(gpu):
    values = torch.ones(1000, device="cuda")
    for _ in range(3):
        (values[:500] + values[:1].expand(500)).mul_(2)
    assert (gpu.held, gpu.peak, gpu.moved) == (4000, 6000, 4000 + 3 * (4004 + 4000))


@pytest.mark.parametrize("rows", [TALL - 1, TALL, 33 * 33 - 1, 5000])
@pytest.mark.parametrize("dtype", [torch.int16, torch.int32])
def test_tall_integrals_are_exact(rows, dtype):
    values = torch.randint(256, (2, rows, 7), dtype=torch.uint8)
    expected = np.pad(values.numpy().astype(np.int64).cumsum(1).cumsum(2), ((0, 0), (1, 0), (1, 0)))
    integral = integral_image(values, dtype)
    assert integral.is_contiguous()
    assert torch.equal(integral, torch.tensor(expected).to(dtype))


@without_gpu
@pytest.mark.parametrize("name", SHIPPED)
def test_whole_calls_run_on_a_simulated_gpu(name, portrait, astronaut, monkeypatch):
    monkeypatch.setitem(batches.BATCH_PICTURES, "cuda", 2)
    images = [portrait, astronaut / 255, portrait[:, 9:, 1]]
    expected = ftalign.load(name, "cpu")(images, min_size=80, rotations=(0, 90))
    with simulated_gpu():
        aligner = ftalign.load(name, "cuda")
        images[0] = torch.tensor(portrait, device="cuda").permute(2, 0, 1)
        found = aligner(images, min_size=80, rotations=(0, 90))
        again = aligner(images, found.boxes, image_index=found.image_index)
        crops, _ = ftalign.crop(images, found)
        tracked = ftalign.Tracker(aligner, min_size=80)(portrait)
        assert {found.points.device, again.points.device, crops.device, tracked.points.device} == {GPU}
        assert_same(found, expected)


@without_gpu
@pytest.mark.parametrize("name", SHIPPED)
def test_operations_and_waits_do_not_grow_with_the_faces(name):
    few, many = (boxes_counts(name, faces) for faces in (64, 300))
    assert few == many
    assert many.waits <= (3 if name == "hybrid" else 1)


@without_gpu
def test_pictures_of_many_sizes_share_their_waits(gpu, portrait):
    aligner, waits = ftalign.load(device="cuda"), []
    for count in (2, 12):
        gpu.waits.clear()
        assert len(aligner.detect([portrait[n:, n:, 1] for n in range(count)], min_size=120)) == count
        waits.append(gpu.waits.total())
    assert waits[1] < 2 * waits[0]


@without_gpu
@pytest.mark.parametrize("method", QUICK)
@pytest.mark.slow
def test_training_runs_on_a_simulated_gpu(method, gpu):
    mine = ftalign.train(polygons(30), method, QUICK[method].model_copy(update={"detector": "whole"}), "cuda")
    assert {buffer.device for buffer in mine.model.buffers()} == {GPU}
    assert ftalign.evaluate(mine, polygons(10, seed=1)).pixel_errors.mean() < 2.5


@without_gpu
@pytest.mark.slow
def test_a_detector_is_boosted_on_a_simulated_gpu(gpu, monkeypatch):
    usual, fewer = own_objects._settings, {"positives": 300, "negatives": 500, "judge": JudgeConfig(candidates=400)}
    monkeypatch.setattr(own_objects, "_settings", lambda *given: usual(*given).model_copy(update=fewer))
    data = scattered_polygons(20)
    there = {id(image): torch.tensor(image, device="cuda") for image in data.images}
    data = ftalign.Dataset([there[id(image)] for image in data.images], data.points)
    mine = ftalign.train(data, config=SMALL.model_copy(update={"detector": "boosted"}), device="cuda")
    assert {buffer.device for buffer in mine.model.detector.buffers()} == {GPU}
    assert len(mine(scattered_polygons(3, seed=1).images[::2])) >= 5


@pytest.mark.parametrize("name", SHIPPED)
def test_landmarks_are_fitted_without_reading_any_value(name):
    """As compiled code needs. torch's fake tensors have no values, and check devices by torch's own rules."""
    model = copy.deepcopy(ftalign.load(name, "cpu", detector="cascade").model)
    with FakeTensorMode(allow_non_fake_inputs=True):
        try:
            for module in model.modules():
                for key, buffer in module.named_buffers(recurse=False):
                    setattr(module, key, torch.empty(buffer.shape, dtype=buffer.dtype, device=GPU))
            pyramid = build_pyramid([torch.zeros(2, 90, 120, dtype=torch.uint8)], GPU)
            index, boxes = torch.zeros(5, dtype=torch.long, device=GPU), torch.zeros(5, 4, device=GPU)
            transforms = similarity.from_boxes(boxes, angles := boxes.sum(1))
            found, steps = Found(index, transforms, transforms, None), []
            if model.turned is not None:
                found, yaws, share = routes = model.route(pyramid, False, FitStarts(index, boxes, angles))
            look = model.first_look(pyramid, model.turned is not None, found)
            if model.second_look is not None:
                steps.append(model.look_again(pyramid, Retry(found, look.estimate)))
            if model.turned is not None:
                steps += routes, model.look_turned(pyramid, Turns(found, yaws < 0, share, look.assessment))
            fits = model.conclude(pyramid, Fitted(look.assessment, angles))
            verified = model.detector.verifier.verify(pyramid, Detections(index, transforms, angles))
        finally:
            forget_plans()
    assert {result.device for result in columns_of((look, fits, verified, *steps)) if result is not None} == {GPU}
    assert fits.points.shape == (5, 68, 2)


@needs_gpu
@pytest.mark.cuda
@pytest.mark.parametrize("name", SHIPPED)
def test_a_gpu_agrees_with_the_cpu(name):
    images = list(photos(200))
    on_cpu, on_gpu = (ftalign.load(name, device)(images, min_size=80) for device in ("cpu", "cuda"))
    assert spread(on_cpu, on_gpu) < 0.05


def test_ranks_take_their_own_gpus_or_share_one_without_nccl(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert {pick_device(device) for device in (None, "cuda", torch.device("cuda"))} == {torch.device("cuda", 1)}
    for ranks, device, alone in (("2", None, True), ("3", "cuda", False), ("2", "cuda:0", False)):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
        assert has_gpu_to_itself(device) == alone
