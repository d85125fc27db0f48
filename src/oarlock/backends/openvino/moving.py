"""Builders for operators that make, move or pick elements."""

from __future__ import annotations

import numpy as np
from openvino import opset11
from openvino import opset13 as ops

from oarlock.backends.openvino.arithmetic import as_float
from oarlock.backends.openvino.translation import Port, Translation, builds
from oarlock.ir.dims import Dim, maximum
from oarlock.ir.dtypes import FLOATS
from oarlock.ir.graph import Node
from oarlock.ops.base import sizes
from oarlock.ops.creation import iota
from oarlock.ops.indexing import put_along_axis, take, take_along_axis
from oarlock.ops.interpolate import upsample
from oarlock.ops.movement import concat, narrow
from oarlock.ops.ranking import top_k
from oarlock.ops.reshaping import depth_to_space, expand, reshape, transpose

_REDUCTIONS = {"assign": "none", "add": "sum", "mul": "prod", "amax": "max", "amin": "min"}


@builds(sizes)
def _sizes(t: Translation, node: Node) -> Port:
    return ops.convert(t.reshaped(t.vector(node.attrs["elements"]), node.attrs["shape"]), node.attrs["dtype"])


@builds(iota)
def _iota(t: Translation, node: Node) -> Port:
    return ops.range(t.scalar(0), t.scalar(node.attrs["length"]), t.scalar(1), "i64")


@builds(reshape)
def _reshape(t: Translation, node: Node, x: Port) -> Port:
    return t.reshaped(x, node.attrs["shape"])


@builds(expand)
def _expand(t: Translation, node: Node, x: Port) -> Port:
    return ops.broadcast(x, t.vector(node.attrs["shape"]))


@builds(transpose)
def _transpose(t: Translation, node: Node, x: Port) -> Port:
    return ops.transpose(x, t.vector(node.attrs["perm"]))


@builds(concat)
def _concat(t: Translation, node: Node, *parts: Port) -> Port:
    return ops.concat(list(parts), node.attrs["axis"])


def _sliced(t: Translation, x: Port, axis: int, start: Dim, stop: Dim, step: int = 1) -> Port:
    return ops.slice(x, *(t.vector([size]) for size in (start, stop, step, axis)))


@builds(narrow)
def _narrow(t: Translation, node: Node, x: Port) -> Port:
    axis, start, length, step = (node.attrs[name] for name in ("axis", "start", "length", "step"))
    if step > 0:
        return _sliced(t, x, axis, start, start + length * step, step)
    # Counted from the end, so that a slice can run past the first element.
    return _sliced(t, x, axis, start, start + length * step - node.inputs[0].shape[axis], step)


@builds(depth_to_space)
def _depth_to_space(t: Translation, node: Node, x: Port) -> Port:
    (rows, columns), (n, _, height, width), shape = (
        node.attrs["block"],
        node.inputs[0].shape,
        node.outputs[0].shape,
    )
    if rows == columns:
        return ops.depth_to_space(x, "blocks_first", rows)
    blocks = t.reshaped(x, (n, rows, columns, shape[1], height, width))
    return t.reshaped(ops.transpose(blocks, t.vector((0, 3, 4, 1, 5, 2))), shape)


@builds(upsample, takes=lambda node: node.inputs[0].dtype in FLOATS)
def _upsample(t: Translation, node: Node, x: Port) -> Port:
    # Pixels' centres are never ties, so rounding cannot pick a neighbour.
    scales = np.array((1, 1, *node.attrs["factors"]), np.float32)
    return opset11.interpolate(x, scales, "nearest", "scales", coordinate_transformation_mode="half_pixel")


def _checked(t: Translation, node: Node, index: Port) -> Port:
    """Positions inside the axis. An index outside it is a doubt, which the cpu place then explains."""
    size = node.inputs[0].shape[node.attrs["axis"]]
    index, zero = ops.convert(index, np.int64), t.scalar(0)
    if node.attrs.get("wraps", True):
        index = ops.select(ops.less(index, zero), ops.add(index, t.scalar(size)), index)
    inside = ops.minimum(ops.maximum(index, zero), t.scalar(maximum(size - 1, 0)))
    t.doubt(ops.not_equal(inside, index))
    return inside


@builds(take)
def _take(t: Translation, node: Node, x: Port, index: Port) -> Port:
    return ops.gather(x, _checked(t, node, index), node.attrs["axis"])


@builds(take_along_axis)
def _take_along_axis(t: Translation, node: Node, x: Port, index: Port) -> Port:
    for axis, (size, wanted) in enumerate(zip(*(value.shape for value in node.inputs), strict=True)):
        if axis != node.attrs["axis"] and t.known(size) != t.known(wanted):
            x = _sliced(t, x, axis, 0, wanted)
    return ops.gather_elements(x, _checked(t, node, index), node.attrs["axis"])


@builds(put_along_axis, takes=lambda node: node.attrs["kind"] == "assign" or node.inputs[0].dtype in FLOATS)
def _put_along_axis(t: Translation, node: Node, x: Port, index: Port, values: Port) -> Port:
    axis, kind = t.scalar(node.attrs["axis"]), _REDUCTIONS[node.attrs["kind"]]
    return ops.scatter_elements_update(x, _checked(t, node, index), values, axis, kind)


@builds(top_k)
def _top_k(t: Translation, node: Node, x: Port) -> list[Port]:
    mode = "max" if node.attrs["largest"] else "min"
    best = ops.topk(
        as_float(x), t.scalar(node.attrs["k"]), node.attrs["axis"], mode, "value", "i64", stable=True
    )
    return [ops.convert(best.output(0), node.inputs[0].dtype), ops.convert(best.output(1), np.int64)]
