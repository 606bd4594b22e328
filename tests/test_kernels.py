from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import feature, transform
from torchvision.ops import nms

from ftalign.kernels.descriptors import grid_offsets, point_descriptors, pool_and_pad
from ftalign.kernels.haar import corner_offsets, haar_corners, haar_features, list_haar, strong_classifier
from ftalign.kernels.integral import integral_image
from ftalign.kernels.orientation import octant_channels, octant_mixing, orientation_channels
from ftalign.kernels.primitives import _inline_product
from ftalign.kernels.pyramid import Reduced, build_pyramid
from ftalign.kernels.pyramid_halving import fill_on_device
from ftalign.kernels.pyramid_plan import plan_pyramid
from ftalign.kernels.suppression import _nearby_pairs, batched_nms
from ftalign.kernels.warp import warp
from ftalign.shapes import similarity

sizes = st.tuples(st.integers(1, 150), st.integers(1, 150))


def noise(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8))


@given(st.lists(sizes, min_size=1, max_size=4))
def test_each_level_is_the_area_average_of_the_one_before(device, shapes):
    images = [noise(*shape) for shape in shapes]
    pyramid = build_pyramid(images, device)
    for number, image in enumerate(images):
        expected = image.numpy()
        for level in range(len(np.unique(pyramid.host_table[number, :, 4]))):
            np.testing.assert_array_equal(pyramid.level([number], level)[0].cpu(), expected)
            height, width = (side // 2 * 2 for side in expected.shape)
            if height and width:
                expected = np.floor(transform.downscale_local_mean(expected[:height, :width], 2) + 0.5)


@given(st.lists(sizes, min_size=1, max_size=3), st.integers(1, 3))
def test_a_gpus_halving_equals_opencvs(device, shapes, count):
    stacks = [noise(count, *shape) for shape in shapes]
    expected = build_pyramid(stacks, torch.device("cpu"))
    plan = plan_pyramid(tuple(stack.shape for stack in stacks), (0,) * len(stacks), None, False)
    pyramid = replace(expected, pixels=fill_on_device([stack.to(device) for stack in stacks], plan, device).cpu())
    for image, level in np.ndindex(len(expected), 5):
        assert torch.equal(pyramid.level([image], level), expected.level([image], level))


def test_only_the_levels_asked_for_are_there(device):
    whole = build_pyramid([picture := noise(700, 901)], device)
    some = build_pyramid([noise(9, 9), picture], device, [(0, 0), (2, 3)])
    for level in range(6):
        assert torch.equal(some.level([1], level), whole.level([0], min(max(level, 2), 3)))


def test_levels_of_scattered_pictures_of_one_size_are_stacked(device):
    images = [noise(40, 50, seed=seed) for seed in range(3)]
    pyramid = build_pyramid([images[0], images[1], noise(9, 9), images[2]], device)
    assert torch.equal(pyramid.level([0, 1, 3], 0).cpu(), torch.stack(images))


@given(sizes, st.floats(-180, 180), st.floats(0.2, 1.5), st.floats(-40, 190), st.floats(-40, 190))
def test_warp_matches_scipy(device, shape, roll, step, x, y):
    image = noise(*shape)
    pose = similarity.from_pose(torch.tensor([[x, y]]), torch.tensor([step]), torch.tensor([roll]))
    pyramid = build_pyramid([noise(7, 9), image, noise(5, 5)], device)
    patch = warp(pyramid, torch.tensor([1], device=device), pose.to(device), 6, 9)[0].cpu()
    offsets = np.stack([*np.meshgrid(np.arange(9) - 4, np.arange(6) - 2.5), np.ones((6, 9))])
    xs, ys = np.einsum("ij,jhw->ihw", pose[0].double().numpy(), offsets)
    expected = ndimage.map_coordinates(image.double().numpy(), [ys, xs], order=1, mode="nearest")
    np.testing.assert_allclose(patch, expected, atol=0.02)


@pytest.mark.parametrize("step", [2.0, 3.3, 7.0, 13.0])
def test_a_shrinking_warp_neither_aliases_nor_shifts(device, step):
    ys, xs = np.mgrid[:200, :200]
    image = torch.tensor(xs + 50 * ((xs + ys) % 2), dtype=torch.uint8)
    pose = similarity.from_pose(torch.tensor([[100.0, 100.0]]), torch.tensor([step]), torch.zeros(1))
    patch = warp(build_pyramid([image], device), torch.tensor([0], device=device), pose.to(device), 9, 9)
    np.testing.assert_allclose(patch[0].cpu(), np.tile(125 + step * np.arange(-4, 5), (9, 1)), atol=0.51)


@given(sizes)
def test_integral_image_matches_skimage(device, shape):
    image = noise(*shape)
    expected = np.pad(transform.integral_image(image.numpy()), ((1, 0), (1, 0)))
    np.testing.assert_array_equal(integral_image(image.to(device)).cpu(), expected)


def evaluate_haar(channels, features, top, left, dtype=torch.int32):
    integral = integral_image(channels, dtype)
    corners, weights = haar_corners(features.to(channels.device))
    origin = torch.tensor([top * integral.shape[-1] + left], dtype=torch.int32, device=channels.device)
    return haar_features(integral.view(-1), origin, corner_offsets(corners, integral), weights.to(dtype))[:, 0].cpu()


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ((1, 2), "type-2-x"),
        ((2, 1), "type-2-y"),
        ((1, 3), "type-3-x"),
        ((3, 1), "type-3-y"),
        ((2, 2), "type-4"),
    ],
)
def test_haar_features_match_skimage(device, kind, name):
    image = noise(12, 12)
    features = list_haar(1, 6, 7, [kind])
    theirs = feature.haar_like_feature(transform.integral_image(image[3:, 2:].long().numpy()), 0, 0, 7, 6, name)
    ours = evaluate_haar(image[None].to(device), features, 3, 2)
    # scikit-image gives the first rectangle a minus, and lists features in another order.
    assert sorted(ours.tolist()) == sorted((-theirs).tolist())


