import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from skimage import transform

from ftalign import Layout
from ftalign.shapes import similarity
from ftalign.shapes.distribution import fit_point_distribution, mean_shape
from ftalign.shapes.grouping import merge_layers, merge_points
from ftalign.shapes.layout import known_layouts


def random_poses(count):
    return similarity.from_pose(torch.randn(count, 2) * 50, torch.rand(count) * 9 + 1, torch.randn(count) * 20)


@given(st.integers(2, 30), st.integers(0, 99))
def test_similarity_fit_matches_skimage(device, count, seed):
    torch.manual_seed(seed)
    source, target = torch.randn(2, count, 2)
    expected = transform.estimate_transform("similarity", source.double().numpy(), target.double().numpy())
    found = similarity.fit(source.to(device), target[None].to(device))[0].cpu()
    np.testing.assert_allclose(found, expected.params[:2], atol=1e-4)


def test_transforms_compose_and_invert():
    first, second, points = random_poses(4), random_poses(4), torch.randn(4, 5, 2)
    both = similarity.compose(first, second)
    moved = similarity.apply(first, similarity.apply(second, points))
    torch.testing.assert_close(similarity.apply(both, points), moved, atol=1e-3, rtol=0)
    torch.testing.assert_close(similarity.apply(similarity.invert(both), moved), points, atol=1e-3, rtol=0)


def test_positive_roll_is_anticlockwise_on_screen():
    pose = similarity.from_pose(torch.zeros(1, 2), torch.ones(1), torch.tensor([90.0]))
    torch.testing.assert_close(similarity.apply(pose, torch.tensor([[1.0, 0]])), torch.tensor([[[0.0, -1]]]))
    assert similarity.roll_of(pose).item() == pytest.approx(90)


def test_the_point_distribution_separates_pose_from_one_mode_of_shape():
    base, mode = torch.randn(2, 12, 2)
    shapes = similarity.apply(random_poses(200), base + 0.05 * torch.randn(200, 1, 1) * mode)
    model = fit_point_distribution(shapes, mean_shape(shapes), 2)
    assert model.deviations[1] < 0.1 * model.deviations[0]
    torch.testing.assert_close(model.instance(*model.project(shapes)), shapes, atol=0.02, rtol=0)


@given(st.integers(2, 40), st.floats(0.01, 1.5), st.integers(0, 99))
def test_merging_matches_complete_linkage(count, distance, seed):
    torch.manual_seed(seed)
    points = torch.rand(count, 2)
    merge = merge_points(points, distance)
    expected = hierarchy.fcluster(hierarchy.linkage(points.double(), "complete"), distance, "distance")
    group = merge.argmax(0).numpy()
    np.testing.assert_array_equal(group[:, None] == group, expected[:, None] == expected)
    torch.testing.assert_close(merge.sum(1), torch.ones(len(merge)))


def test_a_layer_averages_the_points_of_the_next_finer_one():
    points = torch.tensor([[0.0, 0], [0.1, 0], [1, 0], [9, 0]])
    coarse, fine = merge_layers(points, [2, 0.5])
    assert fine.tolist() == [[0.5, 0.5, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    assert coarse.tolist() == [[0.25, 0.25, 0.5, 0], [0, 0, 0, 1]]


def test_the_face_layout_mirrors_the_shipped_mean_shape_onto_itself(aligner):
    mean = aligner.model.landmarks.mean.cpu()
    torch.testing.assert_close(mean[aligner.layout.mirror_order()] * torch.tensor([-1, 1]), mean, atol=2e-3, rtol=0)
    assert aligner.layout in known_layouts()


def test_selecting_points_keeps_only_whole_relations():
    layout = Layout("abcde", [(0, 4), (1, 3)], (0, 4), [(0, 1, 2), (2, 4)], {"ends": (0, 4), "rest": (1, 2, 3)})
    assert layout.select([4, 2, 0]) == Layout("eca", [(2, 0)], (2, 0), [(1, 0)], {"ends": (2, 0)})
    assert layout.select([0, 1, 4]).mirror_pairs == ()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('names = ["a", "a"]', "names must differ"),
        ('names = ["a", "b"]\nmirror_pairs = [[0, 2]]', "from 0 to 1"),
        ('names = ["a", "b"]\nmirror_pairs = [[0, 0]]', "share no point"),
        ('names = ["a", "b"]\nnormaliser = [1, 1]', "two different points"),
        ('names = ["a"]\ncolour = 1', "colour"),
    ],
)
def test_a_bad_layout_file_is_named_with_its_cause(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(ValueError, match=rf"mine\.toml.*{cause}"):
        Layout.read(tmp_path / "mine.toml")
