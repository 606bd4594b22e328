"""The network detector, and its recipe."""

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import SMALL, assert_same, gap, polygons
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data
from torchvision.ops import nms

import ftalign
from ftalign.io.images import read_grey
from ftalign.kernels.pyramid import build_pyramid
from ftalign.kernels.suppression import batched_nms
from ftalign.models.detector import canvas
from ftalign.models.detector.convnet import CELL, VARIANCE_FLOOR, normalise_locally
from ftalign.models.detector.network import NetworkDetector
from ftalign.shapes import similarity
from ftalign.training.random import Random
from train import detection
from train.network import descent
from train.network.__main__ import fit_network
from train.network.crops import SHARES
from train.network.photos import Photo


def test_local_normalisation_matches_a_direct_filter(device):
    pixels = torch.rand(40, 56) * 255
    ramp = np.convolve([1, 1, 1], [1, 1, 1])

    def around(values):
        return ndimage.convolve(values.reshape(5, CELL, 7, CELL).mean((1, 3)), np.outer(ramp, ramp) / 81)[2, 3]

    mean, square = (around(pixels.double().numpy() ** power) for power in (1, 2))
    found, _ = normalise_locally(pixels[None].to(device), torch.ones(1, 40, 56, device=device))
    expected = (pixels[16:24, 24:32] - mean) / (square - mean**2 + VARIANCE_FLOOR) ** 0.5
    np.testing.assert_allclose(found[0, 0, 16:24, 24:32].cpu(), expected, atol=1e-4)


@given(
    st.lists(st.tuples(st.integers(9, 260), st.integers(9, 260)), min_size=1, max_size=5),
    st.sampled_from([16, 128]),
    st.integers(CELL, 12),
)
def test_packed_and_tiled_levels_give_the_outputs_of_each_alone(aligner, shapes, tile, span):
    device, network = aligner.device, aligner.model.detector.proposer
    pyramid, found = build_pyramid([torch.randint(256, shape, dtype=torch.uint8) for shape in shapes], device), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(canvas, "TILE", tile)
        stencils = list(canvas.stencils_for(pyramid.host_table, span, device))
    for one in stencils:
        outputs = network(*normalise_locally(canvas.draw_canvas(pyramid, one, span), one.inside))[0]
        for row, (image, reduction, left, top) in enumerate(one.origins.T.tolist()):
            for column in one.counted[row].nonzero()[:, 0].tolist():
                place = image, reduction, top // span, left // span + column
                assert place not in found
                found[place] = outputs[:, row, column]
    for image, reduction in {place[:2] for place in found} | {(image, 1) for image in range(len(shapes))}:
        level = pyramid.level([image], reduction.bit_length() - 1).float()
        (height, width), places = level.shape[1:], (np.arange(300) + 0.5) * span / CELL - 0.5
        places = np.meshgrid(places[places <= height - 1], places[places <= width - 1], indexing="ij")
        level = torch.tensor(ndimage.map_coordinates(level[0].cpu(), places, order=1), device=device)[None]
        padding = 0, -level.shape[2] % CELL, 0, -level.shape[1] % CELL
        alone = network(*normalise_locally(F.pad(level, padding), F.pad(torch.ones_like(level), padding)))[0]
        packed = torch.stack([found[image, reduction, *place] for place in np.ndindex(alone.shape[1:])], 1)
        torch.testing.assert_close(packed, alone.flatten(1), atol=1e-3, rtol=0)


def test_a_badge_and_a_cup_are_no_faces(aligner, astronaut):
    assert aligner.detect([astronaut, data.coffee()]).image_index.tolist() == [0]


def test_an_upright_face_gains_no_inverted_twin(aligner, portrait, astronaut):
    pictures = [portrait, portrait[::2, ::-2], astronaut, portrait[100:380, 130:400]]
    faces = aligner.detect(pictures, rotations=(0, 90, 180, 270))
    assert faces.image_index.tolist() == [0, 1, 2, 3]
    assert faces.angles.abs().max() < 15


@pytest.mark.parametrize("hardship", detection.HARDSHIPS)
def test_a_face_is_seen_through_hardships(aligner, portrait, clean, hardship):
    changed = detection.HARDSHIPS[hardship](read_grey(portrait).numpy(), clean.points[0], clean.boxes[0], 0)
    assert detection.seen(detection.detecting(aligner), [changed[0]], [changed[1]]).all()


