import multiprocessing
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from helpers import assert_same, gap
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ftalign
from benchmarks.timing import on_threads
from ftalign.backend import chunks, memory, precision, transfer
from ftalign.io.images import read_grey
from ftalign.pipeline import batches, neighbourhoods
from ftalign.pipeline.boxes import given_boxes
from ftalign.pipeline.runner import Runner
from ftalign.pipeline.selection import best_rows
from ftalign.pipeline.threads import Task, decoding_pool, ordered_map, worker_pool

BOX = [170.0, 155.0, 360.0, 340.0]


def test_the_portraits_features_are_where_they_show(clean):
    # Model-labelled positions, read off the picture: pupils, nose tip and chin.
    points = clean.points[0]
    found = [points[36:42].mean(0), points[42:48].mean(0), points[30], points[8]]
    assert gap(found, [(223, 192), (306, 189), (269, 240), (271, 334)]) < 4
    x1, y1, x2, y2 = clean.boxes[0]
    assert x2 - x1 == pytest.approx(y2 - y1, abs=0.01)
    assert abs(y1 - points[17:27, 1].min()) < 20
    assert abs(y2 - points[8, 1]) < 20
    assert min(clean.scores[0], clean.quality[0], clean.confidence.mean()) > 0.85


@pytest.mark.parametrize("shape", [(480, 640), (1, 1), (2, 3000), (3000, 1), (30, 30)])
def test_blank_and_tiny_pictures_give_empty_faces(aligner, shape):
    faces = aligner(np.full(shape, 128, np.uint8))
    assert (len(faces), faces.num_images, faces.points.shape) == (0, 1, (0, 68, 2))
    assert faces.points.device == aligner.device


def test_no_pictures_give_empty_faces(aligner):
    for faces in (aligner([]), aligner([], boxes=[]), aligner.detect([]), aligner(torch.zeros(0, 3, 9, 9))):
        assert (len(faces), faces.num_images, faces.per_image()) == (0, 0, [])


@pytest.mark.parametrize(
    "crop",
    [(175, 160, 355, 335), (195, 0, 512, 600), (0, 0, 335, 600), (0, 165, 512, 600), (0, 0, 512, 310)],
    ids=["tight", "left", "right", "top", "bottom"],
)
def test_faces_at_the_edge_are_found(aligner, portrait, clean, crop):
    x1, y1, x2, y2 = crop
    faces = aligner(portrait[y1:y2, x1:x2]).numpy()
    assert gap(faces.points[:1, 27:] + (x1, y1), clean.points[:, 27:]) < 4


def test_a_face_that_fills_twelve_megapixels_is_found(aligner, portrait, clean):
    faces = aligner(cv2.resize(portrait[120:360, 172:352], (3000, 4000), interpolation=cv2.INTER_CUBIC)).numpy()
    assert gap((faces.points[:1] + 0.5) * 0.06 - 0.5 + (172, 120), clean.points) < 3


def test_a_crowd_is_found_and_sorted_by_score(aligner, portrait):
    tile = cv2.resize(portrait[60:400, 110:410], None, fx=0.3, fy=0.3, interpolation=cv2.INTER_AREA)
    faces = aligner([np.tile(tile, (5, 7, 1)), portrait]).numpy()
    assert faces.image_index.tolist() == [0] * 35 + [1]
    assert (np.diff(faces.scores[:35]) <= 0).all()


def test_min_size_and_min_score_filter(aligner, portrait):
    everything = aligner.detect(portrait, min_score=0)
    assert len(everything) > len(aligner.detect(portrait)) == int((everything.scores >= 0.5).sum()) == 1
    assert len(aligner(portrait, min_size=180)) == 1
    assert len(aligner(portrait, min_size=300)) == 0


@pytest.mark.parametrize("turns", [1, 2, 3])
@pytest.mark.parametrize(("detector", "pixels"), [("cascade", 1.5), ("network", 2.5)])
def test_rotations_find_turned_faces(device, portrait, turns, detector, pixels):
    aligner = ftalign.load(device=device, detector=detector)
    clean = aligner(portrait).numpy()
    faces = aligner(np.rot90(portrait, turns), rotations=(0, 90, 180, -90)).numpy()
    expected, (width, height) = clean.points, clean.image_sizes[0]
    for _ in range(turns):
        expected, width, height = (
            np.stack([expected[..., 1], width - 1 - expected[..., 0]], -1),
            height,
            width,
        )
    assert gap(faces.points, expected) < pixels
    assert abs((faces.angles[0] - clean.angles[0] - 90 * turns + 180) % 360 - 180) < 4


