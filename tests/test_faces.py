import numpy as np
import pytest
import torch

import ftalign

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
