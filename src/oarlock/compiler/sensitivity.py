"""Finds the values that must be computed as written, because a step function amplifies their rounding error."""

from __future__ import annotations

from collections.abc import Iterator

from oarlock.ir.graph import Graph, Node, Value
from oarlock.ops.conv import conv2d
from oarlock.ops.elementwise import Elementwise, ceil, floor, floor_divide, remainder
from oarlock.ops.linalg import matmul
from oarlock.ops.norms import softmax, standardize

LAYERS = (conv2d, matmul, softmax, standardize)
"""Operators whose rounding differs between implementations, whatever their inputs."""


def is_step_function(node: Node) -> bool:
    """Whether `node` rounds, compares, or casts to an integer or a boolean."""
    return node.op in (floor, ceil, floor_divide, remainder) or (
        isinstance(node.op, Elementwise) and node.outputs[0].dtype.kind in "biu"
    )


def iter_consumers(graph: Graph, value: Value) -> Iterator[Node | None]:
    """The nodes that `value` flows into without passing through `LAYERS`. None stands for a graph output."""
    pending, visited = [value], set[Node | None]()
    while pending:
        for consumer in graph.users.get(pending.pop(), ()):
            if consumer not in visited:
                visited.add(consumer)
                yield consumer
                pending += consumer.outputs if consumer and consumer.op not in LAYERS else ()


def reaches_step_function(graph: Graph, value: Value) -> bool:
    return any(consumer and is_step_function(consumer) for consumer in iter_consumers(graph, value))


def reaches_output(graph: Graph, value: Value) -> bool:
    """The caller, or another partition of the model, may apply a step function to an output."""
    return None in iter_consumers(graph, value)
