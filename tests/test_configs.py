"""The configs of the shipped recipes."""

import pytest
from helpers import heads, polygons

import ftalign
from ftalign.training.config import DetectorConfig
from ftalign.training.train import read_config
from train.data import CONFIGS


@pytest.mark.parametrize("path", sorted(CONFIGS.iterdir()), ids=lambda path: path.stem)
def test_every_config_parses(path):
    method = path.stem.split("-")[0].replace("quick", "hybrid")
    assert (DetectorConfig.read(path) if method == "detector" else read_config(method, path)).model_fields_set


def shrunk(settings):
    """The same options, with sizes that train in seconds."""
    if isinstance(settings, list):
        return list(map(shrunk, settings))
    if not isinstance(settings, dict):
        return settings
    most = {"samples": 160, "trials": 120, "anchors": 24, "anchor_rank": 8, "units": 4, "learners": 8, "features": 100}
    most["search_samples"] = 300
    if "outlines" in settings:
        return settings | {"outlines": [[3, 4, 5]]}
    small = {key: min(value, most[key]) if key in most else shrunk(value) for key, value in settings.items()}
    return small | ({"skip": [1]} if small.get("skip") else {})


@pytest.mark.parametrize("method", ["hybrid", "parts", "hierarchy"])
def test_a_tiny_model_trains_with_every_option_of_its_recipe(method, tmp_path):
    recipe = read_config(method, CONFIGS / f"{method}.toml")
    settings = shrunk(recipe.model_dump(exclude_unset=method == "hybrid"))
    if method == "parts":
        settings |= {"parts": {"top": [0, 1, 2], "bottom": [3, 4, 5]}, "root": settings["root"] and "top"}
    data, unseen = (heads(80), heads(10, seed=1)) if method == "hybrid" else (polygons(30), polygons(10, seed=1))
    background = [image[:30, :30] for image in unseen.images]
    mine = ftalign.train(data, method, type(recipe)(**settings), "cpu", background=background, detector="none")
    mine.save(tmp_path / "mine")
    again = ftalign.load(tmp_path / "mine")
    assert (again.model.detector, again.model.second_look is None) == (None, method != "hybrid")
    assert ftalign.evaluate(again, unseen).pixel_errors.mean() < 3
