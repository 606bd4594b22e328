"""Exported files on ONNX Runtime, against the same models in torch."""

import json
import re
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import SMALL, polygons
from PIL import Image

import ftalign
from ftalign.backend.spellings import primitive, respelled
from ftalign.kernels import descriptors, orientation
from ftalign.models.detector.convnet import normalise_locally
from ftalign.shapes import similarity

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

from ftalign.export import checking, detection, graph, kernels, writing  # noqa: E402

# For the worst value of all, in pixels, degrees or probability.
TOLERANCES = {"points": 0.1, "boxes": 0.05, "angles": 0.1, "head_pose": 0.2}
DOCS = Path(__file__).parents[1] / "docs" / "deploying.md"
BOXES = np.array([[30, 35, 95, 100], [20, 20, 110, 100], [-40, 60, 30, 140], [60, 60, 64, 64]], np.float32)


class File:
    def __init__(self, aligner, path, **options):
        self.aligner, self.path, self.options = aligner, path, options
        self.session = checking._session(path.read_bytes())
        self.metadata = self.session.get_modelmeta().custom_metadata_map

    def __call__(self, image, boxes=None):
        """The outputs, which must be torch's."""
        image = np.ascontiguousarray(image)
        outputs = checking._run(self.session, image=image, **({} if boxes is None else {"boxes": boxes}))
        faces = self.aligner(image, boxes, **self.options).numpy()
        for name, values in outputs.items():
            np.testing.assert_allclose(values, getattr(faces, name), atol=TOLERANCES.get(name, 0.01), err_msg=name)
        return outputs


def exported(model, folder, boxes=False, **options):
    (aligner := ftalign.Aligner(model)).export(folder / "faces.onnx", boxes=boxes, **options)
    return File(aligner, folder / "faces.onnx", **options)


