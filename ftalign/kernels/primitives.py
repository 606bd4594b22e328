"""The few operations whose quickest spelling differs between eager and compiled code."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.compiling import is_tracing
from ftalign.backend.spellings import primitive
from ftalign.backend.transfer import StreamCache, upload

# Products of no more terms than this are cheaper inside a compiled kernel than in a library call.
FEW_TERMS = 8
# The floats in a CPU's widest vector, and the sums that keep its multipliers busy.
LANES, SUMS_AT_ONCE = 16, 9
# torch 2.11 cannot put strides in order unless they are fixed.
ORDERS_ANY_STRIDES = torch.__version__ >= "2.14"


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right + bias`, for two matrices or two batches of them."""
    if is_tracing():
        sides = (left.shape[-2], right.shape[-1]) if left.device.type == "cpu" else ()
        if left.shape[-1] <= FEW_TERMS or 1 in sides or LANES in sides:
            sums = _inline_product(left, right)
            return sums if bias is None else sums + bias
    if bias is None:
        return left @ right
    return (torch.addmm if left.ndim == 2 else torch.baddbmm)(bias, left, right)


def _inline_product(left: Tensor, right: Tensor) -> Tensor:
    rows, terms, columns = *left.shape[-2:], right.shape[-1]
    if terms <= FEW_TERMS or 1 in (rows, columns):
        return (left[..., None] * right[..., None, :, :]).sum(-2)
    return _in_blocks(left, right) if columns == LANES else materialise(_in_blocks(right.mT, left.mT).mT)


def _in_blocks(left: Tensor, right: Tensor) -> Tensor:
    """The compiler joins the blocks' loops, so that they share each vector of `right`, and beat BLAS."""
    rows, right = left.shape[-2], materialise(right)[..., None, :, :]
    size = -(-rows // SUMS_AT_ONCE)
    *blocks, last = (
        (left.narrow(-2, min(first, rows - size), size)[..., None] * right).sum(-2) for first in range(0, rows, size)
    )
    return materialise(torch.cat([*blocks, last[..., -rows % size :, :]], -2))


def blend(start: Tensor, end: Tensor, share: Tensor) -> Tensor:
    """`torch.lerp`, which compiles to two formulas and a choice between them."""
    return start + (end - start) * share if is_tracing() else torch.lerp(start, end, share)


def take(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, for an index of any shape that is never negative."""
    if is_tracing():
        return values[index.clamp(0, values.shape[0] - 1)]  # Far cheaper than a check, and as safe for memory.
    return values.index_select(0, index.flatten()).view(*index.shape, *values.shape[1:])


def weighted_takes(values: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """The (F, N, ...) sums over P of `values[index]` times `weights`, for a (P, F, N) index and (P, F) weights."""
    if values.ndim == 2 and values.is_floating_point() and not is_tracing():
        bags, shares = (part.flatten(1).T for part in (index, weights[..., None].expand_as(index)))
        return F.embedding_bag(bags, values, mode="sum", per_sample_weights=shares).unflatten(0, index.shape[1:])
    first, *reads = take(values, index).unbind()
    first_sign, *signs = weights.view(*weights.shape, *[1] * values.ndim).unbind()
    sums = first * first_sign
    for read, sign in zip(reads, signs, strict=True):
        sums.addcmul_(read, sign)
    return sums


def argmin(values: Tensor) -> Tensor:
    """(..., 1) along the last dimension. torch 2.11 compiles its own wrongly for some strides."""
    if not is_tracing():
        return values.argmin(-1, keepdim=True)
    places = torch.arange(count := values.shape[-1], device=values.device)
    return torch.where(values == values.amin(-1, keepdim=True), places, count - 1).amin(-1, keepdim=True)


def materialise(values: Tensor) -> Tensor:
    """The values, contiguous in memory. The compiler would otherwise work them out again wherever they are read."""
    values = values.contiguous()
    if not is_tracing():
        return values
    from torch.fx.experimental.symbolic_shapes import has_static_value

    if ORDERS_ANY_STRIDES or all(has_static_value(size) for size in values.shape):
        return torch.ops.prims.inductor_force_stride_order(values, values.stride())
    return values


@primitive
def integers(values: tuple, device: torch.device) -> Tensor:
    """A constant as int32, which must not be changed."""
    return torch.tensor(values, dtype=torch.int32, device=device) if is_tracing() else _kept(values, device)


_kept = StreamCache(lambda values, device: upload(np.array(values, np.int32), device), 64)
