"""Interval analysis that finds where a float32 value can be infinite or NaN.

OpenVINO mishandles those in some operators. Runtime checks prevent fusion, so they are emitted only where this analysis
calls for them. It assumes that a sum or a layer of values below `ORDINARY_LIMIT` stays below that limit.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from oarlock.ir.dtypes import Array
from oarlock.ir.graph import Node
from oarlock.ops import elementwise as e
from oarlock.ops.activations import exact_gelu
from oarlock.ops.conv import conv2d
from oarlock.ops.linalg import matmul
from oarlock.ops.norms import softmax, standardize

ORDINARY_LIMIT = float(1 << 23)
OVERFLOW_LIMIT = 1e32
"""A sum of larger terms can overflow."""
UNDERFLOW_LIMIT = 1e-30
"""A smaller value can be flushed to zero."""


class Interval(NamedTuple):
    low: float
    high: float
    may_be_nan: bool = False

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def may_be_zero(self) -> bool:
        return self.low < UNDERFLOW_LIMIT and self.high > -UNDERFLOW_LIMIT

    @property
    def may_be_infinite(self) -> bool:
        return self.magnitude == math.inf


ORDINARY = Interval(-ORDINARY_LIMIT, ORDINARY_LIMIT)
UNBOUNDED = Interval(-math.inf, math.inf)
UNKNOWN = Interval(-math.inf, math.inf, may_be_nan=True)

_MONOTONIC_OPS = (
    *(e.add, e.subtract, e.multiply, e.divide, e.power, e.maximum, e.minimum),
    *(e.clip, e.floor, e.ceil, e.sqrt, e.exp, e.log, e.tanh, e.erf, e.sigmoid),
)
"""Monotonic in each operand, within the domain that `_infer_monotonic` checks."""


def measure_interval(array: Array) -> Interval:
    if not array.size:
        return ORDINARY
    low, high = float(array.min()), float(array.max())
    return UNKNOWN if math.isnan(low) else Interval(low, high)


def merge_intervals(intervals: Iterable[Interval]) -> Interval:
    lows, highs, nan_flags = zip(*intervals, strict=True)
    return Interval(min(lows), max(highs), any(nan_flags))


def infer_interval(node: Node, operands: list[Interval]) -> Interval:
    """The interval of `node`'s float result, from the intervals of its inputs."""
    result = _infer_from_bounds(node, operands)
    return result._replace(may_be_nan=result.may_be_nan or any(operand.may_be_nan for operand in operands))


def _infer_from_bounds(node: Node, operands: list[Interval]) -> Interval:
    x, kind = operands[0], node.attrs.get("kind")
    if node.op is e.divide and _is_fraction(node, *operands):
        return Interval(0, 1)
    if node.op in _MONOTONIC_OPS:
        return _infer_monotonic(node, operands)
    if node.op in (conv2d, matmul):
        product = x.magnitude * operands[1].magnitude
        limit = max(ORDINARY_LIMIT, product / ORDINARY_LIMIT)
        return Interval(-limit, limit) if product < OVERFLOW_LIMIT else UNKNOWN
    if node.op is e.absolute:
        return Interval(max(x.low, -x.high, 0), x.magnitude)
    if node.op in (e.sin, e.cos):
        return Interval(-1, 1, x.may_be_infinite)
    if node.op is exact_gelu:
        return Interval(-1, max(x.high, 0), x.may_be_infinite)
    if node.op is softmax:
        return Interval(0, 1)
    if node.op is standardize:
        return ORDINARY
    if node.op is e.cast:
        return x
    if kind in ("prod", "mul"):
        return UNKNOWN
    # The remaining operators select or add up elements of their float inputs.
    pairs = zip(node.inputs, operands, strict=True)
    x = merge_intervals(interval for value, interval in pairs if value.dtype == node.outputs[0].dtype)
    if kind not in ("sum", "add", "avg"):
        return x
    limit = max(x.magnitude, ORDINARY_LIMIT) if x.magnitude < OVERFLOW_LIMIT else math.inf
    return Interval(-limit if x.low < 0 else 0, limit if x.high > 0 else 0, limit == math.inf and x.low < 0)


def _is_fraction(node: Node, x: Interval, divisor: Interval) -> bool:
    """Whether `node` is x / (x + c) with finite x >= 0 and a constant c > 0, as in Mish."""
    total = node.inputs[1].made_by(e.add)
    if not total or total.inputs[0] is not node.inputs[0] or total.inputs[1].data is None:
        return False
    return (
        x.low >= 0 and not divisor.may_be_infinite and total.inputs[1].data.min(initial=1) > UNDERFLOW_LIMIT
    )


def _infer_monotonic(node: Node, operands: list[Interval]) -> Interval:
    x, y = operands[0], operands[-1]
    if (node.op is e.divide and y.may_be_zero) or (node.op in (e.power, e.sqrt, e.log) and x.low < 0):
        return UNKNOWN
    if node.op is e.multiply and node.inputs[0] is node.inputs[1]:
        operands = [Interval(max(x.low, -x.high, 0), x.magnitude)] * 2
    elif node.op is e.multiply and any(a.may_be_zero and b.may_be_infinite for a, b in ((x, y), (y, x))):
        return UNKNOWN
    with np.errstate(all="ignore"):
        corners = np.array(list(itertools.product(*(operand[:2] for operand in operands))), np.float32)
        corners[np.abs(corners) < UNDERFLOW_LIMIT] = 0
    (results,) = node.op.evaluate(list(corners.T), node.attrs, node.types)
    return measure_interval(results)
