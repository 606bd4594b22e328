"""Merging points into coarser layers (section 3.2 of the hierarchy paper)."""

from collections.abc import Sequence

import torch
from torch import Tensor


def merge_points(points: Tensor, distance: float) -> Tensor:
    """The (P, K) matrix that averages (K, 2) points in groups, ordered by their first point.

    The two closest groups merge for as long as their farthest points are closer than `distance`.
    """
    host = points.cpu().double()
    farthest = (host[:, None] - host).norm(dim=-1).fill_diagonal_(torch.inf)
    members = torch.eye(len(points))
    while farthest.min() < distance:
        kept, merged = sorted(divmod(int(farthest.argmin()), len(points)))
        members[kept] += members[merged]
        members[merged] = 0
        farthest[kept] = farthest[:, kept] = torch.maximum(farthest[kept], farthest[merged])
        farthest[merged] = farthest[:, merged] = torch.inf
    members = members[members.any(1)]
    return (members / members.sum(1, keepdim=True)).to(points)


def merge_layers(points: Tensor, distances: Sequence[float]) -> list[Tensor]:
    """The matrices A(k) of equation 4, (P_k, K), for `distances` from coarse to fine.

    Each layer merges the points of the next finer one.
    """
    layers = [torch.eye(len(points)).to(points)]
    for distance in reversed(distances):
        layers.insert(0, merge_points(layers[0] @ points, distance) @ layers[0])
    return layers[:-1]
