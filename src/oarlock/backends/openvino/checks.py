"""Runtime checks for the non-finite values that OpenVINO would replace with a finite result."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from openvino import opset13 as ops

from oarlock.backends.openvino.intervals import Interval
from oarlock.compiler.patterns import MODERATE
from oarlock.compiler.sensitivity import LAYERS, is_step_function
from oarlock.ir.graph import Node, Value
from oarlock.ops import elementwise as e
from oarlock.ops.norms import softmax

if TYPE_CHECKING:
    from oarlock.backends.openvino.translation import Port, Translation

_NAN_PRESERVING_OPS = (e.add, e.subtract, e.multiply, e.divide, e.absolute, e.sqrt, e.where)


def add_input_checks(t: Translation, node: Node) -> None:
    """A run that fails a check is repeated on `cpu`, so later nodes can rely on the narrowed interval."""
    if node.op is softmax:
        _check_softmax_input(t, node.inputs[0], node.attrs["axis"])
        return
    for value in node.inputs:
        interval = t.get_interval(value)
        if (
            node.op in LAYERS
            and value.data is None
            and (interval.may_be_nan or interval.magnitude > MODERATE)
        ):
            t.doubt(ops.logical_not(ops.less(ops.abs(t.port(value)), np.float32(MODERATE))))
            t.intervals[value] = Interval(*np.clip(interval[:2], -MODERATE, MODERATE).tolist())
        elif interval.may_be_nan and not _preserves_nan(node):
            t.doubt(ops.not_equal(t.port(value), t.port(value)))
            t.intervals[value] = interval._replace(may_be_nan=False)


def _preserves_nan(node: Node) -> bool:
    return (
        node.op in _NAN_PRESERVING_OPS
        or is_step_function(node)
        or getattr(node.op, "moves_only", False)
        or node.attrs.get("kind") in ("sum", "prod", "avg")
    )


def _check_softmax_input(t: Translation, x: Value, axis: int) -> None:
    """Softmax is NaN on a row that contains NaN or +inf, or only -inf."""
    interval = t.get_interval(x)
    if not (interval.may_be_nan or interval.may_be_infinite):
        return
    mask = _extract_mask(t, x)
    if interval.may_be_nan or interval.high == math.inf:
        t.doubt(ops.logical_not(ops.less(mask, np.float32(math.inf))))
    t.doubt(ops.reduce_logical_and(ops.equal(mask, np.float32(-math.inf)), t.vector([axis])))
    t.intervals[x] = interval._replace(may_be_nan=False)


def _extract_mask(t: Translation, x: Value) -> Port:
    """`x` with its finite terms replaced by zeros, so that a check does not read the fused attention scores."""
    interval = t.get_interval(x)
    if not interval.may_be_nan and interval.magnitude < MODERATE**2:
        return ops.constant(np.zeros((1,) * x.ndim, np.float32))
    if node := x.made_by(e.add):
        return ops.add(*(_extract_mask(t, term) for term in node.inputs))
    if node := x.made_by(e.where):
        return ops.select(t.port(node.inputs[0]), *(_extract_mask(t, branch) for branch in node.inputs[1:]))
    return t.port(x)
