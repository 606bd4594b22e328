"""Splitting a layout into parts, and joining them in a tree."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ftalign.data.dataset import Dataset
from ftalign.models.parts import part_centres
from ftalign.shapes.distribution import normalise
from ftalign.shapes.grouping import merge_points
from ftalign.training.parts_config import PartsConfig

# Automatic parts span at most this share of a patch, which leaves room for the noise in its position.
PART_SPAN = 0.8


class PartTree(NamedTuple):
    """P parts, parents first. `members` (P, L) lists each one's points, padded by repeating its first."""

    names: tuple[str, ...]
    members: Tensor
    parents: tuple[int, ...]

    def slots(self) -> Tensor:
        """(K,) the first place of each point among the P * L members."""
        flat = self.members.flatten().tolist()
        return torch.tensor([flat.index(point) for point in range(max(flat) + 1)], device=self.members.device)

    def place_of(self, point: int) -> tuple[int, int]:
        """A point's part, and its first place among that part's members."""
        return divmod(int(self.slots()[point]), self.members.shape[1])


def choose_parts(data: Dataset, mean: Tensor, config: PartsConfig) -> PartTree:
    """With `config.root` every part hangs from that one, as in the paper; else the tree has the stiffest springs."""
    groups = _groups(data, mean, config)
    if sorted(point for group in groups.values() for point in group) != list(range(len(mean))) or not all(
        groups.values()
    ):
        raise ValueError(f"parts must hold each of the {len(mean)} points exactly once, got {dict(groups)}")
    names, longest = list(groups), max(map(len, groups.values()))
    members = torch.tensor([[*group, *[group[0]] * (longest - len(group))] for group in groups.values()])
    if config.root is None:
        order, parents = _spanning_tree(part_centres(normalise(data.completed, mean.cpu())[1], members))
    elif config.root in names:
        order, parents = sorted(range(len(names)), key=lambda part: names[part] != config.root), [0] * len(names)
    else:
        raise ValueError(f"root must be one of the parts {names}, got {config.root!r}")
    return PartTree(tuple(names[part] for part in order), members[order].to(mean.device), tuple(parents))


def _groups(data: Dataset, mean: Tensor, config: PartsConfig) -> Mapping[str, Sequence[int]]:
    if config.parts == "layout":
        return data.layout.parts or {}
    if config.parts == "automatic":
        narrowest = min(step.width or config.patch_width for step in config.passes)
        groups = [row.nonzero()[:, 0].tolist() for row in merge_points(mean, PART_SPAN * narrowest)]
        return {data.layout.names[group[0]]: group for group in groups}
    return config.parts


def _spanning_tree(centres: Tensor) -> tuple[list[int], list[int]]:
    """Prim's algorithm on the variance of offsets among (N, P, 2) centres: the parts' order, and their parents."""
    looseness = (centres[:, :, None] - centres[:, None]).var(0).sum(2)
    order, parents = [int(looseness.sum(1).argmin())], [0]
    while len(order) < len(looseness):
        edges = looseness[order].index_fill(1, torch.tensor(order), torch.inf)
        parent, part = divmod(int(edges.argmin()), len(looseness))
        order.append(part)
        parents.append(parent)
    return order, parents
