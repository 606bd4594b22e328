import numpy as np
import pytest
import torch
from helpers import assert_same, gap, polygons
from scipy.optimize import least_squares

import ftalign
from ftalign.kernels.descriptors import grid_offsets
from ftalign.kernels.pyramid import build_pyramid
from ftalign.models.hierarchy.inference import POSE_RIDGE, Evidence, infer_parameters, local_search
from ftalign.shapes import similarity
from ftalign.training.config import BoostingConfig
from ftalign.training.hierarchy_config import CentringConfig, NetworkLayerConfig
from train import accuracy
from train.asm import GaborJets, Profiles, fit_asm
from train.data import faces_300w

SMALL = ftalign.HierarchyConfig(
    samples=300,
    boosting=BoostingConfig(features=200, sample=512, shortlist=4),
    centring=CentringConfig(learners=32),
    layers=[NetworkLayerConfig(patch=0.6, search=7, learners=20), NetworkLayerConfig(patch=0.25, learners=20)],
)


@pytest.fixture(scope="module")
def shipped(device):
    return ftalign.load("hierarchy", device)


def test_equation_8_matches_a_general_optimiser(device):
    mean, basis = torch.randn(7, 2), torch.randn(9, 7, 2)
    points, roots = torch.randn(2, 7, 2), torch.randn(2, 7, 2, 2)
    precisions = (roots.mT @ roots).flatten(2)[..., [0, 1, 3]]
    evidence = [
        Evidence(where[None].to(device), how[None].to(device)) for where, how in zip(points, precisions, strict=True)
    ]
    found = infer_parameters(mean.to(device), basis.to(device), evidence, 3.0)[0].cpu()

    def residuals(parameters):
        shape = mean.numpy() + np.einsum("b,bpi->pi", parameters, basis.numpy())
        misfit = np.einsum("epij,epj->epi", roots.numpy(), shape - points.numpy())
        return np.concatenate([misfit.ravel(), POSE_RIDGE**0.5 * parameters[:4], 3**0.5 * parameters[4:]])

    np.testing.assert_allclose(found, least_squares(residuals, np.zeros(9)).x, atol=1e-3)


def search(confidence, temperature, radius=100.0, near=(0.0, 0.0)):
    places = grid_offsets(15, 1.0)
    maps = confidence(*places.T).view(1, 1, 15, 15)
    found = local_search(maps, torch.zeros(1, 1, 2), places, torch.tensor([[near]]), radius, 1.0, temperature)
    return found.points[0, 0].tolist(), found.precision[0, 0].tolist()


def test_a_ridge_in_a_map_is_trusted_across_it_and_not_along_it():
    point, (xx, xy, yy) = search(lambda x, y: -((y - 1.4) ** 2) / 2, 1.0)
    assert point == pytest.approx([0, 1.4], abs=0.01)
    assert (yy, xy) == pytest.approx((0.91, 0), abs=0.01)
    assert xx < 0.06


def test_the_papers_rule_takes_the_peak_within_reach_with_a_fixed_weight():
    def peaks(x, y):
        return torch.maximum(2 - (x - 5).abs() - y.abs(), 1 - (x + 3).abs() - y.abs())

    assert search(peaks, 0) == ([5, 0], [1, 0, 1])
    assert search(peaks, 0, 2.0, (-2.0, 0.0))[0] == [-3, 0]


def test_a_flat_map_leaves_a_point_where_it_is():
    point, precision = search(lambda x, y: 0 * x, 1.0, 1.5, (1.0, -2.0))
    assert point == pytest.approx([1, -2], abs=0.01)
    assert np.isfinite(precision).all()


@pytest.mark.parametrize("faces", [1, 3])
def test_batched_maps_equal_one_classifier_on_one_window(shipped, portrait, faces):
    device, model = shipped.device, shipped.model.landmarks
    layer = model.layers[1]
    classifiers, view = layer.classifiers, layer.classifiers.view
    pyramid, index = build_pyramid([torch.tensor(portrait[..., 1])], device), torch.zeros(faces, device=device).long()
    transforms = similarity.from_pose(
        250 + 9 * torch.randn(faces, 2), torch.full((faces,), 170.0), torch.zeros(faces)
    ).to(device)
    maps, centres = classifiers(pyramid, index, transforms, (layer.merge @ model.mean).expand(faces, -1, -1))

    point, row, column, learners = 7, 1, 3, classifiers.learners
    left, top = (
        view.corner_at(centres[-1, point] + classifiers.places()[row * classifiers.search + column]).round().long()
    )
    window = view(pyramid, index, transforms)[-1:, :, top : top + view.window, left : left + view.window]
    cells, each, expected = window[0].double().cpu().numpy(), len(learners.low) // len(layer.merge), 0
    for learner in range(each * point, each * (point + 1)):
        reads = zip(learners.corners[:, learner].tolist(), learners.weights[:, learner].tolist(), strict=True)
        value = sum(weight * cells[channel, :y, :x].sum() for (channel, y, x), weight in reads)
        table, low, scale = (part[learner].cpu().numpy() for part in (learners.tables, learners.low, learners.scale))
        expected += np.interp(value, low + (np.arange(len(table)) + 0.5) / scale, table)
    assert maps[-1, point, row, column].item() == pytest.approx(expected, abs=2e-3)


