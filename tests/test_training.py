import cv2
import numpy as np
import pytest
import torch
from helpers import QUICK, SMALL, assert_same, gap, polygons, scattered_polygons, write_pts_folder

import ftalign
from ftalign.shapes import similarity
from ftalign.training.config import Augmentation
from ftalign.training.defaults import with_defaults
from ftalign.training.hybrid import fit as hybrid
from ftalign.training.random import Random
from ftalign.training.samples import make_samples, starting_shape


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
        (tmp_path / "config.toml").write_text(f"seed = {seed}\nsamples = 50\ntrials = 50\ndetector = 'whole'\n{layers}")
        ftalign.train(folder, config=tmp_path / "config.toml", device="cpu").save(tmp_path / "model")
        files.append((tmp_path / "model").read_bytes())
    assert files[0] == files[1] != files[2]


@pytest.mark.parametrize("with_boxes", [False, True])
def test_a_model_of_faces_carries_the_shipped_detector(aligner, portrait, clean, with_boxes):
    moves = [cv2.getRotationMatrix2D((200, 200), roll, 0.5 + roll / 200) for roll in range(-12, 12, 2)]
    points = np.stack([clean.points[0, [33, 36, 39, 42, 45]] @ move[:, :2].T + move[:, 2] for move in moves])
    boxes = np.hstack([points.min(1) - 40, points.max(1) + 40]) if with_boxes else None
    data = ftalign.Dataset([cv2.warpAffine(portrait, move, (400, 440)) for move in moves], points, boxes)
    mine = ftalign.train(data, config=SMALL.model_copy(update={"detector": "auto"}), device=aligner.device)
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
        assert shard.pyramid.level([0], 0)[0].cpu()[y, x].min() > 240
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
    data.points[3, 1:] = torch.nan
    with pytest.raises(ValueError, match=r"fewer than two.*images\[3\]"):
        ftalign.train(data)


@pytest.mark.parametrize("roll", [8, 180])
@pytest.mark.slow
def test_a_detector_is_boosted_for_objects_that_lie_anywhere(device, roll):
    config = SMALL.model_copy(update={"detector": "auto"})
    mine = ftalign.train(scattered_polygons(30, roll=roll), config=config, device=device)
    unseen = scattered_polygons(10, seed=1, roll=roll)
    assert mine.model.detector.provenance.data == "your own data"
    assert 19 <= len(mine(unseen.images[::2])) <= 21
    assert ftalign.evaluate(mine, unseen).pixel_errors.mean(1).quantile(0.85) < 2.5


def test_the_whole_picture_is_chosen_where_it_is_enough(device, capsys):
    mine = ftalign.train(polygons(30), config=SMALL.model_copy(update={"detector": "auto"}), device=device)
    unseen = polygons(10, seed=1)
    assert "Objects are found by: the whole picture" in capsys.readouterr().err
    assert gap(mine(unseen.images).points, unseen.points) < 1.5


@pytest.mark.parametrize("method", ["hybrid", "parts", "hierarchy"])
def test_missing_points_are_left_out_of_the_fit(device, method):
    data, unseen = polygons(40), polygons(20, seed=1)
    patchy = data.points.masked_fill(torch.rand(40, 6, 1) < 0.15, torch.nan)
    errors = [
        ftalign.evaluate(ftalign.train(labels, method, QUICK[method], device), unseen).pixel_errors.mean()
        for labels in (data, ftalign.Dataset(data.images, patchy))
    ]
    assert errors[1] < min(errors[0] + 0.25, 2)  # Zeros in their place would cost ten pixels.


def test_missing_points_are_estimated_from_the_other_shapes():
    data, missing = polygons(40), torch.rand(40, 6) < 0.1
    completed = ftalign.Dataset(data.images, data.points.masked_fill(missing[..., None], torch.nan)).completed
    assert torch.equal(completed[~missing], data.points[~missing])
    assert gap(completed[missing], data.points[missing]) < 7


def test_an_interrupted_run_continues_to_the_same_model(tmp_path, monkeypatch):
    data, fitted = polygons(8), []

    def run(name, config=SMALL, **options):
        ftalign.train(data, config=config, device="cpu", **options).save(tmp_path / name)
        return (tmp_path / name).read_bytes()

    def add_layer(*arguments):
        fitted.append(1)
        if len(fitted) == 2:
            raise KeyboardInterrupt
        return original(*arguments)

    unbroken, original = run("unbroken"), hybrid._add_layer
    monkeypatch.setattr(hybrid, "_add_layer", add_layer)
    with pytest.raises(KeyboardInterrupt):
        run("resumed", checkpoint=tmp_path / "steps")
    assert (run("resumed", checkpoint=tmp_path / "steps"), len(fitted)) == (unbroken, 3)
    data.points[0, 0] += 1
    assert (run("other", checkpoint=tmp_path / "steps") != unbroken, len(fitted)) == (True, 5)


def test_flipped_labels_are_refused():
    data = polygons(10)
    with pytest.raises(ValueError, match="--y-up"):
        ftalign.train(ftalign.Dataset(data.images, data.points * torch.tensor([1, -1]) + torch.tensor([0, 128])))


def test_sizes_follow_from_the_data_unless_the_config_states_them():
    small = polygons(20)
    large = ftalign.Dataset(small.images, small.points * 8)
    few, sharp = (with_defaults(ftalign.HybridConfig(), data, starting_shape(data)) for data in (small, large))
    assert len(few.layers) < len(sharp.layers)
    assert with_defaults(SMALL, large, starting_shape(large)).layers == SMALL.layers


def test_cross_validation_measures_each_object_once_and_finds_wrong_labels(tmp_path):
    data = polygons(40)
    data.points[3, [1, 2]], data.points[9, 4] = data.points[3, [2, 1]], data.points[9, 4] + 14
    data.ids[3], data.layout = "<script>x</script>", ftalign.Layout(["$a", "<b>", *"cdef"])
    report = ftalign.cross_validate(data, 2, config=SMALL, device="cpu")
    assert report.pixel_errors.median() < 1.5
    assert {(3, 1, 2), (9, 4, None)} <= set(report.suspects())
    assert len(report.suspects()) < 12  # Of 240 labels.
    report.write_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_sizes_past_the_limits_are_refused_at_once(tmp_path):
    with pytest.raises(ValueError, match="at most 1,000 points"):
        ftalign.train(ftalign.Dataset(polygons(5).images, torch.rand(5, 5000, 2) * 100))
    (tmp_path / "huge.toml").write_text("[[layers]]\ncells = 4000\ncell = 3\nextent = 1.5\nstages = [{}]")
    with pytest.raises(ValueError, match=r"(?s)cells.*64"):
        ftalign.train(polygons(5), config=tmp_path / "huge.toml")
