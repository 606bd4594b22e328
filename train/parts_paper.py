"""Reproduce the part-based paper's table 1 and figures 3, 5 and 7."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import torch
from matplotlib.figure import Figure
from torch import Tensor

import ftalign
from ftalign.backend.devices import computing, pick_device
from ftalign.models.parts import place_points
from ftalign.shapes import similarity
from ftalign.solvers.ridge import NormalEquations
from ftalign.training.parts_config import PartsConfig
from train.data import CONFIGS, recipe_arguments
from train.imm import TUNING_SUBJECTS, Experiment, Fold, Study, read_imm

NOISE_LEVELS = (0.0, 0.02, 0.035, 0.06, 0.1)
COMPONENTS = (10, 20, 40, 80, 160, 320)
GLOBAL_PATCH = 1.0
# Least squares has no single solution, since a PHOG's halves are sums of its quarters; this picks the shortest.
VANISHING = 1e-5


def table_1(study: Study, configs: dict[str, PartsConfig]) -> None:
    print("| Settings | 40 folds | Subjects 1 to 30 | Median | True part positions | Seconds |\n" + "|---" * 6 + "|")
    untuned = study.subjects.sort().values < TUNING_SUBJECTS[0]
    for name, config in configs.items():
        start = time.perf_counter()
        total, regression = Experiment(study, config).errors()
        figures = total.mean(), total[untuned].mean(), total.median(), regression.mean()
        print(f"| {name} | {' | '.join(f'{figure:.2f}' for figure in figures)} | {time.perf_counter() - start:.0f} |")


def figure_3(study: Study, paper: PartsConfig, output: Path) -> None:
    whole = {"parts": {"face": list(range(len(study.mean)))}, "root": None, "patch_width": GLOBAL_PATCH}
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (title, changes) in zip(
        figure.subplots(1, 2, sharey=True), {"Parts": {}, "One patch": whole}.items(), strict=True
    ):
        means = []
        for noise in NOISE_LEVELS:
            passes = [paper.passes[0].model_copy(update={"shift": noise})]
            errors = Experiment(study, paper.model_copy(update={**changes, "passes": passes})).errors()
            means.append([float(error.mean()) for error in errors])
            print(f"figure 3, {title}, noise {noise:.1%}: total {means[-1][0]:.2f}, regression {means[-1][1]:.2f}")
        axes.plot([100 * noise for noise in NOISE_LEVELS], means, "o-", label=["Total error", "Regression error"])
        axes.set(title=title, xlabel="Position noise in training (% of the patch)", ylabel="Mean error (px)")
        axes.legend()
    figure.savefig(output / "parts-figure-3.png", dpi=90)


def _linear_maps(equations: NormalEquations, penalty: float) -> Iterator[tuple[tuple[str, int], Tensor]]:
    """Each method's name and number of components, and its (D, T) weights, from one eigendecomposition."""
    variances, components = (part.flip(-1) for part in torch.linalg.eigh(equations.covariance().double()))
    cross = components.T @ equations.cross_covariance().double()
    ridge, least = penalty / float(equations.count()), VANISHING * float(variances.mean())
    methods = [("Least squares", len(cross), least), ("Ridge", len(cross), ridge)]
    methods += [("Principal components", count, least) for count in COMPONENTS]
    methods += [("PCA with ridge", count, ridge) for count in COMPONENTS]
    for name, count, strength in methods:
        yield (name, count), (components[:, :count] @ (cross[:count] / (variances[:count, None] + strength))).float()


