"""The cascade for turned heads, head pose, visibility, and shut eyes."""

import cv2
import numpy as np
import pytest
import torch
from helpers import SMALL, assert_same, gap, heads

import ftalign
from ftalign.shapes.distribution import mean_shape
from ftalign.training.config import Augmentation, TurnedConfig
from ftalign.training.random import Random
from ftalign.training.samples import make_samples, starting_shape
from train.accuracy import with_mask
from train.expressions import eye_opening, with_shut_eyes


@pytest.fixture(scope="module")
def trained(device):
    turned = TurnedConfig(samples=400, search_samples=600, layers=SMALL.layers)
    return ftalign.train(heads(120), config=SMALL.model_copy(update={"turned": turned}), device=device, quiet=True)


def test_heads_are_fitted_at_any_turn_with_their_pose(trained, tmp_path):
    unseen = heads(60, seed=1)
    faces = trained(unseen.images, unseen.start_boxes()[:, None]).to("cpu")
    for side in (unseen.head_poses[:, 1] > 45, unseen.head_poses[:, 1] < -45, unseen.head_poses[:, 1].abs() < 30):
        assert gap(faces.points[side], unseen.points[side]) < 1.5
    assert (faces.head_pose - unseen.head_poses).abs().median() < 3
    trained.save(tmp_path / "mine")
    again = ftalign.load(tmp_path / "mine", trained.device)
    assert_same(again(unseen.images, unseen.start_boxes()[:, None]), faces)


def test_a_face_gets_the_same_fit_whatever_the_others_turn(trained):
    unseen = heads(12, seed=2)
    boxes = unseen.start_boxes()[:, None]
    alone = ftalign.Faces.cat(list(map(trained, unseen.images, boxes, strict=True)))
    assert_same(trained(unseen.images, boxes), alone)


def test_points_do_not_jump_as_the_border_passes_a_face(trained, monkeypatch):
    unseen, fits = heads(8, seed=3, turn=50), []
    for start in range(-30, 70):
        monkeypatch.setattr(trained.model.turned, "border", (start, start + 25))
        fits.append(trained(unseen.images, unseen.start_boxes()[:, None]).points)
    steps, whole = torch.stack(fits).diff(dim=0).norm(dim=3).mean(2), (fits[0] - fits[-1]).norm(dim=2).mean(1)
    assert whole.median() > 0.1
    assert (steps.amax(0) / whole).median() < 0.3


def test_a_head_that_is_taken_to_face_the_other_way_is_fitted_again(trained, monkeypatch):
    unseen = heads(80, seed=4)
    unseen = unseen[unseen.head_poses[:, 1].abs() > 55]
    monkeypatch.setattr(trained.model.turned, "yaw_weights", -trained.model.turned.yaw_weights)
    monkeypatch.setattr(trained.model.turned, "border", (20.0, 30.0))

    def error():
        return gap(trained(unseen.images, unseen.start_boxes()[:, None]).points, unseen.points)

    with_retry = error()
    monkeypatch.setattr("ftalign.models.turned.LOST", (98, 99))
    assert with_retry < 1.5 < error() / 2


def test_turned_heads_need_poses():
    data, turned = heads(30), TurnedConfig(layers=SMALL.layers)
    with pytest.raises(ValueError, match="head poses"):
        ftalign.train(
            ftalign.Dataset(data.images, data.points, layout=data.layout),
            config=SMALL.model_copy(update={"turned": turned}),
        )


@pytest.mark.parametrize(
    "column",
    [{"visibility": np.ones((3, 6), bool)}, {"visibility": np.full((3, 6), 0.9)}, {"head_poses": np.ones((3, 2))}],
)
def test_bad_flags_and_poses_are_named(column):
    with pytest.raises(ValueError, match=next(iter(column))):
        ftalign.Dataset(heads(3).images, heads(3).points, **column)


def test_the_tolerance_length_is_the_eye_distance_until_that_vanishes():
    frontal, every = heads(50, turn=15), heads(200, turn=90)
    profiles, layout, mean = every.points[every.head_poses[:, 1].abs() > 80], every.layout, mean_shape(frontal.points)
    assert torch.equal(layout.tolerance_length(frontal.points, mean), layout.normalising_distance(frontal.points))
    assert layout.normalising_distance(profiles).mean() < 6
    assert layout.tolerance_length(profiles, mean).min() > 18


@pytest.mark.parametrize("box_size", [40, None])
def test_the_points_under_a_cover_are_the_hidden_ones(device, box_size):
    data = heads(20)
    data = ftalign.Dataset([np.full((128, 128), 200, np.uint8)] * 20, data.points)
    mask = {"outlines": [[3, 4, 5]], "share": 0.5, "margin": (0.08, 0.08), "grey": (50, 50), "textured": 0}
    settings = Augmentation(light=0, noise=0, cover=0, drawn_covers=[mask])
    samples = make_samples(data, starting_shape(data).to(device), 20, box_size, settings, Random(0, device))
    (shard,) = samples.shards
    x, y = samples.points.round().long().unbind(2)
    greys = shard.pyramid.level(list(range(20)), 0)[torch.arange(20, device=device)[:, None], y, x]
    assert torch.equal(greys > 125, samples.in_view == 1)
    assert 4 < (samples.in_view[:, 5] == 0).sum() < 16


def test_the_default_model_turns_its_pose_with_the_picture(aligner, portrait, clean):
    pitch, yaw, roll = clean.head_pose[0]
    assert max(abs(pitch), abs(yaw), abs(roll)) < 15
    mirror = aligner(portrait[:, ::-1]).numpy().head_pose[0]
    np.testing.assert_allclose(mirror, (pitch, -yaw, -roll), atol=4)
    clockwise = cv2.warpAffine(portrait, cv2.getRotationMatrix2D((260, 220), -20, 1), (512, 600))
    assert aligner(clockwise).head_pose[0, 2] == pytest.approx(roll + 20, abs=3)


def test_the_default_model_knows_what_a_mask_hides(aligner, portrait, clean):
    masked = aligner(with_mask(portrait.mean(2).astype(np.uint8), clean.points[0]), clean.boxes).numpy()
    assert clean.visibility[0, 48:].min() > 0.5 > masked.visibility[0, 48:].max()
    assert masked.visibility[0, 36:48].mean() > 0.5
    assert gap(masked.points[:, 36:48], clean.points[:, 36:48]) < 2.5


def test_the_default_model_sees_shut_eyes(aligner, astronaut):
    awake = aligner(astronaut).to("cpu")
    asleep = with_shut_eyes(ftalign.Dataset([astronaut], awake.points), 1, np.random.default_rng(0))
    assert eye_opening(awake.points).min() > 0.2
    assert eye_opening(aligner(asleep.images).points.cpu()).mean() < 0.15
