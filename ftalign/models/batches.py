"""Running a model over any number of faces, a chunk at a time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ftalign.kernels.fusion import any_size, is_fusing, run_graph
from ftalign.kernels.pyramid import Pyramid

# Faces that go through a whole model together.
CHUNK = {"cpu": 256, "cuda": 4096}
# The two numbers of faces for which a model is compiled. A chunk is padded to one of them.
SHAPES = {"cpu": (1, 16), "cuda": (256, 4096)}


def map_faces(
    method: Any, pyramid: Pyramid, columns: Sequence[Tensor], *options: object, padded: bool = False
) -> Sequence[Tensor]:
    """The (N, ...) results of a module's `method(pyramid, *options, *columns)` on (N, ...) columns.

    A light model is better `padded` than compiled for a CPU's single face as well.
    """
    count, device, run = columns[0].shape[0], pyramid.device, _compiled if is_fusing() else _eager
    whole, rest = divmod(count - 1, rows := CHUNK[device.type])
    lengths = _shapes(count, device, padded) if is_fusing() else [rows] * whole + [rest + 1]
    if lengths == [count]:
        return run(method, pyramid, options, columns)
    if sum(lengths) > count:
        filled = torch.arange(sum(lengths), device=device).clamp_max_(count - 1)
        columns = [column.index_select(0, filled) for column in columns]
    chunks = zip(*(column.split(lengths) for column in columns), strict=True)
    results = [run(method, pyramid, options, chunk) for chunk in chunks]
    return [torch.cat(column)[:count] for column in zip(*results, strict=True)]


def _eager(method: Any, pyramid: Pyramid, options: tuple[object, ...], chunk: Sequence[Tensor]) -> Sequence[Tensor]:
    return method(pyramid, *options, *chunk)


def _compiled(method: Any, pyramid: Pyramid, options: tuple[object, ...], chunk: Sequence[Tensor]) -> Sequence[Tensor]:
    any_size(pyramid.pixels, 0)
    any_size(pyramid.table, 0)
    count = chunk[0].shape[0]
    module = method.__self__.arranged(narrow=count == 1)
    identity = module.structure, options, count, *(column.dtype for column in chunk)
    return run_graph(method.__func__, identity, module, pyramid, *options, *(column.contiguous() for column in chunk))


def _shapes(count: int, device: torch.device, padded: bool) -> list[int]:
    small, large = SHAPES[device.type]
    whole, rest = divmod(count, large)
    if 3 * rest > large or (padded and small == 1 and rest):
        return [large] * (whole + 1)
    return [large] * whole + [small] * -(-rest // small)