def test_roll_is_measured_with_and_without_boxes(aligner, portrait, clean):
    rolled = cv2.warpAffine(portrait, cv2.getRotationMatrix2D((260, 245), 20, 1), (512, 600))
    for faces in (aligner(rolled), aligner(rolled, boxes=BOX)):
        assert faces.angles.item() - clean.angles[0] == pytest.approx(20, abs=5)


def test_a_result_is_the_same_alone_and_in_any_batch(aligner, portrait, astronaut, monkeypatch):
    images = [portrait, astronaut, np.zeros((1, 1), np.uint8), portrait[::-1, ::-1][::-1], portrait[50:, 31:]]
    alone = [aligner(image) for image in images]
    together = aligner(images).per_image()
    monkeypatch.setattr(batches, "BATCH_PIXELS", {"cpu": 600_000, "cuda": 600_000})
    monkeypatch.setattr(chunks, "CPU_ELEMENTS", 2000)
    monkeypatch.setattr(chunks, "GPU_ELEMENTS", 2000)
    for one, batched, chunked in zip(alone, together, aligner(images).per_image(), strict=True):
        assert_same(one, batched)
        assert_same(one, chunked)


def test_a_batched_tensor_on_the_device_equals_a_list(aligner, portrait):
    images = [portrait, portrait[:, ::-1], portrait // 2]
    assert_same(aligner(torch.tensor(np.stack(images), device=aligner.device).permute(0, 3, 1, 2)), aligner(images))


def test_detecting_and_then_aligning_gives_the_one_step_result(aligner, portrait, astronaut):
    images = [astronaut, portrait[:50], portrait]
    found = aligner.detect(images)
    assert (found.points.shape[1:], found.image_index.unique().tolist()) == ((0, 2), [0, 2])
    assert_same(aligner(images, boxes=found), aligner(images))
    assert_same(aligner(images, boxes=found.numpy()), aligner(images))


def test_boxes_give_one_row_each_in_the_callers_order(aligner, portrait, astronaut, clean, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_PIXELS", {"cpu": 1, "cuda": 1})
    boxes = torch.tensor([BOX, [-900, -900, -800, -800], [0, 0, 0.001, 0.001], [-9e5, 0, 9e5, 9e5], BOX])
    index = [1, 0, 1, 0, 1]
    faces = aligner([astronaut, portrait], boxes=boxes, image_index=index, min_score=1).to("cpu")
    assert torch.equal(faces.boxes, boxes)
    assert (faces.image_index.tolist(), faces.scores.tolist()) == (index, [1] * 5)
    assert all(column.isfinite().all() for column in (faces.points, faces.quality, faces.confidence, faces.angles))
    assert gap(faces.points[[0, 4]], clean.points.repeat(2, 0)) < 2
    assert faces.quality[1:4].max() < 0.2


@pytest.mark.parametrize("boxes", [BOX, [BOX], [[BOX]], np.array([BOX], int), torch.tensor([[BOX]]), [np.array([BOX])]])
def test_forms_of_one_box(aligner, portrait, boxes):
    assert aligner(portrait, boxes=boxes).boxes.tolist() == aligner([portrait], boxes=boxes).boxes.tolist() == [BOX]


def test_pictures_may_have_no_boxes(aligner, portrait):
    faces = aligner([portrait] * 3, boxes=[[], [BOX] * 4, np.zeros((0, 4))])
    assert [len(part) for part in faces.per_image()] == [0, 4, 0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"boxes": [[BOX], [BOX, [0, 0, np.nan, 9]]]}, "box 1 of image 1 holds NaN"),
        ({"boxes": [[[9, 0, 1, 9]], []]}, "box 0 of image 0 is inverted"),
        ({"boxes": [[BOX]]}, "each of 2 images, got 1"),
        ({"boxes": [[BOX], [[*BOX, 1, 0]]]}, r"boxes\[1\].*\(1, 6\)"),
        ({"boxes": [[BOX], [[1, *BOX]]]}, "box 0 of image 1 must end in a score"),
        ({"boxes": [[BOX], [[*BOX, np.nan]]]}, "must end in a score"),
        ({"max_faces": 0}, "max_faces"),
        ({"max_faces": 1.5}, "max_faces"),
        ({"min_quality": 80}, "min_quality"),
        ({"boxes": np.array([BOX, BOX])}, "needs image_index"),
        ({"boxes": [BOX], "image_index": [2]}, "from 0 to 1"),
        ({"boxes": [BOX], "image_index": [0, 1]}, "each of 1 boxes"),
        ({"image_index": [0]}, "no boxes"),
        ({"min_size": 0}, "min_size"),
        ({"min_score": 50}, "min_score"),
        ({"rotations": (45,)}, "multiples of 90"),
    ],
)
def test_bad_options_are_named(aligner, portrait, options, cause):
    with pytest.raises(ValueError, match=cause):
        aligner([portrait, portrait], **options)


