"""Zhang, Ai and Lao's hierarchical classifier network. docs/hierarchy.md maps its equations to these functions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.kernels.pyramid import Pyramid
from ftalign.models.fit import Fit, ShapeModel
from ftalign.models.hierarchy.confidence_maps import PointClassifiers
from ftalign.models.hierarchy.inference import Evidence, infer_parameters, local_search, map_spread
from ftalign.models.module import BufferModule
from ftalign.shapes import similarity
from ftalign.shapes.distribution import shape_instance


class LayerDetails(NamedTuple):
    """One layer's work. Row n belongs to face n of the call with the same arguments.

    `points` (N, P, 2) are its merged points after inference. `maps` (N, P, h, w) are the classifiers' confidences,
    higher being better, and `map_to_image` (N, P, 2, 3) takes a map's x and y to the picture.
    """

    points: Tensor
    maps: Tensor
    map_to_image: Tensor


@dataclass(eq=False, repr=False)
class Centring(BufferModule):
    """Layer 0: one classifier of the whole face, searched around a box at each of `rolls` (R,) degrees."""

    classifiers: PointClassifiers
    rolls: Tensor
    temperature: float

    def forward(self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor) -> tuple[Tensor, Tensor]:
        """Equation 3: the (N, 2, 3) transforms q that the classifier's (N, R, h, w) maps speak for, and those maps.

        A centre, roll and size say nothing of p, so it stays at its prior's mode, which is the mean shape.
        """
        count, turns = len(transforms), self.turns()
        rolled = similarity.compose(transforms[:, None], turns).flatten(0, 1)
        index = image_index[:, None].expand(-1, len(turns)).flatten()
        maps = self.classifiers(pyramid, index, rolled, rolled.new_zeros(len(rolled), 1, 2))[0]
        maps = maps.reshape(count, len(turns), *maps.shape[2:])
        belief = (maps.flatten(1) / self.temperature).softmax(1).view(count, len(turns), -1)
        places = similarity.apply(turns, self.classifiers.places())
        centre = (belief[..., None] * places).sum((1, 2))
        roll = (belief.sum(2) * self.rolls).sum(1)
        return similarity.compose(transforms, similarity.from_pose(centre, torch.ones_like(roll), roll)), maps

    def turns(self) -> Tensor:
        return similarity.from_pose(self.rolls.new_zeros(len(self.rolls), 2), torch.ones_like(self.rolls), self.rolls)


@dataclass(eq=False, repr=False)
class NetworkLayer(BufferModule):
    """`merge` (P, K) is A(k), and `inherit` (P, P') gives each point the one that it is part of in the layer before.

    Each of `radii`, in cells, is one round of local search and inference. `temperature` flattens the maps;
    0 is the paper's rule, which takes only each map's peak. `prior` and `alpha` weigh equation 8's other terms.
    """

    merge: Tensor
    inherit: Tensor
    classifiers: PointClassifiers
    radii: tuple[float, ...]
    temperature: float
    prior: float
    alpha: float


def merged_points(merge: Tensor, shapes: Tensor) -> Tensor:
    """Equation 4: (P, K) merging weights and (..., K, 2) shapes to (..., P, 2) points."""
    return (shapes.mT @ merge.T).mT


@dataclass(eq=False, repr=False)
class Hierarchy(ShapeModel):
    """The layers' network.

    `basis` (4 + R, K, 2) holds the four directions of a similarity, then U with each mode scaled by its
    standard deviation. `label_bias` (K, 2) is added last: it is the labellers' habit, which mirrored copies cancel.
    """

    basis: Tensor
    label_bias: Tensor
    centring: Centring | None
    layers: list[NetworkLayer]

    def forward(self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor) -> Fit:
        """Fit a shape in each of the (N,) pictures, starting from (N, 2, 3) box transforms."""
        if self.centring is not None:
            transforms, _ = self.centring(pyramid, image_index, transforms)
        *_, (fit, _) = self.descend(pyramid, image_index, transforms)
        return fit

    def descend(self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor) -> Iterator[tuple[Fit, Tensor]]:
        """Equation 5, layer by layer: each one's fit, and the (N, P, 2) centres of its maps."""
        shapes, certainty = self.mean.expand(len(transforms), -1, -1), None
        for number, layer in enumerate(self.layers, 1):
            transforms, shapes = self.recentre(transforms, shapes)
            before, classifiers = shapes, layer.classifiers
            mean, basis = merged_points(layer.merge, self.mean), merged_points(layer.merge, self.basis)
            points = merged_points(layer.merge, shapes)
            maps, centres = classifiers(pyramid, image_index, transforms, points)
            places = classifiers.places()
            # Layer 0 leaves no map for each point, so the first layer trusts it as much as a flat one.
            spread = map_spread(places).expand(*points.shape[:2], 3) if certainty is None else layer.inherit @ certainty
            prior = Evidence(points, spread * layer.prior)
            for radius in layer.radii:
                seen = local_search(maps, centres, places, points, radius, classifiers.view.stride, layer.temperature)
                parameters = infer_parameters(mean, basis, [seen, prior], layer.alpha)
                points = shape_instance(mean, basis, parameters)
            shapes, certainty = shape_instance(self.mean, self.basis, parameters), seen.precision
            if number == len(self.layers):
                shapes = shapes + self.label_bias
            yield (
                Fit(
                    transforms,
                    shapes,
                    maps,
                    (_error_features(maps, seen, points, classifiers.view.stride),),
                    shapes - before,
                ),
                centres,
            )

    def resolutions(self) -> list[float]:
        views = [step.classifiers.view for step in (self.centring, *self.layers) if step is not None]
        return [view.orientations.cell / view.stride for view in views]

    def described_points(self) -> list[Tensor]:
        """As `Hybrid.described_points`."""
        return [self.layers[-1].merge]

    def explain(self, pyramid: Pyramid, image_index: Tensor, transforms: Tensor) -> list[LayerDetails]:
        """Layer 0 first, if there is one: it has a single point, and a map for each roll."""
        details = []
        if self.centring is not None:
            on_maps, classifiers = (
                similarity.compose(transforms[:, None], self.centring.turns()),
                self.centring.classifiers,
            )
            transforms, maps = self.centring(pyramid, image_index, transforms)
            to_image = similarity.from_grid(on_maps, classifiers.search, classifiers.view.stride)
            details.append(LayerDetails(transforms[:, None, :, 2], maps, to_image))
        for layer, (fit, centres) in zip(self.layers, self.descend(pyramid, image_index, transforms), strict=True):
            on_maps = similarity.moved_to(fit.transforms, centres)
            to_image = similarity.from_grid(on_maps, layer.classifiers.search, layer.classifiers.view.stride)
            points = similarity.apply(fit.transforms, merged_points(layer.merge, fit.shapes))
            details.append(LayerDetails(points, fit.maps, to_image))
        return details


def _error_features(maps: Tensor, seen: Evidence, points: Tensor, stride: float) -> Tensor:
    """(N, P, 4) for judging a fit: each map's peak, mean and sharpness, and how far its point was pulled away."""
    sharpness = ((seen.precision[..., 0] + seen.precision[..., 2]) * stride**2).log()
    pulled = torch.hypot(*(seen.points - points).unbind(2)) / stride
    return torch.stack([maps.amax((2, 3)) / 2, maps.mean((2, 3)) / 2, sharpness, pulled], 2)
