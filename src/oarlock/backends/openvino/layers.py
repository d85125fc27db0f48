"""Builders for products, windows and reductions."""

from __future__ import annotations

import math

import numpy as np
from openvino import opset13 as ops

from oarlock.backends.openvino.arithmetic import as_float, on_floats
from oarlock.backends.openvino.translation import Port, Translation, builds
from oarlock.compiler.sensitivity import is_step_function, iter_consumers
from oarlock.ir.graph import Node
from oarlock.ops.conv import conv2d
from oarlock.ops.elementwise import divide, log, power
from oarlock.ops.linalg import matmul
from oarlock.ops.norms import SOFTMAX_FLOOR, softmax, standardize
from oarlock.ops.pool import pool2d
from oarlock.ops.reductions import reduce
from oarlock.ops.scans import scan


@builds(matmul, takes=on_floats)
def _matmul(t: Translation, node: Node, x: Port, y: Port) -> Port:
    return ops.matmul(x, y, transpose_a=False, transpose_b=False)


@builds(conv2d)
def _conv(t: Translation, node: Node, x: Port, weight: Port) -> Port:
    (filters, *rest), groups = node.inputs[1].shape, node.attrs["groups"]
    before, after = ([t.known(pads[side]) for pads in node.attrs["pads"]] for side in (0, 1))
    if not all(isinstance(size, int) and size >= 0 for size in before + after):
        x = ops.pad(x, t.vector([0, 0, *before]), t.vector([0, 0, *after]), "constant")
        before = after = [0, 0]
    geometry = list(node.attrs["strides"]), before, after, list(node.attrs["dilations"])
    if groups == 1:
        return ops.convolution(x, weight, *geometry)
    return ops.group_convolution(x, t.reshaped(weight, (groups, filters // groups, *rest)), *geometry)


def _padding_after(node: Node) -> list[int] | None:
    """What makes OpenVINO's pooling the same as the node's, if anything does."""
    if node.attrs["window"] is None:
        return None
    found = []
    geometry = (node.attrs[name] for name in ("out", "window", "strides", "before"))
    for size, out, window, stride, before in zip(node.inputs[0].shape[2:], *geometry, strict=True):
        if not isinstance(before, int) or not 0 <= before < window:
            return None
        counts_padding = node.attrs["kind"] == "avg" and not node.attrs["exclusive"]
        choices = range(before + 1 if counts_padding else window)
        fitting = [after for after in choices if (size + before + after - window) // stride + 1 == out]
        if not fitting:
            return None
        found.append(before if before in fitting else fitting[0])
    return found


@builds(pool2d, takes=lambda node: _padding_after(node) is not None)
def _pool(t: Translation, node: Node, x: Port) -> Port:
    strides, before, window = (list(node.attrs[name]) for name in ("strides", "before", "window"))
    if node.attrs["kind"] == "max":
        return ops.max_pool(x, strides, [1, 1], before, _padding_after(node), window).output(0)
    return ops.avg_pool(x, strides, before, _padding_after(node), window, node.attrs["exclusive"])


@builds(reduce)
def _reduce(t: Translation, node: Node, x: Port) -> Port:
    combine, axes = getattr(ops, f"reduce_{node.attrs['kind']}"), t.vector(node.attrs["axes"])
    if on_floats(node):
        result, interval = combine(x, axes, keep_dims=True), t.get_interval(node.inputs[0])
        # OpenVINO starts a maximum or a minimum from the largest finite float32 instead of from infinity.
        identity = {"max": -math.inf, "min": math.inf}.get(node.attrs["kind"])
        if identity not in (interval.low, interval.high):
            return result
        is_identity = ops.reduce_logical_and(ops.equal(x, np.float32(identity)), axes, keep_dims=True)
        return ops.select(is_identity, np.float32(identity), result)
    # With the magnitudes' total exact, so is every step on the way.
    t.need_exact(combine(ops.abs(as_float(x)), axes, keep_dims=True))
    return ops.convert(combine(as_float(x), axes, keep_dims=True), node.outputs[0].dtype)


@builds(scan, takes=lambda node: node.attrs["kind"] == "sum")
def _running_sum(t: Translation, node: Node, x: Port) -> Port:
    axis = node.attrs["axis"]
    if not on_floats(node):
        t.need_exact(ops.reduce_sum(ops.abs(as_float(x)), t.vector([axis])))
    return ops.cum_sum(x, t.scalar(axis))


@builds(softmax)
def _softmax(t: Translation, node: Node, x: Port) -> Port:
    """Paddle's softmax has a lower bound relative to the row's maximum, where OpenVINO's underflows to 0."""
    result, axis = ops.softmax(x, node.attrs["axis"]), node.attrs["axis"]
    consumers = filter(None, iter_consumers(t.graph, node.outputs[0]))
    if not any(consumer.op in (log, divide, power) or is_step_function(consumer) for consumer in consumers):
        return result
    row_maximum = ops.reduce_max(result, t.vector([axis]), keep_dims=True)
    return ops.maximum(result, ops.multiply(row_maximum, np.float32(math.exp(SOFTMAX_FLOOR))))


@builds(standardize, takes=lambda node: node.attrs["epsilon"] > 1e-37)
def _standardize(t: Translation, node: Node, x: Port) -> Port:
    return ops.mvn(x, t.vector([-1]), True, node.attrs["epsilon"], "inside_sqrt")
