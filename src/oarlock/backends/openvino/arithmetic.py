"""Builders for operators that work element by element."""

from __future__ import annotations

import math

import numpy as np
from openvino import opset13 as ops

from oarlock.backends.openvino.translation import Port, Translation, builds
from oarlock.compiler.patterns import invertible
from oarlock.compiler.sensitivity import LAYERS, reaches_output, reaches_step_function
from oarlock.ir.dtypes import FLOATS, INDICES, bool_
from oarlock.ir.graph import Node, Operation, Value
from oarlock.ops import activations
from oarlock.ops import elementwise as e

_ZERO = np.float32(0)
_NONCONVERTIBLE_DIVIDE = "nonconvertable_divide_0"
"""The key, in OpenVINO's spelling, of the attribute that keeps a division from becoming `x * (1 / y)`."""
_EXP_LIMIT = 88.0
"""OpenVINO's exp overflows from 88.38, and float32 only from 88.72."""
_SAME: dict[Operation, str] = {
    **{op: op.name for op in (e.absolute, e.floor, e.sqrt, e.log, e.sin, e.cos, e.tanh, e.sigmoid)},
    **{op: op.name for op in (e.maximum, e.minimum, e.equal, e.not_equal, e.less_equal, e.greater_equal)},
    **{e.ceil: "ceiling", e.less_than: "less", e.greater_than: "greater", e.where: "select"},
}
_LOGICAL: dict[Operation, str] = {
    **dict.fromkeys((e.add, e.bitwise_or), "logical_or"),
    **dict.fromkeys((e.multiply, e.bitwise_and), "logical_and"),
    e.bitwise_xor: "logical_xor",
}


def on_floats(node: Node) -> bool:
    return node.inputs[0].dtype in FLOATS


def as_float(x: Port) -> Port:
    return ops.convert(x, np.float32)


@builds(*_SAME)
def _same(t: Translation, node: Node, *inputs: Port) -> Port:
    if node.op is not e.where and node.inputs[0].dtype == bool_:
        inputs = tuple(map(as_float, inputs))
    return getattr(ops, _SAME[node.op])(*inputs)


@builds(e.exp)
def _exp(t: Translation, node: Node, x: Port) -> Port:
    if t.get_interval(node.inputs[0]).high <= _EXP_LIMIT:
        return ops.exp(x)
    is_large = ops.greater(x, np.float32(_EXP_LIMIT))
    factor = ops.select(is_large, np.float32(math.e), np.float32(1))
    return ops.multiply(ops.exp(ops.subtract(x, as_float(is_large))), factor)


@builds(e.erf)
def _erf(t: Translation, node: Node, x: Port) -> Port:
    """OpenVINO's erf has no relative accuracy near 0, which does not matter in GELU's 1 + erf(x)."""
    if all(consumer and consumer.op is e.add for consumer in t.graph.users[node.outputs[0]]):
        return ops.erf(x)
    slope = np.float32(2 / math.sqrt(math.pi))
    series = ops.multiply(x, ops.subtract(slope, ops.multiply(ops.multiply(x, x), slope / 3)))
    return ops.select(ops.less(ops.abs(x), np.float32(0.05)), series, ops.erf(x))


def _requires_exact_result(t: Translation, node: Node) -> bool:
    """Whether the last bit of the float result can change an output.

    Arithmetic between two layers is left for OpenVINO to fuse, except for a division before a step function.
    """
    (result,) = node.outputs
    if node.op is e.add and any(value.node and value.node.op in LAYERS for value in node.inputs):
        return False
    is_division, is_activation = node.op is e.divide, result in t.activations
    if reaches_output(t.graph, result) or (is_division and not is_activation):
        return True
    return (is_division or not is_activation) and reaches_step_function(t.graph, result)


def _add_barrier(x: Port) -> Port:
    """An identity that OpenVINO does not optimize away, so it can neither fold `x` nor contract it into an FMA."""
    barrier = ops.prelu(x, np.ones(1, np.float32))
    barrier.get_rt_info()["DisableConstantFolding_0"] = ""
    return barrier


def _build_exact(node: Node, *inputs: Port) -> Port:
    """OpenVINO otherwise reassociates constants, contracts to FMAs and multiplies by reciprocals."""
    operands = (
        port if value.data is None else _add_barrier(port)
        for value, port in zip(node.inputs, inputs, strict=True)
    )
    result = getattr(ops, node.op.name)(*operands)
    if node.op is e.divide:
        result.get_rt_info()[_NONCONVERTIBLE_DIVIDE] = ""
    return _add_barrier(result) if node.op is e.multiply else result


