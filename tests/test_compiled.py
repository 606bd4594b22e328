"""`compile=True`, on small models. Their code is built once for all these tests, in a temporary cache."""

import ctypes
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same, polygons, scattered_polygons
from hypothesis import given
from hypothesis import strategies as st

import ftalign
from benchmarks.timing import on_threads
from ftalign.backend import code_cache, compiling
from ftalign.backend.builder import BuildError, Job, build
from ftalign.backend.compiling import is_tracing
from ftalign.kernels.pyramid import build_pyramid
from ftalign.models import chunking
from ftalign.models.chunking import SHAPES, _shapes
from ftalign.models.fit import Found
from ftalign.models.hybrid import Experts, Layer
from ftalign.models.packing import PackedModule
from ftalign.models.turned import HeadPoseModel, TurnedCascade
from ftalign.shapes import similarity

SAVED = Path(__file__).with_name("saved_models")
# A step that falls back on eager code would pass every comparison.
pytestmark = pytest.mark.filterwarnings("error:the step .* runs uncompiled")


def small(method, device="cpu", compile=False):
    """A saved model, without the layers and stages that only repeat others."""
    model = ftalign.load(SAVED / f"{method}.format-2.safetensors", device).model
    if method == "hybrid":
        for cascade in (model.second_look.model, model.detector.verifier.aligner):
            del cascade.layers[:-1]
        for layer in (module for module in model.modules() if isinstance(module, Layer)):
            del layer.stages[:-1]
    if method == "hierarchy":
        del model.landmarks.layers[1:]
        model.landmarks.layers[0].radii = (2.0,)
    return ftalign.Aligner(model, compile)


def labelled(count):
    data = polygons(count, seed=1)
    return data.images, data.start_boxes()[:, None]


def kept(cache):
    return sorted(cache.glob("*/*.zip"))


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FTALIGN_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
        patch.setattr(compiling, "_STEPS", {})
        try:
            code_cache.check_compiler(torch.device("cpu"))
        except OSError as error:
            pytest.skip(str(error))
        yield folder


@pytest.fixture(scope="module")
def one_step(cache):
    """The file of `parts`' first look at a single face."""
    before = kept(cache)
    small("parts", compile=True)(*labelled(1))
    (path,) = (path for path in kept(cache) if path not in before and path.name.startswith("first_look"))
    return path


@pytest.fixture
def restarted(one_step, tmp_path, monkeypatch):
    """As a new process with an empty cache, whose builds of that step are listed and take no time."""
    builds = []
    monkeypatch.setenv("FTALIGN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(compiling, "_STEPS", {})
    monkeypatch.setattr(code_cache, "build", lambda job: builds.append(job) or one_step.read_bytes())
    return builds


def assert_looks_at_a_face(seed=0):
    model, data = small("parts").model, polygons(1, seed)
    pyramid = build_pyramid([torch.tensor(data.images[0])], torch.device("cpu"))
    boxes = similarity.from_boxes(data.start_boxes(), torch.zeros(1))
    found = Found(torch.zeros(1, dtype=torch.long), boxes, boxes, None)
    with compiling.compiling(True):
        look = model.look(pyramid, found)
    torch.testing.assert_close(look, model.look(pyramid, found), atol=0.01, rtol=0)


def assert_looks_after_a_restart():
    compiling._STEPS.clear()
    assert_looks_at_a_face()


@pytest.mark.slow
def test_a_cached_start_needs_no_compiler_and_does_not_import_one(one_step):
    script = f"""
import sys, numpy, ftalign
ftalign.load({str(SAVED / "parts.format-2.safetensors")!r}, "cpu", True)(numpy.eye(99), [[9, 9, 80, 80]])
assert not sys.modules.keys() & {{"torch._dynamo", "torch._inductor", "sympy"}}
"""
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", script]
    subprocess.run(command, env=os.environ | {"CXX": "no-such-compiler"}, cwd=SAVED.parents[1], check=True)


@pytest.mark.slow
def test_models_of_one_structure_share_code_and_keep_their_own_weights(one_step, cache):
    first, before, face = small("parts", compile=True), kept(cache), labelled(1)
    first(*face)
    other = deepcopy(first.model)
    other.landmarks.passes[-1].bias += 1 / 16
    other.quality.fit_weights = other.quality.fit_weights / 2
    found = ftalign.Aligner(other, compile=True)(*face)
    assert_same(found, ftalign.Aligner(other)(*face))
    assert (found.points - first(*face).points).abs().min() > 1
    assert_same(pickle.loads(pickle.dumps(first))(*face), small("parts")(*face))
    assert kept(cache) == before


@pytest.mark.slow
def test_threads_that_start_together_build_once(restarted):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(assert_looks_at_a_face, range(24)))
    assert len(restarted) == 1


