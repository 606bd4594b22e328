"""What training notices about small sets of other objects, and what it says of them."""

import cv2
import numpy as np
import pytest
import torch
from helpers import CORNERS, QUICK, SMALL, assert_same, gap, in_folds, polygons

import ftalign
from ftalign.evaluation.metrics import mean_interval, spread_ratio
from ftalign.training.colour import learned_grey_weights
from ftalign.training.defaults import with_defaults
from ftalign.training.rarity import copy_weights
from ftalign.training.samples import starting_shape
from ftalign.training.specimens import mirror_images, with_twins_grouped

WHOLE = SMALL.model_copy(update={"detector": "whole"})


def flipped(data, chosen):
    images = [image[:, ::-1].copy() if flip else image for image, flip in zip(data.images, chosen, strict=True)]
    other = data.points * torch.tensor([-1, 1]) + torch.tensor([127, 0])
    return ftalign.Dataset(images, torch.where(chosen[:, None, None], other, data.points))


def painted(count, seed=0):
    """Marks as bright as the blotchy grey round them."""
    random, images = np.random.default_rng(seed), []
    shapes = (CORNERS + random.normal(0, 0.1, (count, 6, 2))) * 30 + random.uniform(58, 70, (count, 1, 2))
    for shape in shapes:
        grey = cv2.resize(random.uniform(90, 160, (12, 12)), (128, 128), interpolation=cv2.INTER_CUBIC)
        marks = np.zeros((128, 128), np.uint8)
        for point in np.rint(shape * 16).astype(int).tolist():
            cv2.circle(marks, point, 64, 255, -1, cv2.LINE_AA, 4)
        images.append((grey[..., None] + marks[..., None] / 255 * np.array([70, -35.66, 0])).round().astype(np.uint8))
    return ftalign.Dataset(images, shapes)


def test_few_groups_are_cross_validated_unless_a_share_is_stated():
    few, many = polygons(20), polygons(200)
    configs = (ftalign.HybridConfig(), few), (ftalign.HybridConfig(), many), (SMALL, few)
    assert [bool(with_defaults(c, data, starting_shape(data)).folds) for c, data in configs] == [True, False, False]
    with pytest.raises(ValueError, match="folds cannot"):
        ftalign.train(few, config=SMALL.model_copy(update={"folds": 3}))


def test_the_stated_error_is_that_of_new_objects(device, capsys):
    mine = ftalign.train(polygons(16), config=in_folds(WHOLE, 4), device=device)
    true, figures = ftalign.evaluate(mine, polygons(100, seed=1)).nme, mine.report.summary()
    assert figures["shapes"] == 16
    assert figures["nme"] == pytest.approx(true, rel=0.35)
    assert figures["nme_low"] < figures["nme"] < figures["nme_high"]
    assert 0.8 < figures["spread"] < 1.1
    assert "95% interval" in capsys.readouterr().err
    assert (mine.model.max_objects, mine.model.provenance.data) == (1, "your own data (16 shapes)")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["parts", "hierarchy"])
def test_the_papers_methods_are_cross_validated_too(device, method):
    mine = ftalign.train(polygons(30), method, in_folds(QUICK[method]), device)
    assert len(mine.report.errors) == 30
    assert mine.report.pixel_errors.median() < 2.5


def test_the_interval_holds_the_true_mean_and_counts_groups():
    draws, alone = torch.randn(300, 15).mul(0.3).exp(), torch.arange(15)
    bounds = torch.tensor([mean_interval(errors, alone) for errors in draws]) * draws.mean(1, keepdim=True)
    assert 0.92 < ((bounds[:, 0] < np.exp(0.045)) & (bounds[:, 1] > np.exp(0.045))).float().mean() < 0.995
    repeated = mean_interval(draws[0].repeat(10), alone.repeat(10))
    assert repeated == pytest.approx(mean_interval(draws[0], alone), rel=1e-4)


def test_shapes_drawn_halfway_to_their_mean_have_half_the_spread():
    shapes = torch.tensor(CORNERS).float() + 0.03 * torch.randn(50, 6, 2)
    assert spread_ratio(7 * (shapes + shapes.mean(0)) + 5, shapes) == pytest.approx(0.5, abs=0.02)


