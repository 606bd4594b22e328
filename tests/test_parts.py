from itertools import product

import numpy as np
import pytest
import torch
from helpers import assert_same, gap, polygons
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import mahalanobis
from sklearn.covariance import shrunk_covariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import ftalign
from ftalign.data.labels import asf
from ftalign.kernels.descriptors import grid_offsets
from ftalign.kernels.distance_transform import fit_tree, spring_costs
from ftalign.kernels.mahalanobis import mahalanobis_maps
from ftalign.kernels.phog import FLOOR, dense_phog, phog
from ftalign.shapes import similarity
from ftalign.solvers.gaussian import discriminant_subspace, shrink, whitening
from train.data import CONFIGS
from train.imm import Experiment, Study, read_imm

ASF = "# comment\n2\n\n0 \t4 \t0.25 \t0.5 \t0 \t0 \t1\n0 4 0.75 1.0 1 0 1\n# host image\na.bmp\n"


def region_means(patch, levels):
    """The paper's recursion: four quarters and four halves, and the quarters again."""
    if not levels:
        return []
    halves = [*np.split(patch, 2, 1), *np.split(patch, 2, 2)]
    quarters = [*np.split(halves[0], 2, 2), *np.split(halves[1], 2, 2)]
    deeper = [mean for quarter in quarters for mean in region_means(quarter, levels - 1)]
    return [region.mean((1, 2)) for region in quarters + halves] + deeper


@pytest.mark.parametrize(("levels", "length"), [(2, 205), (3, 845)])
def test_phog_matches_the_papers_recursion(device, levels, length):
    channels = torch.rand(2, 5, 16, 16) * 9
    found = phog(channels.to(device), levels).cpu()
    patch = channels[1].numpy()
    expected = np.array([patch.mean((1, 2)), *region_means(patch, levels)]) / (patch.mean() + FLOOR / 5)
    assert found.shape == (2, length)
    np.testing.assert_allclose(np.sort(found[1].view(-1, 5), 0), np.sort(expected, 0), atol=1e-5)
    torch.testing.assert_close(phog(channels, levels, root=True), found.sqrt())


@given(st.integers(0, 3), st.integers(0, 5))
def test_a_dense_window_equals_its_patch(device, top, left):
    channels = torch.rand(3, 5, 11, 13, device=device)
    window = channels[..., top : top + 8, left : left + 8]
    torch.testing.assert_close(dense_phog(channels, 2, 2)[:, top, left], phog(window, 2))


def test_mahalanobis_maps_match_scipy_with_sklearns_shrinkage(device):
    samples = torch.randn(3, 5, 7)  # Fewer samples than values, so each covariance is singular.
    covariances, features = torch.stack([rows.T.cov() for rows in samples]), torch.randn(2, 4, 3, 7)
    white = whitening(shrink(covariances.to(device), 0.2))
    maps = mahalanobis_maps(features.to(device), samples.mean(1).to(device), white).cpu()
    for face, part, y, x in product(*map(range, maps.shape)):
        inverse = np.linalg.inv(shrunk_covariance(covariances[part].double().numpy(), 0.2))
        expected = mahalanobis(features[face, y, x].numpy(), samples[part].mean(0).numpy(), inverse) ** 2
        assert maps[face, part, y, x] == pytest.approx(expected, rel=1e-3)
    assert whitening(shrink(torch.zeros(4, 4), 0)).isfinite().all()


def test_with_equal_covariances_the_subspace_is_fishers(device):
    noise, shift = torch.randn(500, 6) @ (torch.eye(6) + torch.rand(6, 6) / 2), torch.randn(6)
    fisher = LinearDiscriminantAnalysis().fit(torch.cat([noise, noise + shift]), [0] * 500 + [1] * 500).coef_[0]
    means, covariances = torch.stack([shift, 0 * shift]), noise.T.cov().expand(2, -1, -1)
    direction = discriminant_subspace(means.to(device), covariances.to(device), 1)[:, 0].cpu()
    assert torch.cosine_similarity(direction, torch.tensor(fisher), 0).abs() > 0.999


