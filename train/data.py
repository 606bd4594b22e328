"""The folders of research data that the recipes and benchmarks read."""

import argparse
from pathlib import Path

import ftalign
from ftalign.io.folders import is_picture_name, visible_files

CONFIGS = Path(__file__).parents[1] / "configs"


def faces_300w(data: Path, part: str) -> ftalign.Dataset:
    """`part` is train, common, indoor or challenging. The faces come with the listed boxes."""
    return ftalign.read_dataset(data / "300w" / part, data / "300w" / f"{part}_boxes.csv")


def pictures_without_faces(data: Path, test: bool) -> list[Path]:
    """Every fifth file in sorted order is for testing alone."""
    files = sorted(filter(is_picture_name, visible_files(data / "no_faces")))
    return [file for number, file in enumerate(files, 1) if (number % 5 == 0) == test]


def recipe_arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the data folder; see docs/recipes.md")
    parser.add_argument("--output", "-o", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device")
    return parser
