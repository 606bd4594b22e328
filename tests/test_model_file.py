import pytest
import safetensors.torch
import torch
from helpers import assert_same

import ftalign
from ftalign.aligner import WEIGHTS
from ftalign.io import model_file

SHIPPED = WEIGHTS / "hybrid.safetensors"


def test_a_saved_model_is_whole(aligner, portrait, clean, tmp_path):
    aligner.save(tmp_path / "new" / "copy.safetensors")
    assert (tmp_path / "new" / "copy.safetensors").read_bytes() == SHIPPED.read_bytes()
    assert_same(ftalign.load(tmp_path / "new" / "copy.safetensors", aligner.device)(portrait), clean)


def test_the_default_model_is_small():
    assert SHIPPED.stat().st_size < 10_000_000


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
