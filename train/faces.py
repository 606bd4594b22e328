"""The labelled faces that the default model learns from, and the sets that measure it."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import ftalign
from ftalign import Dataset
from ftalign.shapes import similarity
from ftalign.shapes.distribution import normalise
from ftalign.shapes.layout import Layout
from train.data import faces_300w
from train.expressions import with_shut_eyes, with_wider_mouths

INNER, CHIN = slice(17, None), 8
NEIGHBOURS = 20
# In degrees of yaw: from here on a face's inner points are the 3D model's, which also places the hidden ones.
TURNED = 40
# Less turned renderings cost the frontal cascade accuracy, and there are photos enough.
RENDERED = 42


class Aflw(NamedTuple):
    """`labelled` has MERL-RAV's points, flags and the poses. `projected` (N, 68, 2) are a 3D model's points."""

    labelled: Dataset
    projected: Tensor


def _table(path: Path, names: list[str] | None = None) -> tuple[list[str], Tensor]:
    """The pictures' names, by default the file's own, and their numbers, with NaN for none."""
    with path.open(encoding="utf-8") as file:
        header, *lines = csv.reader(file)
    rows = {name: [float(cell or "nan") for cell in cells] for name, *cells in lines}
    names = names or list(rows)
    return names, torch.tensor([rows.get(name, [np.nan] * (len(header) - 1)) for name in names])


def aflw(data: Path, part: str, layout: Layout) -> Aflw:
    folder = data / "aflw"
    names, boxes = _table(folder / f"{part}_boxes.csv")
    points, projected, flags, poses = (
        _table(folder / f"{part}_{kind}.csv", names)[1] for kind in ("points", "projected", "visibility", "poses")
    )
    images = [folder / part / name for name in names]
    labelled = Dataset(images, points.view(-1, 68, 2), boxes, layout, names, visibility=flags, head_poses=poses)
    return Aflw(labelled, projected.view(-1, 68, 2))


def rendered_heads(data: Path, layout: Layout) -> Dataset:
    """300W-LP's, each in the group of the photo that it was rendered from."""
    names, points = _table(data / "300w_lp" / "train_points.csv")
    poses, images = _table(data / "300w_lp" / "train_poses.csv", names)[1], [data / "300w_lp/train" / n for n in names]
    return Dataset(images, points.view(-1, 68, 2), None, layout, [subject(path) for path in images], head_poses=poses)


def subject(picture: Path) -> str:
    """Alike for all faces of one photo, and for the heads rendered from them."""
    if picture.name.startswith("AFW_") or picture.parent.name in ("afw", "helen"):
        return picture.stem.removeprefix("AFW_").split("_")[0]
    return picture.stem


def training_faces(data: Path, seed: int) -> Dataset:
    photos = faces_300w(data, "train").without_boxes()
    photos.groups = [subject(Path(photos.name(row))) for row in range(len(photos))]
    real, projected = aflw(data, "train", photos.layout)
    points = real.points.clone()
    from_model = points[:, INNER].isnan() | (_yaws(real)[:, None, None] > TURNED)
    points[:, INNER] = torch.where(from_model, projected[:, INNER], points[:, INNER])
    rendered, random = rendered_heads(data, photos.layout), np.random.default_rng(seed)
    points = _with_jaws(points, projected, torch.cat([photos.points, rendered.points]), photos.layout)
    points = _in_300w_style(real.with_points(points, real.layout))
    rendered.visibility = _out_of_sight(real, rendered)
    heads = Dataset.cat([real.with_points(points, real.layout).without_boxes(), rendered[_yaws(rendered) > RENDERED]])
    half_turned = heads[(_yaws(heads) > TURNED / 2) & (_yaws(heads) < 1.5 * TURNED)]
    shut = with_shut_eyes(photos, 200, random), with_shut_eyes(half_turned, 120, random)
    return Dataset.cat([photos, shut[0], with_wider_mouths(photos, 120, random), heads, shut[1]])


def _yaws(faces: Dataset) -> Tensor:
    assert faces.head_poses is not None
    return faces.head_poses[:, 1].abs()


def _with_jaws(points: Tensor, projected: Tensor, examples: Tensor, layout: Layout) -> Tensor:
    """(N, 68, 2) with model-labelled jaw points where they are missing: those of the most alike (M, 68, 2) examples."""
    examples = torch.cat([examples, layout.mirrored(examples)])
    points = points.clone()
    # The chin is on the outline at any turn.
    points[:, CHIN] = torch.where(points[:, CHIN].isnan(), projected[:, CHIN], points[:, CHIN])
    for shape in points:
        if not (known := ~shape[:, 0].isnan()).all():
            placed = similarity.apply(similarity.fit(examples[:, known], shape[known]), examples)
            nearest = (placed - shape)[:, known].norm(dim=(1, 2)).topk(NEIGHBOURS, largest=False).indices
            shape[~known] = placed[nearest].mean(0)[~known]
    return points


def _in_300w_style(faces: Dataset) -> Tensor:
    """(N, 68, 2). MERL-RAV's points lie some 4% of the eye distance from where 300-W's labels would put them.

    The offset is measured against the `hierarchy` model, which has seen 300-W alone, and fades as a head turns.
    """
    assert faces.boxes is not None
    aligner, yaws = ftalign.load("hierarchy", "cpu"), _yaws(faces)
    fits, (transforms, _) = (
        aligner(faces.images, faces.boxes[:, None]),
        normalise(faces.points, aligner.model.landmarks.mean),
    )
    ours, theirs = (similarity.apply(similarity.invert(transforms), points) for points in (fits.points, faces.points))
    offset = (ours - theirs)[(yaws < TURNED / 2) & (fits.quality > 0.8)].median(0).values
    return similarity.apply(transforms, theirs + offset * (3 - 2 * yaws / TURNED).clamp(0, 1)[:, None, None])


def _out_of_sight(real: Dataset, rendered: Dataset) -> Tensor:
    """(N, 68) model-labelled flags: 0 for the points that are behind most real heads of like pose, and else NaN."""
    assert real.visibility is not None and real.head_poses is not None and rendered.head_poses is not None
    flagged = ~real.visibility.isnan().any(1)
    alike = (
        (rendered.head_poses[:, 1, None] - real.head_poses[flagged, 1]).abs().topk(NEIGHBOURS, largest=False).indices
    )
    return torch.where((real.visibility[flagged][alike] == 0).float().mean(1) > 0.5, 0, torch.nan)