@builds(e.bitwise_and, e.bitwise_or, e.bitwise_xor)
def _bitwise(t: Translation, node: Node, x: Port, y: Port) -> Port:
    return getattr(ops, _LOGICAL[node.op] if node.outputs[0].dtype == bool_ else node.op.name)(x, y)


def _is_hard_gate(gate: Value, x: Value) -> bool:
    """Whether it is clip(x + 3, 0, 6)."""
    clip = gate.made_by(e.clip)
    shift = clip and (clip.attrs["low"], clip.attrs["high"]) == (0, 6) and clip.inputs[0].made_by(e.add)
    return bool(shift and shift.inputs[0] is x and np.array_equal(np.ravel(shift.inputs[1].data), [3]))  # type: ignore[arg-type]


@builds(e.add, e.subtract, e.multiply)
def _ring(t: Translation, node: Node, x: Port, y: Port) -> Port:
    dtype, operation = node.outputs[0].dtype, getattr(ops, node.op.name)
    if dtype == bool_:
        return _bitwise(t, node, x, y)
    if dtype in INDICES:
        t.need_exact(operation(as_float(x), as_float(y)))
    elif _requires_exact_result(t, node):
        return _build_exact(node, x, y)
    elif node.op is e.multiply and _is_hard_gate(*node.inputs[::-1]):
        # OpenVINO fuses this into a convolution, and would not find it among moved constants.
        return ops.multiply(ops.hswish(x), np.float32(6))
    return operation(x, y)


@builds(e.power, takes=on_floats)
def _power(t: Translation, node: Node, x: Port, y: Port) -> Port:
    base, exponent = map(t.get_interval, node.inputs)
    # OpenVINO rewrites this constant exponent to 1 / sqrt(x), which differs at -0 and -inf.
    return ops.power(x, _add_barrier(y) if exponent[:2] == (-0.5, -0.5) and base.low < 0 else y)


@builds(e.divide, e.floor_divide, e.remainder, takes=lambda node: node.op is e.divide or not on_floats(node))
def _division(t: Translation, node: Node, x: Port, y: Port) -> Port:
    if on_floats(node):
        dividend, divisor = (value.data for value in node.inputs)
        if dividend is not None and (dividend == 1).all():
            return ops.divide(x, y)  # Exact even when it is computed as a reciprocal.
        if _requires_exact_result(t, node) or (divisor is not None and not invertible(divisor)):
            return _build_exact(node, x, y)
        return ops.divide(x, y)
    x, y = as_float(x), as_float(y)
    t.doubt(ops.equal(y, _ZERO))
    # The quotient may come from a reciprocal, so the rest decides which way it rounds.
    nearest = ops.round(ops.divide(x, y), "half_to_even")
    rest = ops.subtract(x, ops.multiply(nearest, y))
    result = ops.subtract(nearest, as_float(ops.less(ops.multiply(rest, y), _ZERO)))
    if node.op is e.remainder:
        result = ops.subtract(x, ops.multiply(result, y))
    elif node.op is e.divide:
        cut = ops.logical_and(ops.less(result, _ZERO), ops.not_equal(rest, _ZERO))
        result = ops.add(result, as_float(cut))
    return ops.convert(result, node.outputs[0].dtype)


@builds(e.cast)
def _cast(t: Translation, node: Node, x: Port) -> Port:
    dtype = node.outputs[0].dtype
    if dtype == bool_:
        return ops.not_equal(as_float(x), _ZERO)
    if dtype in INDICES and on_floats(node):
        t.need_exact(x)
        x = ops.multiply(ops.floor(ops.abs(x)), ops.sign(x))
    return ops.convert(x, dtype)


@builds(e.clip)
def _clip(t: Translation, node: Node, x: Port) -> Port:
    low, high = node.attrs["low"], node.attrs["high"]
    if not on_floats(node):
        t.need_exact(clipped := ops.clamp(as_float(x), float(low), float(high)))
        return ops.convert(clipped, node.outputs[0].dtype)
    return ops.relu(x) if (low, high) == (0, math.inf) else ops.clamp(x, low, high)


@builds(activations.exact_gelu)
def _gelu(t: Translation, node: Node, x: Port) -> Port:
    return ops.gelu(x, "erf")
