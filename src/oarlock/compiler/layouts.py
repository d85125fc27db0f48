"""Foresees which values kernels write channels last, so that a caller can take them as they lie."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from oarlock.ir.graph import Value, ordered
from oarlock.ops.conv import conv2d, filter_gradient, input_gradient
from oarlock.ops.linalg import matmul
from oarlock.ops.pool import pool2d, pool_gradient
from oarlock.ops.reshaping import reshape, transpose

ON_IMAGES = (conv2d, input_gradient, pool2d, pool_gradient)
_IN_OWN_ORDER = (reshape, transpose, matmul, filter_gradient)


def images_among(results: Sequence[Value], given: Collection[Value] = ()) -> set[Value]:
    """Of the values that the results are made from, when those `given` lie so. A wrong guess only costs a copy."""
    found = set(given)
    for node in ordered(results):
        if node.op in ON_IMAGES or (node.op not in _IN_OWN_ORDER and not found.isdisjoint(node.inputs)):
            found.update(value for value in node.outputs if value.ndim == 4)
    return found