@pytest.mark.parametrize("width", [13, 20, 31, 33, 63, 65, 150])
def test_a_face_just_over_min_size_is_found(aligner, portrait, clean, width):
    zoom = width / float(clean.boxes[0, 2] - clean.boxes[0, 0])
    faces = aligner.detect(
        cv2.resize(portrait, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA), min_size=width - 1
    )
    assert gap(faces.boxes.view(-1, 2) / zoom, clean.boxes.reshape(-1, 2)) < 25


@pytest.mark.parametrize("model", ["hybrid", "parts", "hierarchy"])
def test_either_detector_serves_any_face_model(device, portrait, model):
    network, cascade = (ftalign.load(model, device, detector=name) for name in ("network", "cascade"))
    assert [isinstance(one.model.detector, NetworkDetector) for one in (network, cascade)] == [True, False]
    assert gap(network(portrait).points, cascade(portrait).points) < 2.5
    assert_same(ftalign.load(model, device)(portrait), (network if model == "hybrid" else cascade)(portrait))


def test_a_face_model_without_a_detector_takes_one_and_others_refuse(run, portrait, clean):
    bare = ftalign.load()
    bare.model.detector = None
    bare.save("bare")
    (record,) = run("align", "photos/a.png", "--model", "bare", "--detector", "network").records
    assert gap([face["points"] for face in record["faces"]], clean.points) < 0.05
    ftalign.train(polygons(5), config=SMALL.model_copy(update={"samples": 20})).save("mine")
    assert "not known to be of faces" in run("align", "photos", "--model", "mine", "--detector", "cascade").err


@pytest.mark.slow
def test_the_recipe_learns_and_keeps_its_checkpoints(device, portrait, clean, tmp_path, monkeypatch):
    square = similarity.from_boxes(torch.from_numpy(clean.boxes), torch.zeros(1))
    photos = [Photo(source, read_grey(portrait), square, torch.tensor([True]), True, False) for source in SHARES]
    photos += [photo._replace(kept_back=True) for photo in photos[:2]]
    monkeypatch.setattr(descent, "WARM_UP", 5)
    monkeypatch.setattr(descent, "STEPS_A_CHECKPOINT", 40)
    monkeypatch.setattr(descent, "NORM_MOMENTUM", 0.2)
    steps = 60, 2, 50
    first = fit_network(photos, steps, Random(0, device), tmp_path)
    pyramid = build_pyramid([read_grey(portrait)], device)
    best = first(pyramid, None, 0, None).transforms[0].cpu()
    assert gap(best[:, 2], square[0, :, 2]) < 50
    again = fit_network(photos, steps, Random(0, device), tmp_path)
    assert all(map(torch.equal, first.buffers(), again.buffers(), strict=True))


@given(st.sampled_from([0, 1, 2, 40, 400]), st.sampled_from([1, 30]), st.integers(0, 99))
def test_unwanted_boxes_neither_survive_nor_suppress(device, count, groups, seed):
    corners, scores = torch.rand(count, 3, generator=(random := torch.Generator().manual_seed(seed))).split(2, 1)
    boxes, groups = 100 * torch.cat([corners, corners + 0.2], 1), torch.randint(groups, (count,), generator=random)
    wanted = torch.rand(count, generator=random) < 0.7
    rows = [(wanted & (groups == group)).nonzero()[:, 0] for group in range(30)]
    expected = torch.cat([some[nms(boxes[some], scores[some, 0], 0.3)] for some in rows])
    boxes, scores, groups, wanted = (column.to(device) for column in (boxes, scores[:, 0], groups, wanted))
    assert batched_nms(boxes, scores, groups, 0.3, wanted=wanted).tolist() == expected.tolist()


def test_a_chain_of_boxes_keeps_every_other(device):
    corners = torch.arange(41.0, device=device)[:, None].expand(-1, 2)
    kept = batched_nms(torch.cat([corners, corners + 2], 1), -corners[:, 0], torch.zeros(41, device=device), 0.1)
    assert kept.tolist() == list(range(0, 41, 2))


def test_pictures_of_one_size_share_their_stencils_and_nothing_else(aligner, portrait):
    pictures = [portrait[100:400, 100:400], portrait[60:360, 140:440], portrait[60:361, 140:440]]
    alone = ftalign.Faces.cat([aligner.detect(picture) for picture in pictures])
    assert_same(alone, aligner.detect(pictures))
    assert len(alone) == 3
