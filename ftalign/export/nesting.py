"""From a traced line with the markers of `operators` to a graph of standard operators, branches and loops."""

from collections import defaultdict
from collections.abc import Sequence

import onnx_ir as ir

from ftalign.export.operators import MARKERS

OPENING, CLOSING = ("Then", "Do"), ("If", "Loop")


def resolve_sizes(graph: ir.Graph) -> None:
    """Give their true shapes to the values whose sizes torch could not know. It must precede any optimisation."""
    for node in _markers(graph, "Sized"):
        (value,), (sized,) = _inputs(node), node.outputs
        value.shape = sized.shape
        sized.replace_all_uses_with(value, replace_graph_outputs=True)
        graph.remove(node, safe=True)


def nest(graph: ir.Graph) -> None:
    """Move into each branch and loop the nodes that depend on its opening marker. The others need only run once."""
    openers: dict[int, ir.Node] = {}
    within: dict[ir.Node | None, set[int]] = defaultdict(set)
    bodies: dict[int | None, list[ir.Node]] = defaultdict(list)
    graph.remove(nodes := list(graph))
    for node in nodes:
        scopes = within[node] = set().union(*(within[value.producer()] for value in _inputs(node)))
        if node.domain == MARKERS and node.op_type in OPENING:
            scopes.add(_scope(node))
            openers[_scope(node)] = node
            continue
        if node.domain == MARKERS and node.op_type in CLOSING:
            scopes.discard(scope := _scope(node))
            node = _replaced(node, (_branch if node.op_type == "If" else _loop)(openers[scope], bodies[scope], node))
        elif node.domain == MARKERS:
            (value,), label = _inputs(node), node.attributes["label"].as_string()
            bodies[None].append(copy := ir.node("Identity", [value]))
            typed_as(copy.outputs[0], value).name = label
            node = _replaced(node, ir.node("Identity", copy.outputs))
        within[node] = scopes
        # Scopes are numbered as they open, so the last is the innermost.
        bodies[max(scopes, default=None)].append(node)
    graph.extend(bodies[None])


def _branch(opener: ir.Node, body: list[ir.Node], closer: ir.Node) -> ir.Node:
    for inner, outer in zip(opener.outputs, _inputs(opener), strict=True):
        inner.replace_all_uses_with(outer)
    _detach(opener)
    (condition, *results), count = _inputs(closer), len(closer.outputs)
    branches = {"then_branch": _graph([], body, results[:count]), "else_branch": _graph([], [], results[count:])}
    return ir.node("If", [condition], branches, num_outputs=count)


def _loop(opener: ir.Node, body: list[ir.Node], closer: ir.Node) -> ir.Node:
    # With its count of times goes a first condition, without which OpenVINO runs a loop at least once.
    inputs = _inputs(opener)
    number, *inner = (typed_as(ir.Value(), value) for value in opener.outputs)
    for old, new in zip(opener.outputs, (number, *inner), strict=True):
        old.replace_all_uses_with(new)
    _detach(opener)
    going, (_, *results) = ir.val(None, ir.DataType.BOOL, []), _inputs(closer)
    ends_early = closer.attributes["while_first"].as_int()
    graph = _graph([number, going, *inner], body, [results[0] if ends_early else going, *results])
    return ir.node("Loop", inputs, {"body": graph}, num_outputs=len(results))


def _graph(inputs: list[ir.Value], nodes: list[ir.Node], results: Sequence[ir.Value]) -> ir.Graph:
    # A graph's outputs must be its own, and all different.
    copies = [ir.node("Identity", [result]) for result in results]
    outputs = [typed_as(copy.outputs[0], result) for copy, result in zip(copies, results, strict=True)]
    return ir.Graph(inputs, outputs, nodes=[*nodes, *copies], name="body")


def _replaced(old: ir.Node, new: ir.Node) -> ir.Node:
    for before, after in zip(old.outputs, new.outputs, strict=True):
        before.replace_all_uses_with(typed_as(after, before), replace_graph_outputs=True)
        after.name = before.name
    _detach(old)
    return new


def typed_as(value: ir.Value, other: ir.Value) -> ir.Value:
    value.type, value.shape = other.type, other.shape
    return value


def _detach(node: ir.Node) -> None:
    for place in range(len(node.inputs)):
        node.replace_input_with(place, None)


def _markers(graph: ir.Graph, kind: str) -> list[ir.Node]:
    return [node for node in graph if (node.domain, node.op_type) == (MARKERS, kind)]


def _inputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def _scope(node: ir.Node) -> int:
    return node.attributes["scope"].as_int()
