"""Training with the default config on X-rays, mice, dogs and very few or very large pictures."""

import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

import ftalign
from benchmarks.timing import print_row
from ftalign import Dataset

MILLIMETRES_A_PIXEL = 0.2
DRAWS, FEW = 10, 15


def _timed(data: Dataset, device: str) -> tuple[ftalign.Aligner, str]:
    start = time.perf_counter()
    return ftalign.train(data, device=device, quiet=True), f"{time.perf_counter() - start:.0f} s"


def _drawn(data: Dataset, count: int, seed: int) -> tuple[Dataset, Dataset]:
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(seed))
    return data[order[:count]], data[order[count:]]


def _rank_correlation(first: Tensor, second: Tensor) -> float:
    return float(torch.stack([values.argsort().argsort().float() for values in (first, second)]).corrcoef()[0, 1])


def skull_rows(data: Path, device: str) -> None:
    training, test = (ftalign.read_dataset(data / "skulls" / f"{part}.csv") for part in ("train", "test"))
    model, seconds = _timed(training, device)
    errors = ftalign.evaluate(model, test).pixel_errors * MILLIMETRES_A_PIXEL
    print_row("Skulls", "", f"{errors.mean():.2f} mm, {(errors <= 2).float().mean():.1%} within 2 mm; {seconds}")
    faces = ftalign.train(_drawn(training, 24, 0)[0], device=device, quiet=True)(test.images).to("cpu")
    correlation = _rank_correlation(faces.quality, test.errors(faces.points).mean(1))
    print_row("Rank correlation of `quality` and error, trained on 24", "", f"{correlation:.2f}")


def few_rows(data: Path, device: str) -> None:
    for name, path in (("wings", data / "fly_wings" / "wings.tps"), ("skulls", data / "skulls" / "train.csv")):
        every, figures = ftalign.read_dataset(path), []
        for few, rest in (_drawn(every, FEW, seed) for seed in range(DRAWS)):
            model = ftalign.train(few, device=device, quiet=True)
            assert model.report is not None
            stated, true = (float(r.pixel_errors.nanmean()) for r in (model.report, ftalign.evaluate(model, rest)))
            low, high = model.report.interval
            figures.append((true, abs(stated / true - 1), low <= true / stated <= high))
        truths, misses, held = zip(*figures, strict=True)
        stated_well = f"stated error off by {np.mean(misses):.0%}; interval holds it in {sum(held)} of {DRAWS}"
        print_row(f"{FEW} {name}, measured on the rest", "", f"{np.mean(truths):.2f} px; {stated_well}")


def mouse_rows(data: Path, device: str) -> None:
    for name in ("openfield", "reaching"):
        mice = ftalign.read_dataset(data / "mice" / name)
        fold_of, errors, seen, labelled, single = mice.folds(4, 0), [], [], [], 0
        for fold in range(4):
            model, unseen = ftalign.train(mice[fold_of != fold], device=device, quiet=True), mice[fold_of == fold]
            faces = model(unseen.images).to("cpu")
            assert faces.visibility is not None
            errors.append((faces.points - unseen.points[faces.image_index]).norm(dim=2))
            seen.append(faces.visibility)
            labelled.append(unseen.known[faces.image_index])
            single += int((faces.image_index.bincount() == 1).sum())
        tongue = torch.tensor([point.lower() == "tongue" for point in mice.layout.names])
        figures = f"{torch.cat(errors)[:, ~tongue].nanmean():.2f} px; one result in {single} of {len(mice)} pictures"
        print_row(f"Mice, `{name}`, 4 folds", "", figures)
        if tongue.any():
            area = roc_auc_score(*(torch.cat(column)[:, tongue] for column in (labelled, seen)))
            print_row("`visibility` of the tongue, area under the ROC curve", "", f"{area:.2f}")


def dog_rows(data: Path, device: str) -> None:
    training, test = (ftalign.read_dataset(data / "dogs", split=split) for split in ("train", "val"))
    boxes, model = test.start_boxes(), ftalign.train(training, device=device, quiet=True)
    errors = ftalign.evaluate(model, test).pixel_errors.nanmean(1) / (boxes[:, 2:] - boxes[:, :2]).prod(1).sqrt()
    print_row("Dogs fitted from their boxes", "", f"{(errors <= 0.1).float().mean():.0%}")


def dot_rows(data: Path, device: str) -> None:
    random, turns = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 10, endpoint=False)
    outline = np.stack([2100 * np.cos(turns), 1300 * np.sin(turns) + 300 * np.cos(2 * turns)], 1)
    outline += (2736, 1824)
    shapes, pictures = outline + random.normal(0, 40, (40, 10, 2)), []
    for exact in shapes:
        shape: Any = np.rint(exact * 16).astype(np.int32)
        pictures.append(cv2.polylines(np.full((3648, 5472), 200, np.uint8), [shape], True, (110,), 5, cv2.LINE_AA, 4))
        for point in shape.tolist():
            cv2.circle(pictures[-1], point, 12 * 16, (30,), -1, cv2.LINE_AA, 4)
    dots = Dataset(pictures, shapes)
    model, seconds = _timed(dots[:30], device)
    print_row(
        "Dots in 20 megapixels", "", f"{ftalign.evaluate(model, dots[30:]).pixel_errors.mean():.2f} px; {seconds}"
    )
