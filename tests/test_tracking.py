from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
import torch
from helpers import gap
from scipy.spatial.transform import Rotation

import ftalign
from benchmarks import tracking
from ftalign.io.images import read_grey
from ftalign.io.video import Video, VideoWriter
from ftalign.pipeline import neighbourhoods
from ftalign.shapes import similarity
from ftalign.tracking.smoothing import point_speeds, smoothed, smoothed_poses


@pytest.fixture(scope="module")
def scene(portrait):
    """The portrait in the middle of a 640 x 480 frame, and a function that moves it."""
    grey = cv2.resize(read_grey(portrait).numpy(), None, fx=0.7, fy=0.7, interpolation=cv2.INTER_AREA)
    return lambda x=0, y=0: cv2.warpAffine(grey, np.array([[1.0, 0, 140 + x], [0, 1, 40 + y]]), (640, 480))


def ids(tracker, frames):
    return [tracker(frame).track_id.tolist() for frame in frames]


def test_a_moving_face_keeps_its_id_and_does_not_lag(aligner, scene):
    tracker, truth = ftalign.Tracker(aligner), aligner(scene()).numpy().points[0]
    tracked, alone = [], []
    for frame, points in tracking.moving_frames(scene(), truth, 50, np.random.default_rng(0)):
        faces = tracker(frame)
        assert faces.track_id.tolist() == [0]
        tracked.append(gap(faces.points[0], points))
        alone.append(gap(aligner(frame, min_size=80).points[0], points))
    assert np.mean(tracked) < np.mean(alone) + 0.2


def test_a_still_face_is_steadied(aligner, scene):
    frames = list(tracking.still_frames(scene(), 25, np.random.default_rng(0)))
    steady, raw = (
        tracking.jitter([tracker(frame).numpy().points[0] for frame in frames])
        for tracker in (ftalign.Tracker(aligner), ftalign.Tracker(aligner, smoothing=0))
    )
    assert steady < raw / 2


def test_a_jump_a_cut_and_a_blank_frame(aligner, scene, astronaut):
    other = cv2.warpAffine(read_grey(astronaut).numpy(), np.array([[1.4, 0, 8], [0, 1.4, 45]]), (640, 480))
    tracker = ftalign.Tracker(aligner, min_size=80)
    assert ids(tracker, [scene(), scene(), other, other, other * 0, scene()]) == [[0], [0], [1], [1], [], [2]]
    jumped = tracker(scene(170, 60))
    assert gap(jumped.points, aligner(scene(170, 60)).points) < 1
    assert ids(tracker, [scene()[:400]]) == [[jumped.track_id.item() + 1]]