def test_haar_features_of_mixed_kinds_are_exact_after_the_integral_wraps_around(device):
    channels = noise(3, 300, 300)
    features = list_haar(3, 11, 11)[::97]
    values = evaluate_haar(channels.to(device), features, 280, 270, torch.int16)
    for value, (channel, top, left, height, width, down, across) in zip(values, features.tolist(), strict=True):
        signs = np.kron((-1) ** np.add.outer(np.arange(down), np.arange(across)), np.ones((height, width)))
        window = channels[channel, 280 + top :, 270 + left :].numpy()[: down * height, : across * width]
        assert value == (signs * window).sum()


def test_look_up_tables_clamp_values_to_their_outer_bins(device):
    values = torch.tensor([[-50, 0, 9, 10, 500], [1, 3, 5, 7, 9]], device=device)
    low, scale = torch.tensor([[0.0, 2.0], [0.1, 0.5]], device=device)
    tables = torch.tensor([[1.0, 2, 3], [10, 20, 30]], device=device)
    assert strong_classifier(tables, values, low, scale).tolist() == [11, 11, 21, 32, 33]


@given(st.integers(3, 9), st.integers(1, 4), st.integers(0, 99))
def test_orientation_channels_match_a_direct_histogram(device, bins, cell, seed):
    # Few grey levels put many gradients exactly on the axes, where the angle wraps.
    image = noise(3 * cell + 2, 2 * cell + 2, seed=seed).numpy() // 64 * 1.0
    dy, dx = (2 * gradient[1:-1, 1:-1] for gradient in np.gradient(image))
    apart = np.angle((dx + 1j * dy) * np.exp(-2j * np.pi * np.arange(bins) / bins)[:, None, None])
    votes = np.hypot(dx, dy) * np.clip(1 - np.abs(apart) * bins / (2 * np.pi), 0, None)
    channels = orientation_channels(torch.tensor(image, dtype=torch.float32, device=device)[None], bins, cell)
    np.testing.assert_allclose(channels[0].cpu(), votes.reshape(bins, 3, cell, 2, cell).sum((2, 4)), atol=2e-4)