def colour(grey):
    return np.stack([grey, grey // 2, 255 - grey], 2)


@pytest.fixture(scope="module")
def small():
    return ftalign.train(polygons(30), config=SMALL, device="cpu", quiet=True).model


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    return exported(ftalign.load(device="cpu").model, tmp_path_factory.mktemp("default"))


@pytest.fixture(scope="module")
def from_boxes(small, tmp_path_factory):
    return exported(small, tmp_path_factory.mktemp("boxes"), boxes=True)


def test_the_spellings_in_plain_torch_match_the_usual_ones():
    images, mixing = torch.rand(3, 14, 20) * 16, orientation.octant_mixing(torch.device("cpu"))
    transforms, points, maps = torch.randn(3, 2, 3), torch.randn(3, 7, 2), torch.rand(2, 8, 8, 5)
    pixels, inside = torch.rand(1, 48, 56) * 255, torch.nn.functional.pad(torch.ones(1, 43, 50), (0, 6, 0, 5))
    for usual, other, arguments in (
        (orientation.octant_channels, kernels.octant_channels, (images, 3, mixing)),
        (descriptors.pool_and_pad, kernels.pool_and_pad, (maps, 2, 1)),
        (similarity.apply, kernels.apply, (transforms, points)),
        (similarity.apply, kernels.apply, (transforms, points[0])),
        (similarity.compose, kernels.compose, (transforms, transforms.flip(0))),
        (similarity.compose, kernels.compose, (transforms, transforms[0])),
        (similarity.from_pose, kernels.from_pose, (points[:, 0], points[:, 1, 0], 90 * points[:, 2, 0])),
        (similarity.invert, kernels.invert, (transforms,)),
        (similarity.scale_of, kernels.scale_of, (transforms,)),
        (lambda *planes: normalise_locally(*planes)[0], detection.normalised, (pixels, inside)),
        (similarity.fit_with, kernels.fit_with, (similarity.fitter(points[0]), points)),
    ):
        torch.testing.assert_close(other(*arguments), usual(*arguments), atol=1e-3, rtol=0)


def test_a_spelling_holds_in_its_own_thread_alone():
    word, seen = primitive(lambda: "usual"), []
    with respelled({word: lambda: "other"}):
        (thread := threading.Thread(target=lambda: seen.append(word()))).start()
        thread.join()
        seen.append(word())
    assert [*seen, word()] == ["usual", "other", "usual"]


def test_what_cannot_be_exported_is_refused_at_once(run, monkeypatch):
    bare = ftalign.load()
    bare.model.detector = None
    bare.save("bare")
    Path("old.onnx").write_text("old")
    for arguments, cause in (
        (["-o", "a.onnx", "--model", "parts", "--boxes"], "only hybrid models"),
        (["-o", "a.onnx", "--detector", "cascade"], "cascade detector cannot be exported"),
        (["-o", "a.onnx", "--model", "bare"], "--boxes"),
        (["-o", "a.onnx", "--boxes", "--max-faces", "1"], "no use for max_faces"),
        (["-o", "a.onnx", "--min-size", "3"], "at least 12"),
        (["-o", "a.safetensors"], "end it in .onnx"),
        (["bare", "-o", "a.onnx"], "--model"),
        (["old.onnx"], "--overwrite"),
        (["bare", "--model", "bare", "--boxes", "--overwrite"], "is an input"),
        ([], "-o"),
    ):
        outcome = run("export", *arguments)
        assert (outcome.status, cause in outcome.err) == (2, True), outcome.err
    monkeypatch.setattr(writing, "find_spec", lambda name: None)
    assert "pip install 'ftalign[export]'" in run("export", "a.onnx").err
    assert {path.name for path in Path().iterdir()} == {"bare", "old.onnx", "photos"}


@pytest.mark.slow
def test_the_default_file_gives_every_field(default, portrait, astronaut):
    faces = default.aligner(portrait)
    learned = [name for name in ("visibility", "head_pose") if getattr(faces, name) is not None]
    assert list(default(portrait)) == ["boxes", "scores", "points", "quality", "confidence", "angles", *learned]
    for picture in (astronaut, portrait[::3, ::-3], portrait[131:340, 170:371], portrait[:, 230:]):
        assert len(default(picture)["points"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 1), (480, 640), (1, 900), (900, 2), (13, 17)])
def test_an_empty_picture_has_no_faces(default, shape):
    assert default(np.full((*shape, 3), 90, np.uint8))["points"].shape == (0, 68, 2)


@pytest.mark.slow
def test_a_crowd(default, portrait):
    random, crowd = np.random.default_rng(0), np.zeros((8 * 130, 10 * 130, 3), np.uint8)
    for row, column in np.ndindex(8, 10):
        turn = cv2.getRotationMatrix2D((260, 220), random.uniform(-25, 25), random.uniform(0.3, 0.45))
        tile = cv2.warpAffine(cv2.blur(portrait, (3, 3)), turn - [[0, 0, 195], [0, 0, 155]], (130, 130))
        crowd[130 * row : 130 * row + 130, 130 * column : 130 * column + 130] = tile
    assert len(default(crowd)["points"]) == 80


@pytest.mark.slow
def test_twelve_megapixels(default, portrait):
    picture = np.zeros((3001, 4003, 3), np.uint8)
    picture[:2400, :2048], picture[-200:, -171:] = cv2.resize(portrait, None, fx=4, fy=4), portrait[::3, ::3]
    assert len(default(picture)["points"]) == 2


@pytest.mark.slow
def test_the_file_has_standard_operators_and_says_what_it_holds(default, from_boxes):
    model = default.aligner.model
    assert [opset.domain for opset in onnx.load(default.path).opset_import] == [""]
    assert ftalign.Layout(**json.loads(default.metadata["layout"])) == model.layout
    assert default.metadata["landmark terms"] == model.provenance.terms
    assert model.detector.provenance.terms in default.metadata["detector terms"]
    assert json.loads(default.metadata["options"])["min_size"] == 40
    assert not {"options", "detector terms"} & set(from_boxes.metadata)
    assert str(Path(ftalign.__file__).parent).encode() not in default.path.read_bytes()


def example(language, default, portrait):
    """The docs' first, with its photo beside the file, and the numbers that it must print."""
    Image.fromarray(portrait).save(photo := default.path.with_name("photo.jpg"))
    faces = default.aligner(photo).numpy()
    return re.search(rf"```{language}\n(.*?)```", DOCS.read_text(), re.S)[1], [*faces.scores, *faces.points[0, 30]]


def printed(folder, *command):
    return list(map(float, re.findall(r"[\d.]+", subprocess.check_output(command, cwd=folder, text=True))))


@pytest.mark.slow
def test_the_docs_example_runs_without_torch(default, portrait):
    code, expected = example("python", default, portrait)
    assert len(code.splitlines()) <= 10
    code = f"import sys; sys.modules.update(torch=None, ftalign=None)\n{code}"
    assert printed(default.path.parent, sys.executable, "-c", code) == pytest.approx(expected, abs=0.3)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="no Node.js")
