import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import TOLERANCES, assert_same, polygons, scattered_polygons

import ftalign
from ftalign.io import model_file
from ftalign.models.shipped import WEIGHTS

SHIPPED = WEIGHTS / "hybrid.safetensors"
SAVED = Path(__file__).parent / "saved_models"


def test_a_saved_model_is_whole(aligner, portrait, clean, tmp_path):
    aligner.save(tmp_path / "new" / "copy.safetensors")
    ftalign.load(tmp_path / "new" / "copy.safetensors").save(tmp_path / "again")
    assert (tmp_path / "new" / "copy.safetensors").read_bytes() == (tmp_path / "again").read_bytes()
    assert_same(ftalign.load(tmp_path / "new" / "copy.safetensors", aligner.device)(portrait), clean)


def test_the_default_model_is_small():
    assert SHIPPED.stat().st_size < 15_000_000


DAMAGE = {
    "empty": lambda content: b"",
    "text": lambda content: b"version https://git-lfs.github.com/spec/v1",
    "cut": lambda content: content[:-1000],
    "one weight": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "one setting": lambda content: content.replace(b"0.08", b"0.09", 1),
    "another kind": lambda content: safetensors.torch.save({"weight": torch.ones(2)}),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named(tmp_path, damage):
    (tmp_path / "bad.safetensors").write_bytes(DAMAGE[damage](SHIPPED.read_bytes()))
    with pytest.raises(ftalign.ModelFileError, match=r"bad\.safetensors.*damaged"):
        ftalign.load(tmp_path / "bad.safetensors")


def test_a_newer_format_asks_for_an_upgrade(aligner, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 99)
        aligner.save(tmp_path / "new.safetensors")
    with pytest.raises(ftalign.ModelFileError, match=r"format 99.*upgrade"):
        ftalign.load(tmp_path / "new.safetensors")


def test_a_failed_save_leaves_nothing_behind(aligner, tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        aligner.save(tmp_path / "folder")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("method", ["hybrid", "parts", "hierarchy"])
def test_saved_models_give_the_results_of_the_release_that_trained_them(device, tmp_path, method, version):
    """Between them they have a second look, a boosted detector, the whole picture and no detector."""
    aligner, unseen = ftalign.load(SAVED / f"{method}.format-{version}.safetensors", device), polygons(4, seed=1)
    images = scattered_polygons(2, seed=1, roll=8).images[::2] if method == "hybrid" else unseen.images
    faces = aligner(images, unseen.start_boxes()[:, None] if method == "hierarchy" else None).numpy()
    for name, expected in json.loads((SAVED / "results.json").read_text())[method].items():
        np.testing.assert_allclose(getattr(faces, name), expected, atol=TOLERANCES[name], err_msg=name)
    assert (aligner.layout.parts, aligner.layout.normaliser) == ({"top": (0, 1, 2), "bottom": (3, 4, 5)}, (0, 3))
    aligner.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (SAVED / f"{method}.format-2.safetensors").read_bytes()
