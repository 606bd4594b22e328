import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from matplotlib.cbook import get_sample_data
from PIL import Image
from skimage import data

import ftalign

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

needs_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=[needs_card, pytest.mark.cuda])])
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
    return Path(os.environ["FTALIGN_DATA"])
