"""Running a model over any number of faces, a chunk at a time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ftalign.kernels.chunks import rows_per_chunk
from ftalign.kernels.fusion import any_size, is_fusing, run_graph
from ftalign.kernels.pyramid import Pyramid

# Sizes the chunks of faces that go through a whole model together: 256 on a CPU.
FACE_ELEMENTS = 1024
# The two numbers of faces for which a model is compiled. A chunk is padded to one of them.
SHAPES = {"cpu": (1, 16), "cuda": (256, 4096)}


def map_faces(method: Any, pyramid: Pyramid, columns: Sequence[Tensor], *options: object) -> Sequence[Tensor]:
    """The (N, ...) results of a module's `method(pyramid, *options, *columns)` on (N, ...) columns."""
    count, device = columns[0].shape[0], pyramid.device
    rows, run = rows_per_chunk(device, FACE_ELEMENTS), _compiled if is_fusing() else _eager
    lengths = _shapes(count, device) if is_fusing() else [rows] * ((count - 1) // rows) + [(count - 1) % rows + 1]
    if lengths == [count]:
        return run(method, pyramid, options, columns)
    if sum(lengths) > count:
        padded = torch.arange(sum(lengths), device=device).clamp_max_(count - 1)
        columns = [column.index_select(0, padded) for column in columns]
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
    columns = (column.contiguous() for column in chunk)
    return run_graph(method.__func__, (module.structure, options, count), module, pyramid, *options, *columns)


def _shapes(count: int, device: torch.device) -> list[int]:
    small, large = SHAPES[device.type]
    whole, rest = divmod(count, large)
    return [large] * whole + ([small] * -(-rest // small) if 3 * rest <= large else [large])