def test_covered_points_lose_confidence(aligner, portrait, astronaut, clean):
    covered = portrait.copy()
    covered[245:360, 150:380] = astronaut[350:465, 100:330]
    faces = aligner(covered, boxes=BOX).numpy()
    assert faces.confidence[0, 48:].mean() < min(
        clean.confidence[0, 48:].mean() - 0.05, faces.confidence[0, 36:48].mean()
    )
    assert faces.quality[0] < clean.quality[0]


def test_the_callers_torch_settings_do_not_change_results(aligner, portrait, clean):
    with torch.autocast(aligner.device.type):
        assert_same(aligner(portrait), clean)
    torch.set_default_dtype(torch.float64)
    try:
        faces = aligner(portrait)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same(faces, clean)
    assert faces.points.mul_(2).dtype == torch.float32


def precision_settings():
    return [setting.fp32_precision for setting in precision.SETTINGS]


@pytest.mark.parametrize("older", [False, True])
def test_reduced_precision_is_off_until_the_last_call_ends(aligner, portrait, clean, older):
    try:
        if older:
            torch.set_float32_matmul_precision("medium")
        else:
            torch.backends.fp32_precision = "tf32"
        chosen, first, second = precision_settings(), precision.full_precision(), precision.full_precision()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert (precision_settings(), torch.backends.cuda.matmul.allow_tf32) == (["ieee"] * 3, False)
        second.__exit__(None, None, None)
        assert_same(aligner(portrait), clean, 0.001)
        assert precision_settings() == chosen != ["ieee"] * 3
        torch.backends.fp32_precision = "none"
        assert torch.get_float32_matmul_precision() == ("medium" if older else "highest")
    finally:
        torch.backends.fp32_precision = "none"
        precision._restore(precision.Saved(["none"] * 3, "highest"))


def test_a_batch_size_that_fitted_is_remembered_for_a_while(device, monkeypatch):
    aligner, tried, room, run = ftalign.load(device=device), [], [0], Runner._run

    def cramped(runner, batch, boxes):
        tried.append(len(batch.stacks))
        if tried[-1] > room[0]:
            raise torch.OutOfMemoryError
        return run(runner, batch, boxes)

    monkeypatch.setattr(Runner, "_run", cramped)
    monkeypatch.setattr(memory, "PATIENCE", 4)
    for room[0], expected in ((2, [8, 4, 2, 2, 2, 2]), (2, [2, 2, 2, 2]), *[(8, [4, 4])] * 5, (8, [8])):
        tried.clear()
        with on_threads(1):
            assert aligner([np.zeros((9, 9), np.uint8)] * 8, [None] * 8).num_images == 8
        assert tried == expected


@given(st.integers(1, 700), st.integers(1, 4), st.integers(1, 300))
def test_workers_get_equally_many_batches(total, workers, most):
    pictures = [np.empty((5, 2))] * total
    lengths = list(map(len, batches.decoded_batches(pictures, batches.Limits(10 * most, 256, total, workers))))
    loads = [sum(lengths[worker::workers]) for worker in range(workers)]
    assert (sum(lengths), max(lengths) <= min(most, 256)) == (total, True)
    assert max(loads) <= total / workers + len(lengths)


def test_torchruns_ranks_decode_on_their_share_of_the_cores(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 12)
    with on_threads(1):
        assert decoding_pool() is None
        monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
        assert decoding_pool()._max_workers == 3
        monkeypatch.setattr(multiprocessing, "parent_process", lambda: "a rank")
        assert decoding_pool() is None


