"""Learning head poses from shapes."""

import torch
from torch import Tensor

from ftalign.backend import ranks
from ftalign.data.dataset import Dataset
from ftalign.models.model import Model
from ftalign.models.turned import HeadPoseModel
from ftalign.shapes import rotation, similarity
from ftalign.shapes.distribution import normalise
from ftalign.solvers.ridge import NormalEquations
from ftalign.training.hybrid.experts import fit_experts
from ftalign.training.hybrid.regression import robust_weights
from ftalign.training.quality import points_from_true_boxes
from ftalign.training.random import Random

FEWEST_POSES = 10
# In degrees of yaw.
FORWARD = 25
UNITS, PENALTY = 24, 0.005


def posed(data: Dataset) -> Dataset:
    """The objects that have a head pose."""
    return data[:0] if data.head_poses is None else data[~data.head_poses.isnan().any(1)]


def facing_forward(data: Dataset) -> Dataset:
    """Without the heads that are known to be turned, unless nearly all are."""
    if data.head_poses is None or (turned := data.head_poses[:, 1].abs() > FORWARD).float().mean() > 0.9:
        return data
    return data[~turned]


def fit_yaw_weights(data: Dataset, mean: Tensor) -> Tensor:
    """(2K, 1): from a normalised shape to degrees of yaw, which change sign in a mirror."""
    data = posed(data)
    if len(data) < FEWEST_POSES or data.head_poses is None or not data.layout.mirror_pairs:
        raise ValueError(f"a cascade for turned heads needs mirror pairs, and {FEWEST_POSES} or more head poses")
    shapes, yaws = normalise(data.completed, mean.cpu())[1], data.head_poses[:, 1:2]
    equations = NormalEquations.of(
        torch.cat([shapes, data.layout.mirrored(shapes)]).flatten(1), torch.cat([yaws, -yaws])
    )
    # Strong, since the first layer's shapes hold only the main modes.
    return equations.solve(equations.mean_variance())[0].to(mean.device)


def labelled_yaws(data: Dataset, mean: Tensor, weights: Tensor) -> Tensor:
    """(N,) degrees on the CPU, from the head poses or else from the shapes."""
    guessed = (normalise(data.completed, mean.cpu())[1].flatten(1) @ weights.cpu())[:, 0]
    return (
        guessed
        if data.head_poses is None
        else torch.where(data.head_poses[:, 1].isnan(), guessed, data.head_poses[:, 1])
    )


def fit_head_pose(model: Model, data: Dataset, random: Random) -> HeadPoseModel:
    """From the model's own fits of `posed` objects, whose errors it can then allow for."""
    assert data.head_poses is not None
    mean, layout = model.landmarks.mean, data.layout
    points = torch.cat([points_from_true_boxes(model, data), data.completed]).to(mean.device)
    poses = data.head_poses.repeat(2, 1).to(mean.device)
    # A set that renders each subject many times must not outweigh the others.
    _, groups, sizes = data.folds(len(data), 0).unique(return_inverse=True, return_counts=True)
    weights = sizes[groups].float().reciprocal().repeat(2).to(mean.device)
    if layout.mirror_pairs:
        points, poses = torch.cat([points, layout.mirrored(points)]), torch.cat([poses, rotation.mirrored(poses)])
        weights = weights.repeat(2)
    transforms, shapes = normalise(points, mean)
    unturn = transforms[..., :2].mT / similarity.scale_of(transforms)[:, None, None]
    rows, features = (unturn @ rotation.from_angles(poses)[:, :2]).flatten(1)[:, None], shapes.flatten(1)[:, None]
    mine, trust = features[ranks.share(len(features))], torch.ones_like(weights)
    for _ in range(3):
        expert, _ = fit_experts(
            mine, rows, (weights * trust)[None], min(UNITS, len(data) // 8), PENALTY, random.branch(0)
        )
        trust = robust_weights((expert(features) - rows[:, 0]).norm(dim=1), 1)
    return HeadPoseModel(expert)