@pytest.mark.slow
def test_a_process_waits_for_another_that_is_building(restarted, one_step):
    path = code_cache.cache_folder(torch.device("cpu")) / one_step.name
    path.parent.mkdir(parents=True)
    with ThreadPoolExecutor(1) as pool:
        with code_cache.FileLock(path.with_suffix(".lock")):
            waiting = pool.submit(assert_looks_after_a_restart)
            with pytest.raises(TimeoutError):
                waiting.result(0.3)
            shutil.copy(one_step, path)
        waiting.result()
    assert not restarted


@pytest.mark.slow
def test_damaged_code_is_built_again(restarted, tmp_path):
    assert_looks_after_a_restart()
    (path,), random = kept(tmp_path / "cache"), np.random.default_rng(0)
    whole = path.read_bytes()
    places = random.integers(len(whole) // 100, len(whole) * 99 // 100, 4)
    damaged = [b"", whole[: len(whole) // 2], *(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in places)]
    for content in damaged:
        path.write_bytes(content)
        assert_looks_after_a_restart()
        assert path.read_bytes() == whole
    assert_looks_after_a_restart()
    assert len(restarted) == 1 + len(damaged)


@pytest.mark.slow
def test_code_still_runs_if_the_cache_cannot_be_written(restarted, tmp_path):
    (tmp_path / "cache").write_text("a file in the folder's place")
    assert_looks_after_a_restart()
    assert len(restarted) == 1


def miscompiled(pixels):
    """Wrong for one row of many, and by little."""
    rows = torch.arange(len(pixels))[:, None]
    return pixels.float() * (1 + 0.01 * is_tracing() * (rows == 11))


@pytest.mark.slow
def test_code_that_disagrees_is_neither_used_nor_kept(cache):
    before, pixels = kept(cache), torch.full((16, 3), 100, dtype=torch.uint8)
    with pytest.warns(RuntimeWarning, match="miscompiled runs uncompiled, since its compiled code disagreed"):
        assert torch.equal(compiling.run_compiled(miscompiled, "miscompiled", (), pixels), pixels.float())
    assert kept(cache) == before


@pytest.mark.slow
def test_hybrid_and_the_cascade_give_the_eager_results_and_stop_building(cache, device):
    compiled, eager = (small("hybrid", device, flag) for flag in (True, False))
    pictures = scattered_polygons(16, seed=1).images[::2]
    with on_threads(1):  # One batch, with enough doubtful faces to build the second look.
        assert_same(compiled(*labelled(30)), eager(*labelled(30)))
    assert_same(compiled.detect(pictures), eager.detect(pictures))
    before = kept(cache)
    assert before
    others = [pictures[0][9:, 30:], np.zeros((5, 5), np.uint8), np.tile(pictures[1], (3, 2)), pictures[2][:40]]
    for count in (1, 2, 4):
        assert_same(compiled.detect(others[:count]), eager.detect(others[:count]))
    assert_same(compiled(*labelled(43)), eager(*labelled(43)))
    assert kept(cache) == before


@pytest.mark.parametrize(("method", "count"), [("parts", 1), ("hierarchy", 16)])
@pytest.mark.slow
def test_the_other_methods_compile(cache, one_step, device, method, count):
    assert_same(*(small(method, device, flag)(*labelled(count)) for flag in (True, False)))


def crashing(pixels):
    ctypes.CDLL(None)._exit(3)


@pytest.mark.slow
def test_a_compiler_that_dies_is_reported():
    with pytest.raises(BuildError, match="ended with status 3"):
        build(Job(crashing, (), (torch.ones(2),)))


def with_every_step(model):
    """A hybrid model with a turned cascade and head poses, whose weights mean nothing. Every face takes each step."""
    second, size = model.second_look, 2 * len(model.layout)
    second.threshold = -99.0
    quality = replace(model.quality, errors=second.errors)
    model.turned = TurnedCascade(second.model, quality, torch.zeros(size, 1), (-1.0, 1.0))
    model.head_pose = HeadPoseModel(Experts(torch.randn(1, 9, size), torch.randn(1, 9, 1), torch.randn(1, 6, 3)))
    return model


@pytest.mark.skipif(torch.cuda.is_available() or not find_spec("triton"), reason="needs Triton and no GPU")
@pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
@pytest.mark.slow
def test_every_step_builds_for_an_h100(cache, monkeypatch, tmp_path):
    from triton_code import cubin, triton_sources

    jobs, face = [], labelled(1)
    for name in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(compiling, "_STEPS", {})
    monkeypatch.setattr(compiling, "library_for", lambda job, name, key: jobs.append((name, job)))
    monkeypatch.setattr(chunking, "_is_spared", lambda *_: False)
    monkeypatch.setitem(SHAPES, "cpu", SHAPES["cuda"])
    hybrid = ftalign.Aligner(with_every_step(small("hybrid").model), compile=True)
    hybrid.detect(scattered_polygons(1).images[0])
    for aligner in (hybrid, small("parts", compile=True), small("hierarchy", compile=True)):
        aligner(*face)
    steps = {"_channels", "_votes", "verify", "route", "first_look", "look_again", "look_turned", "conclude"}
    assert {name for name, _ in jobs} == steps
    sources = [triton_sources(job) for _, job in jobs]
    assert all(sources)
    assert all(cubin(source).startswith(b"\x7fELF") for source in set().union(*sources))


@given(st.integers(1, 9000), st.sampled_from(list(SHAPES)), st.booleans())
def test_any_number_of_faces_fits_two_shapes_with_little_padding(count, kind, padded):
    lengths = _shapes(count, torch.device(kind), padded)
    assert set(lengths) <= set(SHAPES[kind])
    assert 0 <= sum(lengths) - count < lengths[-1]


def test_without_a_compiler_the_command_says_what_to_install(run, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("FTALIGN_CACHE", str(tmp_path / "cache"))
    done = run("align", "photos", "-o", "out.jsonl", "--compile", "--device", "cpu")
    assert done.status == 2
    assert "needs a C++ compiler" in done.err
    assert not (tmp_path / "out.jsonl").exists()


def test_models_share_code_only_if_all_that_their_steps_read_agrees():
    first, same, other = (small("hybrid").model for _ in range(3))
    same.detector, same.landmarks.mean = None, same.landmarks.mean + 1
    other.layout = replace(other.layout, normaliser=(0, 1))
    structures = [PackedModule(model, narrow=False).structure for model in (first, same, other)]
    assert structures[0] == structures[1] != structures[2]


@pytest.mark.parametrize("narrow", [False, True])
def test_packing_loses_nothing(narrow):
    model = ftalign.load(device="cpu").model
    packed = PackedModule(model, narrow)
    for name, buffer in packed.reading(packed.blocks).named_buffers():
        assert torch.equal(buffer.to(model.get_buffer(name).dtype), model.get_buffer(name)), name
        assert any(buffer.untyped_storage() is block.untyped_storage() for block in packed.blocks)
