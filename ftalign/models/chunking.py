"""Running a model over any number of faces, a chunk at a time."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ftalign.backend.chunks import first_column, map_chunks, map_columns, take_rows
from ftalign.backend.compiling import is_compiling, is_tracing, run_compiled
from ftalign.backend.spellings import primitive
from ftalign.kernels.pyramid import Pyramid
from ftalign.models.packing import PackedModule

# Faces that go through a whole model together.
CHUNK = {"cpu": 256, "cuda": 4096}
# The two numbers of faces for which a model is compiled. A chunk is padded to one of them.
SHAPES = {"cpu": (1, 16), "cuda": (256, 4096)}


@primitive
def map_faces[Table](
    method: Callable[..., Table],
    pyramid: Pyramid,
    faces: Any,
    *options: object,
    padded: bool = False,
    rare: bool = False,
    light: bool = False,
) -> Table:
    """A module's `method(pyramid, *options, faces)`, on a table of any number of faces.

    The keywords spare a CPU builds that would buy little. A `padded` step has no code for a single face, a `rare` one
    is compiled only for a whole chunk or more, and a `light` one, whose cost is in its calls, only for a few faces.
    """
    count, device = first_column(faces).shape[0], pyramid.device
    if not is_compiling() or not count or _is_spared(count, device, rare, light):
        return map_chunks(partial(method, pyramid, *options), CHUNK[device.type], faces)
    lengths, run = _shapes(count, device, padded or rare), partial(_compiled, method, pyramid, options)
    if sum(lengths) == count:
        return map_chunks(run, lengths, faces)
    filled = take_rows(faces, torch.arange(sum(lengths), device=device).clamp_max_(count - 1))
    return map_columns(itemgetter(slice(count)), map_chunks(run, lengths, filled))


def _is_spared(count: int, device: torch.device, rare: bool, light: bool) -> bool:
    chunk = SHAPES["cpu"][1]
    return device.type == "cpu" and ((rare and count < chunk) or (light and 3 * count > chunk))


def _compiled(method: Any, pyramid: Pyramid, options: tuple[object, ...], faces: Any) -> Any:
    module, narrow = method.__self__, first_column(faces).shape[0] == 1
    if (key := (method.__name__, options, narrow)) not in module.derived:
        if (packed := module.derived.get(narrow)) is None:
            packed = module.derived[narrow] = PackedModule(module, narrow)
        step = partial(_step, packed, method.__name__, options)
        module.derived[key] = step, f"{method.__name__} {options} {packed.structure}", packed.blocks
    step, identity, blocks = module.derived[key]
    return run_compiled(step, identity, ((0,), (0,)), pyramid.pixels, pyramid.table, blocks, faces)


def _step(
    packed: PackedModule, name: str, options: tuple, pixels: Tensor, table: Tensor, blocks: tuple, faces: Any
) -> Any:
    module = packed.reading(blocks) if is_tracing() else packed.module
    # Compiled code can read nothing from the host.
    return getattr(module, name)(Pyramid(pixels, table, np.empty(0)), *options, faces)


def _shapes(count: int, device: torch.device, padded: bool) -> list[int]:
    small, large = SHAPES[device.type]
    whole, rest = divmod(count, large)
    # A batch's last few faces are not worth a build of the code for single ones.
    if 3 * rest > large or (rest and small == 1 and (padded or whole)):
        return [large] * (whole + 1)
    return [large] * whole + [small] * -(-rest // small)
