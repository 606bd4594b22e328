"""Changes to a graph that make it smaller or quicker, and leave its results as they are."""

from collections import defaultdict
from math import prod

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ftalign.export.nesting import typed_as

# Each graph gets its own copy of a constant up to this size.
SMALL_CONSTANT = 1024
# They only change the shape if they keep every element.
RESHAPING = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Split", "Transpose")


def join_reshapes(model: ir.Model) -> None:
    """Replace each chain of changes to a fixed shape by one at most. On one face, each costs as much as a sum."""
    graph, sources = model.graph, dict[ir.Value, ir.Value]()
    for number, node in enumerate(list(graph)):
        if not _only_reshapes(node):
            continue
        given, result = node.inputs[0], node.outputs[0]
        assert given is not None and result.shape is not None
        source = joined = sources.get(given, given)
        if source.shape != result.shape:
            graph.register_initializer(shape := _constant(f"shape_{number}", np.array(result.shape.numpy(), np.int64)))
            graph.insert_after(node, reshape := ir.node("Reshape", [source, shape]))
            sources[joined := typed_as(reshape.outputs[0], result)] = source
        result.replace_all_uses_with(joined)
    for step in (
        common.RemoveUnusedNodesPass,
        common.DeduplicateInitializersPass,
        common.CommonSubexpressionEliminationPass,
    ):
        step()(model)


def _only_reshapes(node: ir.Node) -> bool:
    if node.op_type not in RESHAPING or node.outputs[0].is_graph_output():
        return False
    (given, *_), after = node.inputs, node.outputs[0].shape
    if given is None or (before := given.shape) is None or after is None or before.is_dynamic() or after.is_dynamic():
        return False
    moved = [axis for axis in node.attributes.get_ints("perm", ()) if before[axis] != 1]
    return prod(before.numpy()) == prod(after.numpy()) > 0 and moved == sorted(moved)


def share_out_constants(graph: ir.Graph) -> None:
    """Move constants into the graphs that use them. Those of an outer graph are handed over on every run."""
    for constant in list(graph.initializers.values()):
        uses = defaultdict(list)
        for use in constant.uses():
            uses[use.node.graph].append(use)
        assert constant.const_value is not None
        if len(uses) > 1 and constant.const_value.size > SMALL_CONSTANT:
            continue
        del graph.initializers[str(constant.name)]
        for number, (user, places) in enumerate(uses.items()):
            assert user is not None
            user.register_initializer(copy := _constant(f"{constant.name}_{number}", constant.const_value.numpy()))
            for node, place in places:
                node.replace_input_with(place, copy)


def narrow_constants(graph: ir.Graph) -> None:
    """Keep in half precision the weights that lose nothing by it. Runtimes widen them once, as they load the file."""
    for constant in list(graph.initializers.values()):
        assert constant.const_value is not None
        values = constant.const_value.numpy()
        if values.dtype != np.float32 or values.size <= SMALL_CONSTANT:
            continue
        with np.errstate(over="ignore"):
            halves = values.astype(np.float16)
        if np.array_equal(halves, values):
            graph.register_initializer(narrow := _constant(f"{constant.name}_half", halves))
            graph.insert_before(graph[0], cast := ir.node("Cast", [narrow], {"to": ir.DataType.FLOAT}))
            constant.replace_all_uses_with(typed_as(cast.outputs[0], constant))
            del graph.initializers[str(constant.name)]


def forget_shapes(graph: ir.Graph) -> None:
    """Leave shapes to the runtime, which would take torch's symbols as promises that buffers can be shared."""
    for value in (*graph.inputs, *graph.outputs):
        assert value.shape is not None
        value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape])
    for node in graph:
        for value in node.outputs:
            if not value.is_graph_output():
                value.shape = value.type = None


def _constant(name: str, values: np.ndarray) -> ir.Value:
    tensor = ir.tensor(values, name=name)
    return ir.val(name, tensor.dtype, values.shape, const_value=tensor)