def test_each_stream_has_its_own_cached_tensors(monkeypatch):
    streams, cached = iter("aab"), transfer.StreamCache(lambda name, device: object(), 4)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: next(streams))
    first, again, other = (cached("table", torch.device("cuda")) for _ in range(3))
    assert first is again is not other


def test_threads_share_an_aligner(aligner, portrait, clean):
    with ThreadPoolExecutor(4) as pool:
        for faces in pool.map(aligner, [portrait] * 8):
            assert_same(faces, clean)


def count_faces(job):
    return len(job[0](job[1])), torch.get_num_threads()


@pytest.mark.parametrize("start", ["fork", "forkserver", "spawn"] if sys.platform == "linux" else ["spawn"])
def test_pool_workers_use_an_aligner_that_has_already_run(portrait, start, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    aligner = ftalign.load(device="cpu")
    aligner([portrait] * 4)
    with multiprocessing.get_context(start).Pool(1) as pool:
        assert pool.map_async(count_faces, [(aligner, portrait)] * 2).get(120) == [(1, 1)] * 2


def test_data_loader_workers_use_an_aligner(portrait):
    aligner = ftalign.load(device="cpu")
    (faces,) = torch.utils.data.DataLoader([portrait] * 2, batch_size=2, num_workers=1, collate_fn=aligner, timeout=120)
    assert_same(faces, pickle.loads(pickle.dumps(aligner))([portrait] * 2))


def test_unknown_models_and_devices_are_named():
    with pytest.raises(FileNotFoundError, match=r"hybird.*hybrid"):
        ftalign.load("hybird")
    for device in ("gpu", "cuda:99"):
        with pytest.raises(ValueError, match=device):
            ftalign.load(device=device)


def test_workers_keep_the_order_and_leave_torchs_threads_alone(portrait):
    aligner, images = ftalign.load(device="cpu"), [portrait[n:, 2 * n :, 1] for n in range(7)]
    with on_threads(1):
        expected = aligner(images, min_size=120)
    with on_threads(3):
        assert_same(aligner(images, min_size=120), expected)
        assert_same(aligner(images, expected[::-1]), expected[::-1])
        with ThreadPoolExecutor(1) as pool:
            assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == 3


def test_workers_take_heavy_jobs_one_at_a_time():
    taken = []
    tasks = (taken.append(weight) or Task(partial(str, weight), weight) for weight in (9, 1, 1, 1, 1))
    assert [(done, len(taken)) for done in ordered_map(tasks, worker_pool(2), lambda: 2)] == [
        ("9", 1),
        ("1", 4),
        *[("1", 5)] * 3,
    ]


@pytest.mark.parametrize(("box", "cause"), [([0.3, 0.2, 0.7, 0.6], "fractions"), ([700, 50, 900, 250], "outside")])
def test_boxes_that_cannot_be_pixels_are_an_error(aligner, portrait, box, cause):
    with pytest.raises(ValueError, match=cause):
        aligner([portrait] * 2, torch.tensor([[box]] * 2, device=aligner.device))
    assert cause in str(next(aligner.stream([(portrait, [box])])).error)
    with pytest.raises(ValueError, match=cause):
        ftalign.evaluate(aligner, ftalign.Dataset([portrait], aligner(portrait).points, [box]))
    assert len(aligner(portrait, [box, BOX])) == 2


def test_the_cascade_refuses_a_search_that_would_fill_the_memory(portrait):
    aligner, large = ftalign.load("parts", "cpu"), np.zeros((5000, 6000), np.uint8)
    with pytest.raises(ftalign.PictureError, match=r"images\[1\]: too large.* 14 or more"):
        aligner([portrait[::4, ::4], large], min_size=12)
    assert [bool(error) for *_, error in aligner.stream([portrait[::4, ::4], large], min_size=12)] == [False, True]


def with_a_ghost(monkeypatch):
    """Each picture's best score goes to a box on the portrait's uniform."""

    def detect(runner, pyramid):
        rows = [[20, 450, 140, 570, 0.95], [*BOX, 0.8], [330, 450, 450, 570, 0.6]]
        return given_boxes([rows] * len(pyramid), None, len(pyramid)).to(pyramid.device)

    monkeypatch.setattr(Runner, "detect", detect)


@pytest.mark.parametrize(
    ("max_objects", "options", "scores"),
    [
        (None, {}, [0.95, 0.8, 0.6]),
        (None, {"max_faces": 2}, [0.95, 0.8]),
        (None, {"min_quality": 0.5}, [0.8]),
        (None, {"max_faces": 1, "min_quality": 0.5}, [0.8]),
        (1, {}, [0.8]),
        (1, {"max_faces": 5}, [0.95, 0.8, 0.6]),
        (1, {"min_quality": 1}, []),
    ],
)
def test_each_picture_keeps_its_best_faces(aligner, portrait, monkeypatch, max_objects, options, scores):
    with_a_ghost(monkeypatch)
    monkeypatch.setattr(aligner.model, "max_objects", max_objects)
    results = [*aligner([portrait] * 2, **options).per_image(), next(aligner.stream([portrait], **options)).faces]
    if "min_quality" not in options:
        results += aligner.detect([portrait] * 2, **options).per_image()
    for faces in results:
        assert faces.scores.tolist() == pytest.approx(scores)
    assert len(aligner(portrait, [BOX, [0, 0, 50, 50]], **options)) == 2


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-1, 3))), st.integers(1, 4))
def test_the_best_rows_are_those_of_a_plain_sort(device, faces, most):
    index, merit = torch.tensor(faces, dtype=torch.long, device=device).view(-1, 2).T
    ranked = sorted((row for row in range(len(faces)) if faces[row][1] >= 0), key=lambda row: -faces[row][1])
    expected = [row for image in range(4) for row in [row for row in ranked if faces[row][0] == image][:most]]
    assert best_rows(index, merit.float(), most).tolist() == sorted(expected)