def test_near_identical_frames_are_one_group():
    data, random = polygons(20), np.random.default_rng(0)
    again = [
        np.clip(np.roll(image, 1, 0) + random.integers(-3, 4, image.shape), 0, 255).astype(np.uint8)
        for image in data.images
    ]
    groups = with_twins_grouped(
        ftalign.Dataset(data.images + again, torch.cat([data.points, data.points + torch.tensor([0, 1])]))
    ).groups
    assert groups[:20] == groups[20:]
    assert len(set(groups)) == 20


def test_a_missed_object_is_a_failure_and_gets_no_error(aligner, portrait, clean, tmp_path):
    report = ftalign.evaluate(aligner, ftalign.Dataset([portrait, np.zeros_like(portrait)], clean.points[[0, 0]]))
    assert report.errors.isnan().tolist() == [False, True]
    assert (report.failures, report.found, report.summary()["missed"]) == (50, 50, 1)
    assert "--boxes" in report.advice()[0]
    report.write_html(tmp_path / "report.html")
    assert "not found" in (tmp_path / "report.html").read_text()
    nothing = ftalign.evaluate(aligner, ftalign.Dataset([np.zeros_like(portrait)], clean.points))
    assert nothing.summary()["nme"] is None
    assert "no object was found" in repr(nothing) + nothing._repr_html_()


def test_objects_may_face_either_way(device, tmp_path):
    every_second = torch.arange(40) % 2 == 1
    data, unseen = flipped(polygons(40), every_second), flipped(polygons(40, seed=1), every_second)
    assert not mirror_images(polygons(40)).any()
    assert len(set((mirror_images(data) ^ every_second).tolist())) == 1
    ftalign.train(data, config=WHOLE, device=device).save(tmp_path / "mine")
    faces = ftalign.load(tmp_path / "mine", device)(unseen.images)
    assert gap(faces.points, unseen.points) < 1.5
    assert faces.quality.mean() > 0.6


def test_colour_is_used_where_brightness_shows_nothing(device, tmp_path):
    data, unseen = painted(30), painted(10, seed=1)
    tinted = [np.stack([image, image // 2, image], 2) for image in polygons(30).images]
    assert learned_grey_weights(ftalign.Dataset(tinted, polygons(30).points)) is None
    config = ftalign.HybridConfig(samples=500, trials=200, validation=0.1, detector="whole")
    mine = ftalign.train(data, config=config, device=device)
    mine.save(tmp_path / "mine")
    assert gap(mine(unseen.images).points, unseen.points) < 0.8
    assert_same(
        ftalign.load(tmp_path / "mine", device)([image[..., ::-1] for image in unseen.images], bgr=True),
        mine(unseen.images),
    )


def test_a_point_that_is_often_absent_gets_a_low_visibility(device):
    def with_dots(count, seed):
        data, present = polygons(count, seed), torch.arange(count) % 2 == 0
        dots = data.points[:, [0, 1, 4]].mean(1, keepdim=True).round()
        for image, dot, there in zip(data.images, dots.int().tolist(), present, strict=True):
            cv2.circle(image, dot[0], 4, 20 if there else 200, -1)
        return ftalign.Dataset(
            data.images, torch.cat([data.points, dots.masked_fill(~present[:, None, None], torch.nan)], 1)
        )

    mine, unseen = ftalign.train(with_dots(40, 0), config=WHOLE, device=device), with_dots(20, 1)
    faces = mine(unseen.images).to("cpu")
    assert mine.layout.optional == (6,)
    assert ((faces.visibility > 0.5) == unseen.known).float().mean(0).min() >= 0.9
    assert faces.points.isfinite().all()


def test_a_rare_part_is_copied_more_often():
    shapes = torch.rand(30, 2) * 100 + 0.3 * torch.randn(300, 30, 2)
    shapes[:6, 0] += 4
    data = ftalign.Dataset([np.zeros((128, 128), np.uint8)] * 300, shapes)
    weights = copy_weights(data, starting_shape(data), 0, 5)
    assert weights[:6].min() == 5
    assert weights[6:].mean() < 2.5
