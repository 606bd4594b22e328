"""`compile=True`. These take minutes until torch's cache is warm."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import QUICK, assert_same, polygons
from hypothesis import given
from hypothesis import strategies as st

import ftalign
from benchmarks.pictures import photos
from ftalign.backend.compiling import check_compiler, compiling
from ftalign.kernels.pyramid import build_pyramid
from ftalign.models.chunking import SHAPES, _shapes


@pytest.fixture(scope="module")
def compiled(device):
    try:
        check_compiler(device)
    except OSError as error:
        pytest.skip(str(error))
    return ftalign.load(device=device, compile=True)


def compilations():
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


@pytest.mark.slow
def test_compiled_calls_give_the_eager_results_and_stop_compiling(aligner, compiled, portrait):
    images = list(photos(34))
    images[0][200:330, 150:400] = 0  # This one needs a second look.
    cascade, compiled_cascade = (
        ftalign.load("hybrid", aligner.device, flag, detector="cascade") for flag in (False, True)
    )
    boxes = cascade.detect(images[1:2], min_size=80).boxes.cpu().numpy()
    found, expected = compiled(images, [boxes] * 34), aligner(images, [boxes] * 34)
    # A fit that never settles doubles its rounding errors at each stage, in eager code too.
    nudged = torch.stack([aligner(images, [boxes + nudge] * 34).points for nudge in (-1e-4, 1e-4)])
    settled = (nudged - expected.points).abs().amax((0, 2, 3)) < 0.05
    assert settled.sum() >= 31
    assert_same(found[settled], expected[settled])
    assert_same(found, expected, pixels=0.5)
    assert_same(compiled(images[1:5], min_size=80), aligner(images[1:5], min_size=80))
    assert_same(compiled_cascade(images[1:5], min_size=80), cascade(images[1:5], min_size=80))
    before = compilations()
    assert before
    others = [portrait, portrait[40:431, 90:], portrait[::2, ::2], np.zeros((5, 5), np.uint8), portrait[:70]]
    copies = compiled, ftalign.load(device=aligner.device, compile=True), pickle.loads(pickle.dumps(compiled))
    for again, eager in (*((copy, aligner) for copy in copies), (compiled_cascade, cascade)):
        for count in (1, 3, 5):
            assert_same(again(others[:count], min_size=60), eager(others[:count], min_size=60))
    assert compilations() == before
    with ThreadPoolExecutor(3) as pool:
        expected = aligner(images[1], boxes)
        for faces in pool.map(compiled, [images[1]] * 6, [boxes] * 6):
            assert_same(faces, expected)
    # A GPU's other threads replay no graphs, and so have code of their own.
    assert compilations() == before or aligner.device.type == "cuda"


@pytest.mark.parametrize("method", ["parts", "hierarchy"])
@pytest.mark.slow
def test_the_other_methods_compile(compiled, method, tmp_path):
    unseen, device = polygons(32, seed=1), compiled.device
    ftalign.train(polygons(30), method, QUICK[method], device).save(tmp_path / "mine")
    models = (ftalign.load(tmp_path / "mine", device, compile) for compile in (True, False))
    assert_same(*(model(unseen.images, unseen.start_boxes()[:, None]) for model in models))


@given(st.lists(st.tuples(st.integers(300, 420), st.integers(500, 700)), min_size=1, max_size=3))
@pytest.mark.slow
def test_compiled_halving_is_exact(compiled, shapes):
    images = [torch.randint(256, shape, dtype=torch.uint8) for shape in shapes]
    with torch.inference_mode(), compiling(True):
        compilable = build_pyramid(images, compiled.device)
    plain = build_pyramid(images, compiled.device)
    assert all(torch.equal(compilable.level([n], 1), plain.level([n], 1)) for n in range(len(images)))


@given(st.integers(1, 9000), st.sampled_from(list(SHAPES)), st.booleans())
def test_any_number_of_faces_fits_two_shapes_with_little_padding(count, kind, padded):
    lengths = _shapes(count, torch.device(kind), padded)
    assert set(lengths) <= set(SHAPES[kind])
    assert 0 <= sum(lengths) - count < lengths[-1]


@pytest.mark.slow
def test_without_a_compiler_the_command_says_what_to_install(tmp_path):
    (tmp_path / "a.jpg").touch()
    environment = os.environ | {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-m", "ftalign", "align", "a.jpg", "-o", "out.jsonl", "--compile", "--device", "cpu"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 2
    assert "needs a C++ compiler" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "out.jsonl").exists()


def test_models_share_compiled_code_only_if_all_their_settings_agree():
    first, same, other = (ftalign.load(device="cpu").model for _ in range(3))
    other.layout = replace(other.layout, normaliser=(0, 16))
    assert first.structure == same.structure != other.structure