def test_bytes_and_open_files_are_pictures(aligner, portrait, clean, tmp_path):
    Image.fromarray(portrait).save(buffer := BytesIO(), "bmp")  # This leaves the buffer at its end.
    (path := tmp_path / "a.bmp").write_bytes(content := buffer.getvalue())
    with path.open("rb") as file:
        forms = [content, bytearray(content), memoryview(content), buffer, file]
        results = [aligner(content), aligner(file), *aligner(forms).per_image(), *aligner(iter(forms)).per_image()]
        results += [faces for _, faces, _ in aligner.stream(forms)]
        assert torch.equal(ftalign.crop(file, clean)[0], ftalign.crop(portrait, clean)[0])
    for faces in results:
        assert_same(faces, clean, 0.2)
    with path.open() as text:
        errors = [str(error) for *_, error in aligner.stream([b"no picture", file, text])]
    assert [error.split(": ")[0] for error in errors] == ["sources[0]", str(path), str(path)]
    assert ("not a picture" in errors[0], "closed" in errors[1], "'rb'" in errors[2]) == (True,) * 3


def rectangle(*sides):
    """With the methods of dlib's."""
    names = "left", "top", "right", "bottom"
    return SimpleNamespace(**{name: partial(int, side) for name, side in zip(names, sides, strict=True)})


def test_boxes_as_other_detectors_give_them(aligner, portrait):
    scored = SimpleNamespace(rect=rectangle(*BOX), confidence=1.25)
    forms = [None, torch.tensor([[*BOX, 0.75]]), [BOX], [rectangle(*BOX)] * 2, rectangle(*BOX), [scored], (*BOX, 0.5)]
    faces = aligner([portrait] * len(forms), forms)
    assert faces.image_index.tolist() == [1, 2, 3, 3, 4, 5, 6]
    assert (faces.boxes.tolist(), faces.scores.tolist()) == ([BOX] * 7, [0.75, 1, 1, 1, 1, 1.25, 0.5])
    assert [len(aligner(portrait, boxes)) for boxes in ([None], *forms[1:])] == [0, 1, 1, 2, 1, 1, 1]
    assert aligner([portrait] * 2, [[*BOX, 0.25]], image_index=[1]).scores.tolist() == [0.25]
    assert len(next(aligner.stream([(portrait, None)])).faces) == 1


def test_dlibs_own_rectangles(aligner, portrait):
    dlib = pytest.importorskip("dlib")
    forms = [one := dlib.rectangle(*map(int, BOX)), dlib.drectangle(*BOX), dlib.rectangles([one]), [one]]
    assert [aligner(portrait, boxes).boxes.tolist() for boxes in forms] == [[BOX]] * 4
    assert aligner([portrait] * 3, [dlib.rectangles(), *forms[2:]]).image_index.tolist() == [1, 2]


