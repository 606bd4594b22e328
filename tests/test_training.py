import cv2
import numpy as np
import pytest
import torch
from helpers import SMALL, assert_same, gap, polygons, write_pts_folder
from skimage import data as pictures

import ftalign
from ftalign.io.images import read_grey
from ftalign.kernels.pyramid import build_pyramid
from ftalign.kernels.suppression import box_overlap
from ftalign.shapes import similarity
from ftalign.training.config import Augmentation, CascadeStage, DetectorConfig, JudgeConfig, LayersConfig
from ftalign.training.detector import fit_detector
from ftalign.training.random import Random
from ftalign.training.samples import make_samples, starting_shape
from ftalign.training.scenes import Scene


@pytest.fixture(scope="module")
def trained(device):
    return ftalign.train(polygons(60), config=SMALL, device=device)


def test_a_model_learns_a_new_object(trained):
    unseen = polygons(30, seed=1)
    report = ftalign.evaluate(trained, unseen)
    rigid = similarity.apply(
        similarity.fit(trained.model.landmarks.mean.cpu(), unseen.points), trained.model.landmarks.mean.cpu()
    )
    assert report.pixel_errors.mean() < 0.4 * gap(rigid, unseen.points)
    assert report.found is None


def test_a_trained_model_knows_when_it_is_lost(trained):
    unseen = polygons(10, seed=1)
    assert trained(unseen.images, boxes=unseen.start_boxes()[:, None]).quality.mean() > 0.6
    assert trained(unseen.images, boxes=[[0, 0, 15, 15]] * 10).quality.mean() < 0.3


def test_a_model_without_a_detector_says_so_and_saves_whole(trained, tmp_path):
    unseen = polygons(2, seed=1)
    trained.save(tmp_path / "mine.safetensors")
    again = ftalign.load(tmp_path / "mine.safetensors", trained.device)
    assert_same(*(model(unseen.images, boxes=unseen.start_boxes()[:, None]) for model in (trained, again)), 1e-3)
    with pytest.raises(ValueError, match="no detector"):
        again(unseen.images)


def test_a_seed_repeats_training_from_a_folder_and_a_config_file(tmp_path):
    folder = write_pts_folder(polygons(5), tmp_path / "data")
    layers = "layers = [{ cells = 8, cell = 3, extent = 1.5, stages = [{ anchors = 8 }] }]"
    files = []
    for seed in (1, 1, 2):
        (tmp_path / "config.toml").write_text(f"seed = {seed}\nsamples = 50\n{layers}")
        ftalign.train(folder, config=tmp_path / "config.toml", device="cpu").save(tmp_path / "model")
        files.append((tmp_path / "model").read_bytes())
    assert files[0] == files[1] != files[2]


@pytest.mark.parametrize("with_boxes", [False, True])
def test_a_model_of_faces_carries_the_shipped_detector(aligner, portrait, clean, with_boxes):
    moves = [cv2.getRotationMatrix2D((200, 200), roll, 0.5 + roll / 200) for roll in range(-12, 12, 2)]
    points = np.stack([clean.points[0, [33, 36, 39, 42, 45]] @ move[:, :2].T + move[:, 2] for move in moves])
    boxes = np.hstack([points.min(1) - 40, points.max(1) + 40]) if with_boxes else None
    data = ftalign.Dataset([cv2.warpAffine(portrait, move, (400, 440)) for move in moves], points, boxes)
    mine = ftalign.train(data, config=SMALL, device=aligner.device)
    assert "research only" in mine.model.detector.provenance.terms
    assert gap(mine(portrait).points, clean.points[:, [33, 36, 39, 42, 45]]) < 4


def test_mirrored_and_stretched_copies_keep_their_labels_on_the_picture(device):
    points = np.array([[20, 24], [60, 20], [41, 61]])
    image = np.zeros((80, 80), np.uint8)
    for point in points.tolist():
        cv2.circle(image, point, 3, 255, -1)
    data = ftalign.Dataset([image], points[None], layout=ftalign.Layout("abc", [(0, 1)]))
    settings = Augmentation(stretch=0.1, light=0, noise=0, cover=0, low_resolution=0)
    samples = make_samples(data, starting_shape(data).to(device), 8, 50, settings, Random(0, device))
    assert samples.mirrored.sum() == 4
    for shard, labels in zip(samples.shards, samples.points.cpu(), strict=True):
        x, y = labels.round().long().T
        assert shard.level([0], 0)[0].cpu()[y, x].min() > 240
        assert x[0] < x[1]


def test_bad_training_input_is_named(tmp_path):
    data = polygons(5)
    (tmp_path / "typo.toml").write_text("sample = 3")
    with pytest.raises(ValueError, match=r"(?s)typo\.toml.*sample"):
        ftalign.train(data, config=tmp_path / "typo.toml")
    with pytest.raises(ValueError, match="at least 4"):
        ftalign.train(data[:2])
    with pytest.raises(ValueError, match="method"):
        ftalign.train(data, method="forest")
    data.points[3, 0] = torch.nan
    with pytest.raises(ValueError, match=r"missing.*images\[3\]"):
        ftalign.train(data)


def test_a_detector_learns_a_new_object(device):
    labelled, unseen = polygons(40), polygons(10, seed=1)
    poses = similarity.fit(starting_shape(labelled), labelled.points)
    photos = [Scene(labelled.read_picture(row), poses[row, None], True) for row in range(40)]
    for picture in (pictures.coins(), pictures.camera(), pictures.text()):
        photos += [Scene(read_grey(picture[top : top + 150, :250]), poses[:0], True) for top in (0, 10, 20)]
    config = DetectorConfig(
        validation=0.3,
        positives=300,
        negatives=1500,
        features=300,
        stages=[CascadeStage(learners=8, pass_rate=0.1), CascadeStage(learners=8, pass_rate=0.3)],
        verifier=LayersConfig(samples=200, layers=SMALL.layers[1:]),
        judge=JudgeConfig(candidates=600),
    )
    detector = fit_detector(labelled, photos, config, device, lambda message: None)
    found = detector(build_pyramid([unseen.read_picture(row) for row in range(10)], device), 40, 0.5)
    assert found.image_index.tolist() == list(range(10))
    assert box_overlap(similarity.to_boxes(found.poses).cpu(), unseen.start_boxes()).min() > 0.6
