from itertools import count, islice

import numpy as np
import pytest
from helpers import assert_same
from PIL import Image

import ftalign
from benchmarks.timing import on_threads

BOX = [170, 160, 350, 335]


@pytest.mark.parametrize("batch_size", [None, 1, 4])
def test_bad_inputs_are_reported_in_place(aligner, portrait, astronaut, tmp_path, batch_size):
    sources = [
        portrait,
        tmp_path / "gone.jpg",
        (portrait, [BOX]),
        (portrait, [[5, 5, 1, 1]]),
        None,
        astronaut,
    ]
    results = list(aligner.stream(iter(sources), batch_size, min_size=80))
    assert all(result.source is source for result, source in zip(results, sources, strict=True))
    assert [len(result.faces) for result in results] == [1, 0, 1, 0, 0, 1]
    assert [number for number, result in enumerate(results) if result.error is None] == [0, 2, 5]
    assert "gone.jpg" in str(results[1].error)
    assert str(results[3].error).startswith("sources[3]: box 0 of image 0 is inverted")
    assert_same(results[2].faces, aligner(portrait, boxes=BOX))
    assert_same(results[5].faces, aligner(astronaut, min_size=80))


def test_an_endless_source_that_refills_one_buffer_is_read_a_batch_ahead(aligner, portrait):
    buffer, read = np.empty(portrait.shape[:2], np.uint8), []

    def camera():
        for frame in count():
            buffer[:] = portrait[..., 1] * (frame % 2)
            read.append(frame)
            yield buffer

    assert [len(faces) for _, faces, _ in islice(aligner.stream(camera(), 4), 4)] == [0, 1, 0, 1]
    assert len(read) == 4


def test_bad_options_raise_before_any_picture_is_read(aligner):
    with pytest.raises(ValueError, match="min_size"):
        aligner.stream([], min_size=1)
    with pytest.raises(ValueError, match="batch_size"):
        aligner.stream([], 0)


@pytest.mark.parametrize("form", [list, iter])
def test_several_threads_stream_what_one_does(portrait, tmp_path, form):
    aligner, small = ftalign.load(device="cpu"), portrait[::3, ::3]
    Image.fromarray(small).save(path := tmp_path / "a.bmp")
    sources = [small, path, "gone.jpg", (small, [np.divide(BOX, 3)]), small[:9]] * 3
    results = []
    for threads in (1, 3):
        with on_threads(threads):
            results.append(list(aligner.stream(form(sources), 2)))
    assert [result.error is None for result in results[1]] == [True, True, False, True, True] * 3
    assert_same(*(ftalign.Faces.cat(result.faces for result in some) for some in results))
