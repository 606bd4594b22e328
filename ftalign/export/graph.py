"""Tracing a program into an ONNX graph."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common
from onnxscript import opset20 as op
from onnxscript import optimizer
from torch.export import Dim

from ftalign.export.nesting import nest, resolve_sizes
from ftalign.export.operators import MARKERS, OPSET
from ftalign.export.program import Program
from ftalign.export.tidying import forget_shapes, join_reshapes, narrow_constants, share_out_constants

# Constants of up to this many elements are worked out now, and not each time that the file is loaded.
LARGEST_FOLDED = 1 << 24


def trace(program: Program, boxes: bool) -> ir.Model:
    """With the input "image", and with "boxes" if it takes those."""
    examples = {"image": torch.zeros(48, 64, 3, dtype=torch.uint8)} | ({"boxes": torch.ones(5, 4)} if boxes else {})
    free = {"image": {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, "boxes": {0: Dim.DYNAMIC}}
    with _quietly():
        traced = torch.export.export(program, (*examples.values(),), dynamic_shapes=[free[name] for name in examples])
        converted = torch.onnx.export(
            traced,
            input_names=list(examples),
            output_names=traced.call_spec.out_spec.context,
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            optimize=False,
            verbose=False,
        )
        assert converted is not None
        resolve_sizes((model := converted.model).graph)
        optimizer.optimize_ir(model, input_size_limit=LARGEST_FOLDED, output_size_limit=LARGEST_FOLDED)
    join_reshapes(model)
    nest(model.graph)
    del model.opset_imports[MARKERS]
    share_out_constants(model.graph)
    for graph in model.graphs():
        narrow_constants(graph)
        forget_shapes(graph)
    common.ClearMetadataAndDocStringPass()(model)  # It holds the paths of this machine's source files.
    common.NameFixPass()(model)
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's remarks are about its own workings."""
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def _hypot(x: Any, y: Any) -> Any:
    return op.Sqrt(op.Add(op.Mul(x, x), op.Mul(y, y)))


def _lerp(start: Any, end: Any, share: Any) -> Any:
    return op.Add(start, op.Mul(op.Sub(end, start), op.CastLike(share, start)))


def _convolution(maps: Any, weight: Any, bias: Any, stride: list[int], padding: list[int], *plain: Any) -> Any:
    return op.Conv(maps, weight, bias, strides=stride, pads=[*padding, *padding])


# What torch cannot translate, or translates at length.
TRANSLATIONS: dict[Any, Any] = {
    torch.ops.aten.hypot.default: _hypot,
    torch.ops.aten.lerp.Scalar: _lerp,
    torch.ops.aten.lerp.Tensor: _lerp,
    torch.ops.aten._convolution.default: _convolution,
}
