"""Running a model over any number of faces, a chunk at a time."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

import torch
from torch import Tensor

from ftalign.backend.chunks import first_column, map_chunks, map_columns, take_rows
from ftalign.backend.compiling import is_compiling, mark_dynamic, run_graph
from ftalign.kernels.pyramid import Pyramid

# Faces that go through a whole model together.
CHUNK = {"cpu": 256, "cuda": 4096}
# The two numbers of faces for which a model is compiled. A chunk is padded to one of them.
SHAPES = {"cpu": (1, 16), "cuda": (256, 4096)}


def map_faces[Table](
    method: Callable[..., Table], pyramid: Pyramid, faces: Any, *options: object, padded: bool = False
) -> Table:
    """A module's `method(pyramid, *options, faces)`, on a table of any number of faces.

    A light model is better `padded` than compiled for a CPU's single face as well.
    """
    count, device = first_column(faces).shape[0], pyramid.device
    if not is_compiling():
        return map_chunks(partial(method, pyramid, *options), CHUNK[device.type], faces)
    lengths, run = _shapes(count, device, padded), partial(_compiled, method, pyramid, options)
    if sum(lengths) == count:
        return map_chunks(run, lengths, faces)
    filled = take_rows(faces, torch.arange(sum(lengths), device=device).clamp_max_(count - 1))
    return map_columns(itemgetter(slice(count)), map_chunks(run, lengths, filled))


def _compiled(method: Any, pyramid: Pyramid, options: tuple[object, ...], faces: Any) -> Any:
    mark_dynamic(pyramid.pixels, 0)
    mark_dynamic(pyramid.table, 0)
    count = first_column(faces).shape[0]
    module = method.__self__.arranged(narrow=count == 1)
    identity = module.structure, options, count, map_columns(attrgetter("dtype"), faces)
    return run_graph(method.__func__, identity, module, pyramid, *options, map_columns(Tensor.contiguous, faces))


def _shapes(count: int, device: torch.device, padded: bool) -> list[int]:
    small, large = SHAPES[device.type]
    whole, rest = divmod(count, large)
    if 3 * rest > large or (padded and small == 1 and rest):
        return [large] * (whole + 1)
    return [large] * whole + [small] * -(-rest // small)
