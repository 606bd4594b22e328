"""The point distribution model: a mean shape and its modes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.shapes import similarity
from ftalign.solvers.pca import PCA, fit_pca


def mean_shape(shapes: Tensor, iterations: int = 5) -> Tensor:
    """The (K, 2) Procrustes mean of (N, K, 2) shapes, at their average position, size and roll."""
    mean = shapes[0]
    for _ in range(iterations):
        mean = normalise(shapes, mean)[1].mean(0)
    transforms = similarity.fit(mean, shapes)
    average = transforms.mean(0)
    # Averaging matrices of different rolls shrinks them.
    average[:, :2] *= similarity.scale_of(transforms).mean() / similarity.scale_of(average)
    placed = similarity.apply(average, mean)
    return placed + (shapes.mean((0, 1)) - placed.mean(0))


def normalise(shapes: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    """Split (N, K, 2) shapes into (N, 2, 3) transforms of the mean shape, and the shapes without those."""
    transforms = similarity.fit(mean, shapes)
    return transforms, similarity.apply(similarity.invert(transforms), shapes)


def shape_instance(mean: Tensor, basis: Tensor, parameters: Tensor) -> Tensor:
    """S + U p of the hierarchy paper's equation 2, for a (K, 2) mean, (B, K, 2) basis and (N, B) parameters: (N, K, 2).

    T_q is the transform of the frame that it lies in. Near that frame, four directions of the basis can stand for q.
    """
    return torch.addmm(mean.flatten(), parameters, basis.flatten(1)).unflatten(1, (-1, 2))


class PointDistribution(NamedTuple):
    """`mean` (K, 2), and the principal modes of the normalised shapes about it."""

    mean: Tensor
    modes: PCA

    @property
    def deviations(self) -> Tensor:
        """(R,) standard deviation of each mode."""
        return self.modes.variances.sqrt()

    def project(self, shapes: Tensor) -> tuple[Tensor, Tensor]:
        """(N, K, 2) shapes to (N, 2, 3) transforms and (N, R) mode weights."""
        transforms, normalised = normalise(shapes, self.mean)
        return transforms, self.modes.project(normalised.flatten(1))

    def instance(self, transforms: Tensor, weights: Tensor) -> Tensor:
        """(N, 2, 3) transforms and (N, R) mode weights to (N, K, 2) shapes."""
        return similarity.apply(transforms, shape_instance(self.modes.mean, self.modes.components.T, weights))


def fit_point_distribution(shapes: Tensor, mean: Tensor, rank: int) -> PointDistribution:
    """The first `rank` modes of (N, K, 2) shapes, in the frame of their (K, 2) `mean`."""
    return PointDistribution(mean, fit_pca(normalise(shapes, mean)[1].flatten(1), rank))


def complete_shapes(shapes: Tensor, rank: int = 8, rounds: int = 25) -> Tensor:
    """(N, K, 2) shapes in which each NaN is estimated from the shape's other points and from the other shapes."""
    missing = shapes.isnan()
    if not missing.any():
        return shapes
    filled = torch.where(missing, shapes.nanmean(1, keepdim=True), shapes)
    mean = filled[missing.sum((1, 2)).argmin()]
    mean = mean - mean.mean(0)
    # The mean shape is settled first, or the modes would describe the poor first guesses.
    for modes in [0] * rounds + [min(rank, shapes.shape[1] // 3, len(shapes) // 4)] * rounds:
        model = fit_point_distribution(filled, mean := normalise(filled, mean)[1].mean(0), modes)
        filled = torch.where(missing, model.instance(*model.project(filled)), shapes)
    return filled


def in_usual_places(shapes: Tensor, known: Tensor, points: Sequence[int], cameras: Tensor) -> Tensor:
    """(N, K, 2) completed shapes, in which those of these `points` that keep still before their (N,) `cameras` do so.

    A tongue is where the mouth is, wherever the paws are. `known` is (N, K).
    """
    shapes, others = shapes.clone(), [point for point in range(shapes.shape[1]) if point not in points]
    if len(others) < 2:
        return shapes
    for point in points:
        for camera in cameras[known[:, point]].unique():
            seen, unseen = (cameras == camera) & known[:, point], (cameras == camera) & ~known[:, point]
            labels, mean = shapes[seen, point], mean_shape(shapes[seen])
            by_shape = similarity.apply(similarity.fit(mean[others], shapes[seen][:, others]), mean)[:, point]
            place = labels.median(0).values
            if len(labels) > 2 and (labels - place).norm(dim=1).mean() < (labels - by_shape).norm(dim=1).mean():
                shapes[unseen, point] = place
    return shapes
