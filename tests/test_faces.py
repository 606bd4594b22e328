from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import ftalign
from ftalign.shapes import rotation

BOXES = np.array([[170, 160, 350, 335], [0, 0, 50, 50], [100, 400, 200, 500]])


@pytest.fixture
def faces(aligner, portrait):
    return aligner([portrait] * 3, boxes=BOXES, image_index=[2, 0, 2])


@pytest.mark.parametrize("as_arrays", [False, True])
@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (-1, [2]),
        (slice(None, None, -2), [2, 0]),
        ([], []),
        (np.array([1, 1]), [1, 1]),
        (torch.tensor([True, False, True]), [0, 2]),
    ],
)
def test_indexing_gives_faces(faces, as_arrays, index, rows):
    chosen = (faces.numpy() if as_arrays else faces)[index]
    assert chosen.boxes.tolist() == BOXES[rows].tolist()
    assert (chosen.points.shape, chosen.num_images) == ((len(rows), 68, 2), 3)


def test_iterating_and_splitting(faces):
    assert [len(face) for face in faces] == [1, 1, 1]
    for parts in (faces.per_image(), faces.numpy().per_image()):
        assert [part.boxes.tolist() for part in parts] == [BOXES[[1]].tolist(), [], BOXES[[0, 2]].tolist()]
        assert (parts[2].image_index.tolist(), parts[2].num_images) == ([0, 0], 1)
    assert torch.equal(faces.numpy().to("cpu").points, faces.points.cpu())


def test_draw_marks_every_point_on_a_copy(portrait, clean):
    drawn = np.asarray(ftalign.draw(portrait, clean))
    x, y = clean.points[0].round().astype(int).T
    assert (drawn[y, x] != portrait[y, x]).any(1).all()
    np.testing.assert_array_equal(drawn[:100], portrait[:100])
    np.testing.assert_array_equal(ftalign.draw(portrait[..., ::-1], clean, bgr=True), drawn)


def test_draw_takes_detections_and_refuses_a_mix_of_pictures(aligner, portrait, faces):
    assert (np.asarray(ftalign.draw(portrait, aligner.detect(portrait))) != portrait).any()
    with pytest.raises(ValueError, match="per_image"):
        ftalign.draw(portrait, faces)


def test_joined_faces_are_those_of_one_call(aligner, portrait, astronaut):
    images = [portrait, portrait[:9], astronaut, portrait[:, 9:]]
    parts = [aligner(images[:2]), aligner([]), aligner(images[2:])]
    assert_same(ftalign.Faces.cat(parts), expected := aligner(images))
    assert_same(arrays := ftalign.Faces.cat(part.numpy() for part in expected.per_image()), expected)
    assert isinstance(arrays.points, np.ndarray)
    for wrong in ([], [parts[0], aligner.detect(portrait)], [parts[0], ftalign.Tracker(aligner)(portrait)]):
        with pytest.raises(ValueError, match=r"Faces\.cat needs"):
            ftalign.Faces.cat(wrong)


def test_draw_tells_hidden_points_apart(portrait, clean):
    seen = replace(clean, visibility=np.ones((1, 68)))
    covered = replace(clean, visibility=(np.arange(68) != 8)[None] * 0.2 + 0.4)
    changed = np.argwhere((np.asarray(ftalign.draw(portrait, seen)) != ftalign.draw(portrait, covered)).any(2))
    assert len(changed) > 10
    assert np.abs(changed[:, ::-1] - clean.points[0, 8]).max() < 7


@pytest.mark.parametrize(
    ("pose", "channel", "towards"), [((40, 0, 0), 2, (0, -1)), ((0, 40, 0), 2, (-1, 0)), ((0, 0, 90), 0, (0, 1))]
)
def test_draw_points_the_heads_axes(clean, pose, channel, towards):
    blank, faces = np.zeros((600, 512), np.uint8), replace(clean, head_pose=np.float32([pose]))
    x, y = (clean.points[0].mean(0) + 50 * np.array(towards)).round().astype(int)
    assert np.asarray(ftalign.draw(blank, faces, head_pose=True))[y, x].tolist() == (255 * np.eye(3)[channel]).tolist()
    with pytest.raises(ValueError, match="no head pose"):
        ftalign.draw(blank, replace(clean, head_pose=None), head_pose=True)


@given(st.floats(-80, 80), st.floats(-85, 85), st.floats(-179, 179))
def test_head_rotations_match_scipy(pitch, yaw, roll):
    matrix = rotation.from_angles(pose := torch.tensor([pitch, yaw, roll]))
    expected = Rotation.from_euler("XYZ", [-pitch, yaw, roll], degrees=True).as_matrix()
    np.testing.assert_allclose(matrix, expected, atol=1e-5)
    np.testing.assert_allclose(rotation.to_angles(matrix), pose, atol=1e-2)