@given(st.integers(1, 4), st.integers(0, 99))
def test_octant_channels_split_each_gradient_along_its_two_nearest_directions(device, cell, seed):
    image = np.random.default_rng(seed).uniform(0, 9, (2 * cell + 2, 3 * cell + 2))
    expected = np.zeros((8, 2, 3))
    for y, x in np.ndindex(2 * cell, 3 * cell):
        gradient = np.array([image[y + 1, x + 2] - image[y + 1, x], image[y + 2, x + 1] - image[y, x + 1]])
        bins = int(np.arctan2(*gradient[::-1]) // (np.pi / 4)) + np.arange(2)
        parts = np.linalg.solve([np.cos(bins * np.pi / 4), np.sin(bins * np.pi / 4)], gradient)
        expected[bins % 8, y // cell, x // cell] += parts
    found = octant_channels(torch.tensor(image, dtype=torch.float32, device=device)[None], cell, octant_mixing(device))
    np.testing.assert_allclose(found[0].cpu(), expected, atol=1e-4)


@pytest.mark.parametrize(("grid", "level"), [(3, 0), (4, 0), (2, 1)])
def test_point_descriptors_match_scipy(device, grid, level):
    maps, size = torch.rand(2, 3, 8, 8), 8 >> level
    points = (torch.rand(2, 5, 2) - 0.5) * (size + 3 - grid)
    found = point_descriptors(pool_and_pad(maps.to(device).movedim(1, 3), level, 2), points.to(device), grid, 0.5)[
        1
    ].cpu()
    xs, ys = (points[1, :, None] + grid_offsets(grid, 1) + (size - 1) / 2).permute(2, 0, 1).numpy()
    planes = torch.nn.functional.avg_pool2d(maps, 1 << level)[1].numpy()
    read = [ndimage.map_coordinates(plane, [ys, xs], order=1, mode="grid-constant") for plane in planes]
    expected = np.stack(read, 2).reshape(5, -1)
    np.testing.assert_allclose(found, expected / (np.linalg.norm(expected, axis=1)[:, None] + 0.5), atol=1e-5)


def test_a_box_inside_a_better_one_is_suppressed_only_when_measured_by_the_smaller():
    arguments = (
        torch.tensor([[0.0, 0, 100, 100], [10, 10, 30, 30]]),
        torch.tensor([2.0, 1]),
        torch.zeros(2),
        0.5,
    )
    assert batched_nms(*arguments).tolist() == [0, 1]
    assert batched_nms(*arguments, of_smaller=True).tolist() == [0]


def test_a_long_column_of_boxes_is_not_compared_all_against_all():
    corners = torch.stack([torch.zeros(4000), torch.arange(4000.0) * 8], 1)
    first, _ = _nearby_pairs(torch.cat([corners, corners + 10], 1), torch.zeros(4000))
    assert 4000 <= len(first) < 40_000


@pytest.mark.parametrize("extra", [0, 200])
def test_a_far_better_box_suppresses_from_further_away(extra):
    boxes = torch.tensor([[0.0, 0, 10, 10], [3, 0, 13, 10], [0, 3, 10, 13], [0, 7, 10, 17]] + [[0, 0, 1, 1]] * extra)
    scores, groups = torch.tensor([30.0, 29, 10, 0] + [0] * extra), torch.tensor([0] * 4 + list(range(1, extra + 1)))
    assert batched_nms(boxes, scores, groups, 0.6).tolist()[:4] == [0, 1, 2, 3]
    assert batched_nms(boxes, scores, groups, 0.6, easing=0.02).tolist()[:3] == [0, 1, 3]


def test_a_reduced_picture_has_the_coarser_levels_of_the_whole(device):
    whole = build_pyramid([noise(256, 512)], device)
    mixed = build_pyramid([noise(40, 50), Reduced(whole.level([0], 2)[0], 2)], device)
    assert mixed.host_sizes == [(50, 40), (512, 256)]
    for level in range(6):
        assert torch.equal(mixed.level([1], level), whole.level([0], max(level, 2)))


@given(st.integers(2, 40), st.integers(9, 30), st.integers(2, 40))
def test_blocked_products_match_the_library(rows, terms, columns):
    left, right = torch.randn(3, rows, terms), torch.randn(3, terms, columns)
    torch.testing.assert_close(_inline_product(left, right), left @ right, atol=1e-4, rtol=0)


@given(st.sampled_from([5, 96, 97, 600]), st.sampled_from([0.2, 0.5]), st.integers(0, 99))
def test_suppression_matches_torchvision(device, count, threshold, seed):
    generator = torch.Generator().manual_seed(seed)
    corners, sides = torch.rand(2, count, 2, generator=generator)
    boxes = torch.cat([200 * corners, 200 * corners + 5 + 120 * sides**2], 1) - 100
    scores, groups = torch.rand(count, generator=generator), torch.randint(3, (count,), generator=generator)
    rows = [(groups == group).nonzero()[:, 0] for group in range(3)]
    expected = torch.cat([some[nms(boxes[some], scores[some], threshold)] for some in rows])
    assert batched_nms(boxes.to(device), scores.to(device), groups.to(device), threshold).tolist() == expected.tolist()
