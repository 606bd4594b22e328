"""Reproduce the hierarchy paper's figures 1 and 5 on 300-W, and compare its methods on IMM's poses."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.cbook import get_sample_data
from matplotlib.figure import Figure
from torch import Tensor

import ftalign
from ftalign.backend.devices import computing, pick_device
from ftalign.io.images import read_grey
from ftalign.kernels.pyramid import Pyramid, build_pyramid
from ftalign.models.hierarchy.network import Hierarchy
from ftalign.shapes import similarity
from ftalign.training.hierarchy_config import HierarchyConfig
from ftalign.training.train import kept_back
from train import accuracy
from train.asm import LEVELS, ActiveShapeModel, GaborJets, Profiles, Texture, fit_asm
from train.data import CONFIGS, faces_300w, recipe_arguments
from train.imm import read_imm

# From (N,) pictures and (N, 2, 3) transforms to (N, K, 2) points.
Method = Callable[[Pyramid, Tensor, Tensor], Tensor]

TEXTURES: dict[str, list[Texture]] = {
    "Classical ASM": [Profiles(5), Profiles(8), Profiles(12), Profiles(16)],
    "Gabor ASM": [GaborJets((5.0, 10.0)), GaborJets((8.0, 16.0))],
}
ASM_CHOICES: dict[str, tuple[Any, ...]] = {
    "inertia": (0.1, 0.4, 1.5),
    "reach": (1, 2, 4, 6),
    "modes": (8, 12, 20, 50),
    "limit": (1.5, 2.0),
    "iterations": (2, 10),
}
DISPLACEMENTS, PAPER_FACE = (-40, -20, -10, 0, 10, 20, 40), 180
# The middle of the lower lip's edge in the portrait. It is model-labelled, read off the picture and not from any fit.
LOWER_LIP, LABELLED = 57, (267.0, 290.0)
IMM_POSES = ("Neutral", "Smiling", "Turned right", "Turned left", "Side light", "Free")
# The points that both layouts have: chin, eye corners, mouth corners, and the middles of the lips.
SHARED_68, SHARED_IMM = [8, 36, 39, 42, 45, 48, 54, 51, 57], [6, 21, 25, 17, 13, 39, 43, 41, 45]


def placer(method: Method, device: torch.device, centre_with: Hierarchy | None = None) -> accuracy.Place:
    def place(pictures: list[np.ndarray], boxes: Tensor) -> Tensor:
        pyramid = build_pyramid(list(map(read_grey, pictures)), device)
        index, transforms = (
            torch.arange(len(boxes), device=device),
            similarity.from_boxes(boxes, 0 * boxes[:, 0]).to(device),
        )
        if centre_with is not None and centre_with.centring is not None:
            transforms, _ = centre_with.centring(pyramid, index, transforms)
        return method(pyramid, index, transforms).cpu()

    return place


def without_centring(network: Hierarchy) -> Method:
    return lambda *inputs: replace(network, centring=None)(*inputs).points()


def tuned_baseline(
    name: str, training: ftalign.Dataset, validation: ftalign.Dataset, device: torch.device
) -> ActiveShapeModel:
    """The best texture, then the best value of each setting in turn, by the error on validation faces."""

    def scored(model: ActiveShapeModel) -> tuple[float, ActiveShapeModel]:
        return accuracy.nme(placer(model, device), validation), model

    error, best = min((scored(fit_asm(training, texture, device)) for texture in TEXTURES[name]), key=lambda s: s[0])
    for setting, values in ASM_CHOICES.items():
        trials = [scored(replace(best, **{setting: value})) for value in values]
        error, best = min([(error, best), *trials], key=lambda trial: trial[0])
    settings = {setting: getattr(best, setting) for setting in ASM_CHOICES}
    print(f"{name}: {best.texture}, {settings}, validation {error:.2f}")
    return best


def figure_1(
    aligner: ftalign.Aligner, network: Hierarchy, baselines: dict[str, ActiveShapeModel], output: Path
) -> None:
    """Each method's confidence round the lower lip of a public-domain portrait."""
    device, picture = aligner.device, read_grey(get_sample_data("grace_hopper.jpg", asfileobj=False))
    pyramid, index = build_pyramid([picture], device), torch.zeros(1, dtype=torch.long, device=device)
    points = aligner(picture).points
    points[0, LOWER_LIP] = points.new_tensor(LABELLED)
    transforms = similarity.fit(network.mean, points)
    shapes = similarity.apply(similarity.invert(transforms), points)
    classifiers = replace(network.layers[-1].classifiers, search=11)
    classifiers = replace(classifiers, view=replace(classifiers.view, cells=classifiers.view.cells + 12))
    reach = 5.5 * classifiers.view.stride
    maps = {
        name: -model.costs(pyramid, index, transforms, shapes, round(reach * LEVELS[-1]))
        for name, model in baselines.items()
    }
    maps["Boosted classifier"], centres = classifiers(pyramid, index, transforms, shapes)
    # Its map is centred on the nearest cell.
    marks = {"Boosted classifier": ((shapes - centres)[0, LOWER_LIP] / reach).tolist()}

    figure = Figure(figsize=(11, 3), layout="constrained")
    *panels, last = figure.subplots(1, 4)
    for axes, (name, confidence) in zip(panels, maps.items(), strict=True):
        axes.imshow(confidence[0, LOWER_LIP].cpu(), extent=(-1, 1, 1, -1))
        axes.plot(*marks.get(name, (0, 0)), "r+")
        axes.set(title=name, xticks=[], yticks=[])
    (x, y), half = points[0, LOWER_LIP].tolist(), reach * float(similarity.scale_of(transforms))
    last.imshow(picture, cmap="gray")
    last.plot(x + half * np.array([-1, 1, 1, -1, -1]), y + half * np.array([-1, -1, 1, 1, -1]), "y", x, y, "r+")
    last.set(
        title="The region", xlim=(x - 3 * half, x + 3 * half), ylim=(y + 3 * half, y - 3 * half), xticks=[], yticks=[]
    )
    figure.savefig(output / "hierarchy-figure-1.png", dpi=80)