def _regression_methods(experiment: Experiment, fold: Fold) -> Iterator[tuple[tuple[str, int], Tensor]]:
    """Each method's (n,) errors on the patches that the fold's search finds."""
    model, transforms = experiment.model(fold), similarity.upright(fold.detected)
    centres = model.search.centres(model.search.maps(fold.pyramid, fold.images, transforms))
    regression = model.passes[0]
    features = regression.patch(fold.pyramid, fold.images, transforms, centres)

    def errors(offsets: Tensor) -> Tensor:
        return fold.errors(similarity.apply(transforms, place_points(offsets, centres, model.slots)))

    others = experiment.examples_of(experiment.study.subjects != fold.subject)
    nearest = torch.cdist(features.transpose(0, 1), others.features[0][..., :-1].transpose(0, 1)).argmin(2).T
    offsets = others.targets[0][nearest, torch.arange(nearest.shape[1], device=nearest.device)]
    yield ("Nearest neighbour", 0), errors(offsets.unflatten(2, (-1, 2)))
    parts = fold.sums.passes[0]
    for solutions in zip(*(_linear_maps(part, experiment.config.passes[0].penalty) for part in parts), strict=True):
        weights = torch.stack([solution for _, solution in solutions])
        bias = torch.stack(list(map(NormalEquations.bias_for, parts, weights, strict=True)))
        yield solutions[0][0], errors(replace(regression, weights=weights[:, :-1], bias=bias).regress(features))


def figure_5(study: Study, paper: PartsConfig, output: Path) -> None:
    experiment, found = Experiment(study, paper), defaultdict(list)
    for fold in experiment.folds():
        for method, errors in _regression_methods(experiment, fold):
            found[method].append(errors)
    curves = defaultdict(list)
    for (name, _), folds in found.items():
        curves[name].append(float(torch.cat(folds).mean()))
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        print(f"figure 5, {name}: {', '.join(f'{error:.2f}' for error in curve)}")
        axes.plot(COMPONENTS, *((curve, "o-") if len(curve) > 1 else (curve * len(COMPONENTS), "--")), label=name)
    axes.set(xscale="log", xlabel="Components kept", ylabel="Mean error (px)")
    axes.legend()
    figure.savefig(output / "parts-figure-5.png", dpi=90)


def figure_7(data: Path, config: PartsConfig, device: torch.device, output: Path) -> None:
    """Each frame is aligned by itself. The pictures show people from the clips: keep them out of the project."""
    aligner = ftalign.train(read_imm(data), "parts", config, device)
    for clip in sorted((data / "video").iterdir()):
        capture, frames = cv2.VideoCapture(str(clip)), []
        while (frame := capture.read()[1]) is not None:
            frames.append(frame)
        if not frames:
            continue
        found = aligner(frames, bgr=True).per_image()
        print(f"figure 7, {clip.name}: a face in {sum(map(bool, map(len, found)))} of {len(frames)} frames")
        figure = Figure(figsize=(16, 6), layout="constrained")
        for place, axes in enumerate(figure.subplots(2, 4).flat):
            number = place * (len(frames) - 1) // 7
            axes.imshow(ftalign.draw(frames[number], found[number], bgr=True))
            axes.set_axis_off()
        figure.savefig(output / f"parts-figure-7-{clip.stem}.jpg")


def main() -> None:
    parser = recipe_arguments(__doc__)
    experiments = ["table-1", "figure-3", "figure-5", "figure-7"]
    parser.add_argument("--only", nargs="+", choices=experiments, default=experiments)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    ours, paper = (
        PartsConfig.read(CONFIGS / name).model_copy(update={"seed": arguments.seed})
        for name in ("parts-imm.toml", "parts-imm-paper.toml")
    )
    device = pick_device(arguments.device)
    with computing(device):
        study = Study(read_imm(arguments.data).select_points(paper.points or []), device)
        if "table-1" in arguments.only:
            table_1(study, {"Ours": ours, "The paper's": paper})
        if "figure-3" in arguments.only:
            figure_3(study, paper, arguments.output)
        if "figure-5" in arguments.only:
            figure_5(study, paper, arguments.output)
        if "figure-7" in arguments.only:
            figure_7(arguments.data, ours, device, arguments.output)


if __name__ == "__main__":
    main()