def test_an_aligner_moves_between_devices(device, portrait, clean):
    aligner = ftalign.load(device="cpu")
    assert aligner.to(device) is aligner
    assert aligner(portrait).points.device.type == device.type
    assert_same(aligner.to("cpu")(portrait), clean)
    with pytest.raises(ValueError, match="gpu"):
        aligner.to("gpu")


@pytest.fixture(scope="module")
def collage(portrait):
    """A colour picture of 2 megapixels, and boxes on a large face, a small one, and one that the edge cuts."""
    picture = np.random.default_rng(0).integers(0, 256, (1301, 1603, 3), np.uint8)
    picture[:1200, :1024] = cv2.resize(portrait, None, fx=2, fy=2)
    picture[333:633, 1201:1457], picture[-310:, -340:] = portrait[::2, ::2], portrait[:310, :340]
    return picture, np.array(BOX) * [[2], [0.5], [1]] + np.tile([[0, 0], [1201, 333], [1263, 991]], 2)


@pytest.mark.parametrize("name", ["hybrid", "parts", "hierarchy"])
def test_neighbourhoods_give_the_results_of_whole_pictures(name, collage, portrait, monkeypatch):
    aligner, (picture, boxes) = ftalign.load(name, "cpu"), collage
    images, given = [picture, portrait, picture, picture], [boxes, [BOX], None, boxes[1:2] + 14]
    cut = aligner(images, given)
    monkeypatch.setattr(neighbourhoods, "SMALL_PICTURE", np.inf)
    assert_same(cut, aligner(images, given))


def test_a_runaway_fit_does_not_depend_on_the_other_boxes(collage):
    aligner, picture, random = ftalign.load(device="cpu"), collage[0], np.random.default_rng(0)
    corners = random.uniform(-300, 1700, (12, 2))
    boxes = np.hstack([corners, corners + np.exp(random.uniform(0, 8, (12, 1)))])
    parts = aligner.model, [picture[..., 1]]
    together = neighbourhoods.Neighbourhoods.of(*parts, np.zeros(12, int), boxes, 16)
    for row, level in np.ndindex(12, 7):
        alone = neighbourhoods.Neighbourhoods.of(*parts, np.zeros(1, int), boxes[row, None], 16)
        assert torch.equal(alone.windows.level([0], level), together.windows.level([row], level))
        assert alone.origins[0].tolist() == together.origins[row].tolist()


def test_a_small_face_in_a_large_picture_costs_few_pixels(aligner):
    picture, box = np.zeros((3000, 4000), np.uint8), np.array([[2000.0, 1000, 2200, 1200]])
    cut = neighbourhoods.Neighbourhoods.of(aligner.model, [picture], np.zeros(1, int), box, 26)
    assert len(cut.pyramid.pixels) < picture.size / 6


def test_every_form_of_colour_gives_the_same_grey(device):
    colour = np.random.default_rng(0).integers(0, 256, (400, 300, 3), np.uint8)
    planes, weights = torch.tensor(colour, device=device).permute(2, 0, 1), (0.5, -0.375, 0.125)
    for picture, bgr in ((colour, False), (colour[..., ::-1], True), (planes, False), (planes.flip(0), True)):
        np.testing.assert_array_equal(read_grey(picture, bgr=bgr).cpu(), cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY))
        mixed = read_grey(picture, bgr=bgr, weights=weights).cpu()
        np.testing.assert_array_equal(mixed, np.floor(colour @ weights + 0.375 * 255 + 0.5))


def test_a_models_own_mix_of_colours_is_used_everywhere(aligner, portrait, monkeypatch, tmp_path):
    expected, tracked = aligner(portrait[..., 1]), ftalign.Tracker(aligner)(portrait[..., 1])
    hidden = np.dstack([255 - portrait[..., 1], *np.zeros((2, 600, 512), np.uint8)])
    Image.fromarray(hidden).save(path := tmp_path / "a.bmp")
    monkeypatch.setattr(aligner.model, "grey_weights", (-1.0, 0.0, 0.0))
    for picture, bgr in ((hidden, False), (hidden[..., ::-1], True), (path, True), (hidden[None], False)):
        assert_same(aligner(picture, bgr=bgr), expected)
        assert_same(next(aligner.stream([picture], bgr=bgr)).faces, expected)
        assert_same(ftalign.Tracker(aligner, bgr=bgr)(picture), tracked)
    with pytest.raises(ftalign.PictureError, match="trained on colour"):
        aligner(portrait[..., 1])
