"""Proves that a graph treats each item of a batch alone, so that the batch may be run in pieces."""

from __future__ import annotations

from oarlock.ir.dims import Dim, Expr, Shape, product, symbols_of
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ops.base import symbols_in
from oarlock.ops.conv import conv2d
from oarlock.ops.elementwise import Elementwise
from oarlock.ops.indexing import take, take_along_axis
from oarlock.ops.interpolate import blend, upsample
from oarlock.ops.linalg import matmul
from oarlock.ops.movement import concat, narrow
from oarlock.ops.norms import softmax, standardize
from oarlock.ops.pool import pool2d
from oarlock.ops.ranking import top_k
from oarlock.ops.reductions import reduce
from oarlock.ops.reshaping import depth_to_space, expand, reshape, transpose


def separable(graph: Graph) -> bool:
    """True if every input and output has the batch first, and no node mixes or counts its items.

    Each value that depends on the batch must carry it as exactly one whole axis.
    """
    firsts = [value.shape[0] if value.ndim else 0 for value in graph.inputs + graph.outputs]
    if not graph.inputs or not all(isinstance(size, Expr) for size in firsts):
        return False
    batches = set(firsts[: len(graph.inputs)])
    names = symbols_of(batches)

    def batch_axes(shape: Shape) -> list[int]:
        return [axis for axis, size in enumerate(shape) if symbols_of([size]) & names]

    def carries(value: Value) -> bool:
        axes = batch_axes(value.shape)
        return len(axes) == 1 and value.shape[axes[0]] in batches

    for node in graph.nodes:
        batched = {index: axes[0] for index, v in enumerate(node.inputs) if (axes := batch_axes(v.shape))}
        if not batched and not symbols_in(node) & names:
            continue
        if not all(map(carries, node.outputs)):
            return False
        if not _keeps_items_apart(node, batched, batch_axes(node.outputs[0].shape)[0]):
            return False
        moving: list[Dim] = [node.attrs["start"]] if node.op is narrow else []
        if symbols_of(moving) & names:
            return False
    return all(size in batches for size in firsts) and all(map(carries, graph.outputs))


def _keeps_items_apart(node: Node, batched: dict[int, int], result_axis: int) -> bool:
    """`batched` gives the batch axis of each input that has one."""
    op, axis = node.op, batched.get(0)
    if op is expand or op is transpose:
        return True
    if isinstance(op, Elementwise) or op is concat:
        # An operand without the batch must be the same for every item.
        shared = [value for index, value in enumerate(node.inputs) if index not in batched]
        alike = all(value.shape[result_axis] == 1 for value in shared)
        return alike and set(batched.values()) == {result_axis} and node.attrs.get("axis") != result_axis
    if op is reshape:
        before = product(node.outputs[0].shape[:result_axis])
        return axis is not None and product(node.inputs[0].shape[:axis]) == before
    if op in (conv2d, pool2d, upsample, depth_to_space):
        return batched == {0: 0}
    if op is matmul:
        left, right = node.inputs
        if right.ndim == 2:
            return batched == {0: result_axis} and result_axis < left.ndim - 1
        shared = [value for index, value in enumerate(node.inputs) if index not in batched]
        alike = all(value.shape[result_axis] == 1 for value in shared)
        return alike and set(batched.values()) == {result_axis} and result_axis < left.ndim - 2
    if op is blend:
        return batched.keys() == {0} and axis != node.attrs["axis"]
    if op is take:
        return batched.keys() == {1} or (batched.keys() == {0} and axis != node.attrs["axis"])
    if op is take_along_axis:
        return batched == {0: result_axis, 1: result_axis} and axis != node.attrs["axis"]
    if op in (softmax, narrow, top_k):
        return axis == result_axis != node.attrs["axis"]
    if op is standardize:
        return result_axis != node.inputs[0].ndim - 1
    return op is reduce and axis == result_axis