@given(st.sampled_from([(0,), (0, 0, 0, 0), (0, 0, 1, 2), (0, 0, 1, 1)]), st.integers(0, 99))
def test_the_tree_matches_brute_force(device, parents, seed):
    torch.manual_seed(seed)
    parts = len(parents)
    costs, means, roots = torch.rand(2, parts, 3, 4) * 9, torch.randn(parts, 2), torch.randn(parts, 2, 2)
    precisions, offsets = roots @ roots.mT, grid_offsets(7, 1).expand(parts, -1, -1)
    penalties = torch.stack(list(map(spring_costs, offsets, means, precisions, strict=True)))
    found = fit_tree(costs.to(device), parents, offsets.long().to(device), penalties.to(device)).cpu()

    layouts = torch.tensor(list(product(product(range(4), range(3)), repeat=parts)))
    stretch = (layouts - layouts[:, list(parents)] - means)[:, 1:]
    springs = torch.einsum("lpi,pij,lpj->l", stretch, precisions[1:], stretch)
    totals = costs[:, torch.arange(parts), layouts[..., 1], layouts[..., 0]].sum(2) + springs
    assert torch.equal(found, layouts[totals.argmin(1)])


def test_asf_holds_fractions_of_the_picture(tmp_path):
    (tmp_path / "a.ASF").write_bytes(("\ufeff" + ASF.replace("\n", "\r\n")).encode())
    Image.new("L", (200, 100)).save(tmp_path / "a.jpg")
    assert ftalign.read_dataset(tmp_path).points.tolist() == [[[50, 50], [150, 100]]]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("", 1),
        (ASF.replace("\n2\n", "\n3\n"), 7),
        (ASF.replace("\n2\n", "\n1\n"), 5),
        (ASF.replace("0.75", "x"), 5),
        (ASF[:40], 5),
    ],
)
def test_a_malformed_asf_names_its_file_and_line(tmp_path, text, line):
    (tmp_path / "a.asf").write_text(text)
    with pytest.raises(ValueError, match=rf"a\.asf, line {line}:"):
        asf.read(tmp_path / "a.asf")


def test_automatic_parts_learn_a_new_object(device, tmp_path):
    unseen = polygons(20, seed=1)
    mine = ftalign.train(polygons(50), "parts", ftalign.PartsConfig(samples=400, trials=200, detector="none"), device)
    assert ftalign.evaluate(mine, unseen).pixel_errors.mean() < 1
    mine.save(tmp_path / "mine")
    models = mine, ftalign.load(tmp_path / "mine", device)
    assert_same(*(model(unseen.images, unseen.start_boxes()[:, None]) for model in models))


def test_flat_training_pictures_give_a_finite_model():
    data = polygons(5)
    flat = ftalign.Dataset(np.full((5, 128, 128), 90, np.uint8), data.points)
    faces = ftalign.train(flat, "parts", ftalign.PartsConfig(samples=20, trials=20))(data.images[0], [30, 30, 90, 90])
    assert faces.points.isfinite().all()
    assert faces.confidence.isfinite().all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"parts": {"a": [0, 1], "b": [1, 2, 3, 4, 5]}}, "exactly once"), ({"root": "nose"}, "root")],
)
def test_bad_parts_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        ftalign.train(polygons(5), "parts", ftalign.PartsConfig(**settings))


def test_the_shipped_model_explains_where_it_put_its_parts(device, portrait):
    aligner = ftalign.load("parts", device)
    details, points = aligner.explain(portrait), aligner(portrait).points[0]
    mouth = details.names.index("mouth")
    centre = details.boxes[0, mouth].view(2, 2).mean(0)
    assert gap(centre, points[48:].mean(0)) < 15
    costs = details.maps[0, mouth]
    x, y = similarity.apply(similarity.invert(details.map_to_image), centre[None])[0, 0].round().long()
    assert costs[y, x] < costs.quantile(0.05)


def test_a_subset_of_imm_trains_a_model_of_its_inner_points(research_data):
    imm = read_imm(research_data)
    mine = ftalign.train(imm[:90], "parts", CONFIGS / "parts-imm.toml")
    assert gap(mine(imm.images[180:], min_size=100).points, imm.points[180:, 13:]) < 4.6


def test_left_out_subjects_of_imm(research_data):
    config = ftalign.PartsConfig.read(CONFIGS / "parts-imm.toml")
    study = Study(read_imm(research_data).select_points(config.points), torch.device("cpu"))
    assert Experiment(study, config).errors()[0].mean() <= 4.03
