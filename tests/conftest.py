import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import settings
from matplotlib.cbook import get_sample_data
from PIL import Image
from skimage import data

import ftalign
from ftalign import cli

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "research_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=[needs_gpu, pytest.mark.cuda])])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def aligner(device):
    return ftalign.load(device=device)


@pytest.fixture(scope="session")
def portrait():
    """A public-domain portrait, (600, 512, 3) RGB, read-only."""
    return np.asarray(Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)))


@pytest.fixture(scope="session")
def astronaut():
    return data.astronaut()


@pytest.fixture(scope="session")
def clean(aligner, portrait):
    """The result for the portrait, which its variants are compared with."""
    return aligner(portrait).numpy()


@pytest.fixture(scope="session")
def research_data():
    if not os.environ.get("FTALIGN_DATA"):
        pytest.skip("FTALIGN_DATA is not set")
    return Path(os.environ["FTALIGN_DATA"]).resolve()


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def run(tmp_path, portrait, monkeypatch, capsys):
    """Runs the command in a folder that holds photos/a.png, with a face, and photos/sub/B.JPG, without."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    Path("photos/sub").mkdir(parents=True)
    Image.fromarray(portrait).save("photos/a.png", compress_level=1)
    Image.new("L", (60, 40)).save("photos/sub/B.JPG")

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["ftalign", *arguments])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return Outcome(stop.value.code, *capsys.readouterr())

    return command