def test_a_face_does_not_depend_on_its_batch(shipped, portrait):
    boxes = np.array([[170.0, 130, 360, 320]]) + np.arange(20)[:, None]
    together = shipped(portrait, boxes)
    for row in (0, 9, 19):
        assert_same(shipped(portrait, boxes[row] + 1e-4), together[row])


def test_the_shipped_model_explains_each_layer(shipped, portrait):
    layers, faces = shipped.explain(portrait), shipped(portrait)
    counts = [layer.points.shape[1] for layer in layers]
    assert (counts[0], counts[-1], len(counts), counts) == (1, 68, 5, sorted(set(counts)))
    assert gap(layers[-1].points, faces.points) < 1e-3
    size = layers[-1].maps.shape[-1]
    peak = layers[-1].maps[0, 48].argmax()
    place = similarity.apply(layers[-1].map_to_image[0, 48], torch.stack([peak % size, peak // size])[None].float())
    assert gap(place[0], faces.points[0, 48]) < 7


def test_layer_0_centres_a_moved_box(shipped, portrait):
    box = shipped.detect(portrait).boxes.cpu()
    moved = box + 0.22 * (box[0, 2] - box[0, 0]) * torch.tensor([1, 0, 1, 0])
    centres = [shipped.explain(portrait, start)[0].points for start in (box, moved)]
    assert gap(*centres) < 0.05 * (box[0, 2] - box[0, 0])
    assert gap(shipped(portrait, moved).points, shipped(portrait, box).points) < 2


@pytest.mark.parametrize(
    ("points", "temperature", "pixels"), [(range(6), 0.6, 1.0), (range(6), 0.0, 1.8), ([0, 2, 3], 0.6, 1.5)]
)
def test_a_network_learns_a_new_object(device, tmp_path, points, temperature, pixels):
    layers = [layer.model_copy(update={"temperature": temperature}) for layer in SMALL.layers]
    config = SMALL.model_copy(update={"layers": layers, "points": list(points), "trials": 200, "detector": "none"})
    mine, unseen = ftalign.train(polygons(50), "hierarchy", config, device), polygons(20, seed=1).select_points(points)
    assert ftalign.evaluate(mine, unseen).pixel_errors.mean() < pixels
    mine.save(tmp_path / "mine")
    models = mine, ftalign.load(tmp_path / "mine", device)
    assert_same(*(model(unseen.images, unseen.start_boxes()[:, None]) for model in models))


@pytest.mark.parametrize("texture", [Profiles, GaborJets])
def test_the_baselines_improve_on_their_start(texture):
    def along_the_edges(corners):
        steps = [corners.points.lerp(corners.points.roll(-1, 1), share) for share in (0.25, 0.5, 0.75)]
        layout = ftalign.Layout(range(18), contours=[range(start, start + 3) for start in range(0, 18, 3)])
        return ftalign.Dataset(corners.images, torch.stack(steps, 2).flatten(1, 2), layout=layout)

    data, unseen = along_the_edges(polygons(60)), along_the_edges(polygons(20, seed=1))
    model = fit_asm(data, texture(), torch.device("cpu"))
    starts = similarity.from_boxes(unseen.start_boxes() + 2, torch.zeros(20))
    points = model(
        build_pyramid([unseen.read_picture(row) for row in range(20)], starts.device), torch.arange(20), starts
    )
    assert gap(points, unseen.points) < 0.7 * gap(similarity.apply(starts, model.shapes.mean), unseen.points)


@pytest.mark.parametrize("share", [-0.22, 0.22])
def test_moved_boxes_on_the_common_set(shipped, research_data, share):
    common, place = faces_300w(research_data, "common"), accuracy.placer(shipped)
    assert accuracy.nme(place, common, accuracy.moved_in_x(share)) <= 1.15 * accuracy.nme(place, common)
