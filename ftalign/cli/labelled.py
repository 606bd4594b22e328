"""Reading the data and the settings that `train` and `eval` share."""

from pathlib import Path
from typing import TYPE_CHECKING

import ftalign
from ftalign.cli.options import point_list

if TYPE_CHECKING:
    from ftalign.training.config import TrainingConfig


def read_data(
    data: list[Path],
    boxes: Path | None,
    layout: Path | None,
    group: str | None,
    points: str | None,
    y_up: bool | None,
    pictures: Path | None,
    curves: bool,
    split: str | None,
) -> tuple[ftalign.Dataset, list[str | Path]]:
    """The data set, and every file that it is made of."""
    from ftalign.data.labels.finding import label_files

    labelled = ftalign.read_dataset(
        data, boxes, layout, group=group, y_up=y_up, pictures=pictures, curves=curves, split=split
    )
    files: list[str | Path] = [
        *(file for path in data for file in label_files(path)),
        *filter(None, (boxes, layout)),
        *map(labelled.name, range(len(labelled))),
    ]
    return labelled if points is None else labelled.select_points(point_list(points, len(labelled.layout))), files


def training_config(method: str, config: Path | None, detector: str | None, seed: int | None) -> TrainingConfig:
    from ftalign.training.train import read_config

    settings = read_config(method, config).model_copy(update={} if seed is None else {"seed": seed})
    return settings if detector is None else settings.with_detector(detector)
