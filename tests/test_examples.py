"""The examples in the public functions' docstrings."""

import doctest
from importlib import import_module

import pytest

import ftalign
from ftalign.practice import write_leaves

FUNCTIONS = [name for name in ftalign.__all__ if name.islower()]


@pytest.mark.parametrize("name", [*FUNCTIONS, "Aligner", "Tracker"])
def test_the_examples_run(name, portrait, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_leaves(tmp_path)
    public, runner = getattr(ftalign, name), doctest.DocTestRunner()
    names = {"ftalign": ftalign, "aligner": ftalign.load(), "portrait": portrait}
    for examples in doctest.DocTestFinder().find(public, module=import_module(public.__module__), globs=names):
        runner.run(examples)
    assert runner.failures == 0 < runner.tries