def test_the_docs_example_runs_in_node(default, portrait):
    (code, expected), folder = example("js", default, portrait), default.path.parent
    (folder / "faces.mjs").write_text(code)
    (folder / "package.json").write_text("{}")
    packages = re.search(r"`npm install (.*?)`", DOCS.read_text())[1].split()
    subprocess.run([shutil.which("npm"), "install", "--silent", "--no-audit", *packages], cwd=folder, check=True)
    assert printed(folder, "node", "faces.mjs") == pytest.approx(expected, abs=0.3)


@pytest.mark.slow
def test_boxes_anywhere_and_none(from_boxes):
    picture = colour(polygons(1, 5).images[0])
    assert from_boxes(picture, BOXES)["points"].shape == (4, 6, 2)
    assert from_boxes(picture, BOXES[:0])["points"].shape == (0, 6, 2)
    from_boxes(picture[:1, :1], BOXES - 30)
    from_boxes(picture, BOXES[:3] + np.float32([[0], [5000], [-5000]]))
    for outside in (BOXES[:1] + 5000, BOXES[:1] - 5000):
        assert np.isfinite(checking._run(from_boxes.session, image=picture, boxes=outside)["points"]).all()
    from_boxes(picture, BOXES[:1] * 40 - 2000)


@pytest.mark.slow
@pytest.mark.parametrize("zoom", [1, 3, 9])
def test_a_box_in_a_large_picture(from_boxes, zoom):
    picture = np.full((3001, 4003, 3), 50, np.uint8)
    shape = cv2.resize(polygons(1, 5).images[0], None, fx=zoom, fy=zoom)[..., None]
    for x, y in ((0, 0), (1501, 977), (4003 - len(shape), 3001 - len(shape))):
        picture[y : y + len(shape), x : x + len(shape)] = shape
        assert from_boxes(picture, BOXES[:1] * zoom + np.float32([x, y, x, y]))["quality"] > 0.3


@pytest.mark.slow
def test_a_file_that_differs_from_torch_is_not_kept(from_boxes, small, tmp_path, monkeypatch):
    import onnx_ir

    monkeypatch.setattr(graph, "trace", lambda *arguments: onnx_ir.load(from_boxes.path))
    (path := tmp_path / "old.onnx").write_text("old")
    other = ftalign.Aligner(replace(small, grey_weights=(1.0, 0.0, 0.0)))
    with pytest.raises(ValueError, match="differ from torch"):
        other.export(path, boxes=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]

    monkeypatch.setattr(writing, "find_spec", lambda name: name != "onnxruntime")
    with pytest.warns(UserWarning, match="could not check"):
        other.export(path, boxes=True)
    onnx.checker.check_model(path)


@pytest.mark.slow
def test_the_command_exports_own_objects_in_colour_that_face_both_ways(run):
    data = polygons(30)
    model = ftalign.train(data, config=SMALL.model_copy(update={"detector": "whole"}), device="cpu", quiet=True).model
    aligner = ftalign.Aligner(replace(model, two_sided=True, grey_weights=(0.5, 0.2, -0.3)))
    aligner.save("mine")
    outcome = run("export", "-o", "mine.onnx", "--model", "mine", "--min-quality", "0.2")
    assert (outcome.status, outcome.err) == (0, "ftalign: wrote mine.onnx\n")
    file, picture = File(aligner, Path("mine.onnx"), min_quality=0.2), colour(data.images[0])
    assert [len(file(one)["points"]) for one in (picture, picture[:, ::-1], picture * 0)] == [1, 1, 0]


@pytest.mark.slow
def test_the_options_are_fixed_in_the_file(small, portrait, astronaut, tmp_path):
    model = replace(small, detector=ftalign.load(device="cpu").model.detector, max_objects=1)
    file = exported(model, tmp_path, min_size=64, min_score=0.8, rotations=(0, 270), max_faces=2)
    turned = np.rot90(portrait[:512], -1)
    assert len(file(turned)["points"]) == 1
    assert len(file(np.hstack([portrait[:512], turned, astronaut]))["points"]) == 2
    assert len(file(portrait[::6, ::6])["points"]) == 0