def test_faces_come_and_go_without_disturbing_each_other(aligner, scene):
    still = scene(-170)
    frames = [np.hstack([still[:, :300], scene(x)[:, 300:]]) for x in [*range(420, 150, -12), *range(150, 440, 12)]]
    seen = ids(ftalign.Tracker(aligner, detect_every=5, min_size=80), frames)
    assert (seen[0], seen[len(seen) // 2], seen[-1]) == ([0], [0, 1], [0])
    assert {tuple(frame) for frame in seen} == {(0,), (0, 1)}


def write_video(path, frames, rotation=0, **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("libx264", 25, options={"g": "5", "preset": "ultrafast"})
        stream.cctx.height, stream.cctx.width = np.rot90(frames[0], -rotation // 90).shape
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            stored = np.ascontiguousarray(np.rot90(frame, -rotation // 90))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(stored, format="gray")))
        container.mux(stream.encode())


@pytest.mark.parametrize("rotation", [0, -90])
def test_the_command_writes_upright_records_and_a_video(run, aligner, scene, rotation):
    write_video("clip.mp4", [scene(x) for x in range(6)], rotation)
    outcome = run("track", "clip.mp4", "--draw", "drawn.mp4")
    assert (outcome.status, outcome.err) == (0, "")
    assert [(r["frame"], r["time"], r["width"]) for r in outcome.records] == [(n, n * 4 / 100, 640) for n in range(6)]
    assert gap([outcome.records[0]["faces"][0]["points"]], aligner(scene()).points) < 1
    assert [(round(frame.time, 2), frame.pixels().shape) for frame in Video(Path("drawn.mp4"))][-1] == (0.2, (480, 640))
    # OpenCV, an independent reader, agrees on which way is up.
    capture = cv2.VideoCapture("clip.mp4")
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    assert np.abs(capture.read()[1][..., 0] - scene().astype(float)).mean() < 4


@pytest.mark.parametrize(("name", "options"), [("clip.mp4", {"movflags": "faststart"}), ("clip.mkv", {})])
def test_a_cut_off_video_gives_its_frames_and_fails(run, scene, name, options):
    write_video(name, [scene(x)[::2, ::2] for x in range(50)], **options)
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size // 2])
    outcome = run("track", name)
    assert (outcome.status, "damaged or cut off" in outcome.err) == (1, True)
    assert 15 < len(outcome.records) < 35


def test_what_is_no_video_is_named(run):
    Path("notes.mp4").write_text("not a video")
    assert "notes.mp4: not a video" in run("track", "notes.mp4").err
    assert "No such file" in run("track", "gone.mp4").err


@pytest.mark.parametrize("name", ["odd.mp4", "odd.avi", "odd.webm"])
def test_videos_of_odd_sizes_are_written(tmp_path, name):
    writer = VideoWriter(tmp_path / name, Fraction(30000, 1001))
    for number in range(3):
        writer.write(np.full((33, 51, 3), 100, np.uint8), number * 1001 / 30000)
    writer.close()
    assert [round(frame.pixels().mean(), -1) for frame in Video(tmp_path / name)] == [100] * 3


def test_the_research_clips(run, research_data):
    speech = run("track", str(research_data / "video" / "speech.mp4"))
    assert (speech.status, len(speech.records)) == (0, 55)  # Its header counts 158.
    assert all(0 in [face["track_id"] for face in record["faces"]] for record in speech.records)
    stage = [
        [face["track_id"] for face in r["faces"]]
        for r in run("track", str(research_data / "video" / "stage.mp4")).records
    ]
    (singer,) = stage[82]  # One shot of him lasts from this frame to frame 210.
    assert [singer in frame for frame in (stage[0], *stage[82:211], stage[211])] == [False, *[True] * 129, False]
    assert stage[82:211] == [[singer]] * 129  # His hands, on the microphone or not, start no track.


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_all_eight_display_matrices(tmp_path, scene, turns, mirrored):
    upright = scene()[::5, ::5]
    stored = np.ascontiguousarray(np.rot90(upright[:, ::-1] if mirrored else upright, -turns))
    with av.open(str(tmp_path / "clip.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, height=stored.shape[0], width=stored.shape[1], options={"qp": "0"})
        stream.set_display_rotation(90 * turns, hflip=mirrored)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(stored, format="gray")), *stream.encode()])
    (frame,) = Video(tmp_path / "clip.mp4")
    assert np.abs(frame.pixels() - upright.astype(float)).mean() < 1


def test_pixels_that_are_not_square(tmp_path, scene):
    with av.open(str(tmp_path / "clip.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, height=480, width=480)
        stream.cctx.sample_aspect_ratio = Fraction(4, 3)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(scene(), format="gray")), *stream.encode()])
    (frame,) = Video(tmp_path / "clip.mp4")
    assert np.abs(frame.pixels() - scene().astype(float)).mean() < 3


def test_a_fast_avi_is_written(tmp_path):
    writer = VideoWriter(tmp_path / "fast.avi", Fraction(120000, 1001))
    for number in range(121):
        writer.write(np.zeros((16, 16, 3), np.uint8), number * 1001 / 120000)
    writer.close()
    assert [frame.time for frame in Video(tmp_path / "fast.avi")][120] == pytest.approx(1.001, abs=1e-3)


@pytest.mark.parametrize(("score", "min_score", "ids"), [(0.7, 0.5, [0]), (0.95, 0.5, [0, 1]), (0.7, 0.1, [0, 1])])
def test_a_doubtful_fit_needs_a_sure_score_to_start_a_track(aligner, portrait, monkeypatch, score, min_score, ids):
    tracker = ftalign.Tracker(aligner, min_score=min_score)
    face = aligner.detect(portrait).boxes[0].tolist()
    boxes = torch.tensor([face, [20.0, 450, 140, 570]], device=aligner.device)
    found = SimpleNamespace(boxes=boxes, angles=boxes.new_zeros(2), scores=boxes.new_full((2,), score))
    monkeypatch.setattr(type(tracker._runner), "detect", lambda *_: found)
    assert tracker(portrait).track_id.tolist() == ids


def test_a_blink_of_three_frames_gets_through(aligner):
    mean = aligner.model.landmarks.mean.cpu().numpy()
    shown = opened = 200 * mean[None]
    shut, lids = opened.copy(), [37, 38, 43, 44]
    shut[0, lids, 1] += 4  # Narrow eyes: the lids close by a fiftieth of the face's width.
    for measured in [shut] * 3 + [opened] * 3:
        shown = smoothed(shown, measured, np.float32([200]), point_speeds(mean), 1)
        assert np.abs(shown - measured).max() < 0.3


def test_a_profiles_rotation_is_steadied_and_a_turn_is_followed():
    random, still = np.random.default_rng(0), Rotation.from_euler("XYZ", [-10, 89.5, 5], degrees=True)
    noisy = Rotation.from_rotvec(random.normal(0, 0.3, (60, 3)), degrees=True) * still
    shown, errors = np.float32([[10, 89.5, 5]]), []
    for measured in (noisy.as_euler("XYZ", degrees=True) * (-1, 1, 1)).astype(np.float32):
        shown = smoothed_poses(shown, measured[None], 1)
        errors.append((Rotation.from_euler("XYZ", shown[0] * (-1, 1, 1), degrees=True) * still.inv()).magnitude())
    assert np.mean(errors) < (noisy * still.inv()).magnitude().mean() / 2
    for yaw in range(0, 105, 4):
        shown = smoothed_poses(shown, measured := np.float32([[5, yaw, -3]]), 1)
        assert np.abs(shown - measured).max() < 0.5


def test_pose_and_visibility_are_carried_and_turned_heads_are_searched(aligner, scene, monkeypatch):
    model, yaws, asked = type(aligner.model), iter([5.0, 30, -25, 10, 0]), []

    def fit(self, pyramid, starts, near=False, plain=model.fit):
        fits = plain(self, pyramid, starts, near)
        asked.append(near)
        return fits._replace(head_pose=fits.quality.new_tensor([[0, next(yaws), 0]]), visibility=fits.confidence / 2)

    for name, value in {"fit": fit, "has_head_pose": True, "has_visibility": True}.items():
        monkeypatch.setattr(model, name, value)
    tracker = ftalign.Tracker(aligner, min_size=80)
    results = ftalign.Faces.cat(map(tracker, [scene()] * 5))
    assert asked == [False, True, False, False, True]
    assert results.head_pose[:, 1].tolist() == pytest.approx([5, 30, -25, 10, 0], abs=0.1)
    assert torch.equal(results.visibility, results.confidence / 2)


def test_one_object_keeps_one_id_through_cuts_and_losses(aligner, scene, astronaut, monkeypatch):
    monkeypatch.setattr(aligner.model, "max_objects", 1)
    tracker, pair = ftalign.Tracker(aligner, min_size=80), np.hstack([scene(), scene()])
    frames = [scene() * 0, scene(), scene() * 0, scene(170, 60), astronaut, pair, pair]
    assert ids(tracker, frames) == [[], [0], [], [0], [0], [0], [0]]
    tracker.reset()
    assert ids(tracker, [scene()]) == [[1]]


def test_a_followed_face_keeps_its_place_and_poor_fits_are_withheld(aligner, scene):
    left, both = np.hstack([scene() // 2, scene() * 0]), np.hstack([scene() // 2, scene()])
    tracker = ftalign.Tracker(aligner, min_size=80, max_faces=1, detect_every=1)
    assert [(faces.boxes[:, 0] < 640).tolist() for faces in map(tracker, [left, both, both])] == [[True]] * 3
    assert ids(ftalign.Tracker(aligner, min_size=80, min_quality=1), [both]) == [[]]


def test_another_detectors_boxes_start_and_confirm_tracks(aligner, scene, monkeypatch):
    face, elsewhere = aligner.detect(scene()).boxes[0].tolist(), [5, 5, 90, 90]
    monkeypatch.setattr(aligner.model, "detector", None)
    tracker = ftalign.Tracker(aligner, min_quality=0.5, max_faces=1, detect_every=1)
    with pytest.raises(ValueError, match="needs boxes"):
        tracker(scene())
    assert tracker(scene(), boxes=[face, elsewhere]).track_id.tolist() == [0, 1]
    assert ids(tracker, [scene(2), scene(4)]) == [[0], [0]]
    confirmed = tracker(scene(6), boxes=[[*face, 0.75]])
    assert (confirmed.track_id.tolist(), confirmed.scores.tolist()) == ([0], [0.75])
    assert gap(confirmed.points[:, 17:], aligner(scene(6), face).points[:, 17:]) < 1
    assert ids(tracker, [scene() * 0, scene()]) == [[], []]


def test_a_batch_of_frames_is_refused_with_advice(aligner, portrait):
    for frames in ([portrait] * 2, np.stack([portrait] * 2)):
        with pytest.raises(ValueError, match="for frame in frames"):
            ftalign.Tracker(aligner)(frames)


def test_large_frames_are_tracked_from_neighbourhoods_as_from_all(aligner, scene, astronaut, monkeypatch):
    other = cv2.resize(astronaut, (1600, 1600))[:1000]
    frames = [np.dstack([np.pad(scene(x, x // 2), ((400, 120), (900, 60)))] * 3) for x in (0, 3, 9, 30, 31)]
    results = []
    for limit in (neighbourhoods.SMALL_PICTURE, np.inf):
        monkeypatch.setattr(neighbourhoods, "SMALL_PICTURE", limit)
        results.append(ftalign.Faces.cat(map(ftalign.Tracker(aligner, min_size=100), [*frames, other, other])))
    assert results[0].track_id.tolist() == results[1].track_id.tolist() == [0] * 5 + [1] * 2
    assert gap(results[0].points, results[1].points) < 0.05


def test_boxes_and_angles_follow_the_steadied_points(aligner, scene):
    frames = tracking.still_frames(scene(), 6, np.random.default_rng(0))
    faces = ftalign.Faces.cat(map(ftalign.Tracker(aligner, min_size=80), frames))
    transforms = similarity.fit(faces.mean_shape, faces.points)
    torch.testing.assert_close(faces.angles, similarity.roll_of(transforms), atol=0.05, rtol=0)
    assert (faces.boxes - similarity.to_boxes(transforms)).abs().max() < 3
    assert faces.boxes[2:].diff(dim=0).abs().mean() < 0.1