def figure_5(methods: dict[str, Method], network: Hierarchy, data: Path, output: Path) -> None:
    device, common, indoor = network.mean.device, faces_300w(data, "common"), faces_300w(data, "indoor")
    figure = Figure(figsize=(10, 7), layout="constrained")
    distribution, per_point, plain, centred = figure.subplots(2, 2).flat
    for name, method in methods.items():
        for axes, centring in ((plain, None), (centred, network)):
            place = placer(method, device, centring)
            curve = [accuracy.nme(place, common, accuracy.moved_in_x(shift / PAPER_FACE)) for shift in DISPLACEMENTS]
            axes.plot(DISPLACEMENTS, curve, "o-")
            figures = ", ".join(f"{error:.2f}" for error in curve)
            print(
                f"{name}, centring {'on' if centring else 'off'}: {figures}; indoor {accuracy.nme(place, indoor):.2f}"
            )
        errors = accuracy.errors(place, common)
        distribution.plot(errors.mean(1).sort().values, np.linspace(0, 100, len(errors)), label=name)
        per_point.plot(errors.mean(0))
    distribution.set(title="(a) Distribution", xlabel="NME", ylabel="Faces (%)", xlim=(0, 15))
    distribution.legend()
    per_point.set(title="(b) Error of each point", xlabel="Point", ylabel="NME")
    for axes, state in ((plain, "off"), (centred, "on")):
        axes.set(title=f"(c) Moved box, centring {state}", xlabel="Pixels, on a 180 px face", ylabel="NME")
        axes.set_ylim(0, plain.get_ylim()[1])
    figure.savefig(output / "hierarchy-figure-5.png", dpi=80)


def imm_poses(methods: dict[str, Method], aligner: ftalign.Aligner, network: Hierarchy, data: Path) -> None:
    """Mean error in pixels on the shared points, from the detector's best box."""
    imm = read_imm(data)
    boxes = torch.cat([found[0].boxes for found in aligner.detect(imm.images, min_score=0).per_image()]).cpu()
    pose = torch.tensor([int(Path(imm.name(row)).name[3]) - 1 for row in range(len(imm))])
    print(f"| | {' | '.join(IMM_POSES)} |\n" + "|---" * 7 + "|")
    for name, method in methods.items():
        place, means = placer(method, aligner.device, network), []
        for number in range(len(IMM_POSES)):
            part = imm[pose == number]
            points = place([part.read_picture(row).numpy() for row in range(len(part))], boxes[pose == number])
            means.append((points[:, SHARED_68] - part.points[:, SHARED_IMM]).norm(dim=2).mean())
        print(f"| {name} | {' | '.join(f'{mean:.1f}' for mean in means)} |")


def main() -> None:
    parser = recipe_arguments(__doc__)
    parser.add_argument("--only-figure-1", action="store_true")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    device = pick_device(arguments.device)
    aligner = ftalign.load("hierarchy", device)
    network = aligner.model.landmarks
    assert isinstance(network, Hierarchy)
    config = HierarchyConfig.read(CONFIGS / "hierarchy.toml").model_copy(update={"seed": arguments.seed})
    held_out = kept_back(faces := faces_300w(arguments.data, "train"), config)
    training, validation = faces[~held_out], faces[held_out]
    with computing(device):
        baselines = {name: tuned_baseline(name, training, validation, device) for name in TEXTURES}
        figure_1(aligner, network, baselines, arguments.output)
        if arguments.only_figure_1:
            return
        methods: dict[str, Method] = {**baselines, "Hierarchy": without_centring(network)}
        figure_5(methods, network, arguments.data, arguments.output)
        imm_poses(methods, aligner, network, arguments.data)
        peaks = replace(network, layers=[replace(layer, temperature=0.0) for layer in network.layers])
        error = accuracy.nme(placer(without_centring(peaks), device, network), faces_300w(arguments.data, "common"))
        print(f"Hierarchy with the paper's peak-only rule, common: {error:.2f}")


if __name__ == "__main__":
    main()
