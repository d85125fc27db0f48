"""Running sums, products and extremes along an axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock.ir.dtypes import COMPLEX, FLOATS, NUMBERS, Array, int64
from oarlock.ir.graph import TensorType, Value
from oarlock.ops.arguments import Ints, need_type, wrap_axis
from oarlock.ops.base import Op
from oarlock.ops.creation import full_like, positions
from oarlock.ops.elementwise import cast, equal, exp, log, where
from oarlock.ops.indexing import put_along_axis
from oarlock.ops.maths import isnan
from oarlock.ops.movement import flip, narrow, pad_axis
from oarlock.ops.reshaping import reshape, with_rank
from oarlock.ops.samples import case, data
from oarlock.ops.spelling import Legacy, Pir, spelled

_STEPS: dict[str, Any] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "logsumexp": np.logaddexp,
}


class Scan(Op):
    """Each element is combined with all those before it."""

    name = "scan"

    def __call__(
        self, x: Value, kind: str, axis: Ints, exclusive: bool = False, reverse: bool = False
    ) -> Value:
        along, line = wrap_axis(axis, x.ndim), with_rank(x, 1)
        line = flip(line, along) if reverse else line
        if exclusive:
            neutral = {"sum": 0, "prod": 1, "logsumexp": -math.inf}[kind]
            line = narrow(pad_axis(line, along, 1, 0, neutral), along, 0, line.shape[along])
        line = self.bind(line, kind=kind, axis=along)
        return reshape.to(flip(line, along) if reverse else line, x.shape)

    def infer(self, x: Value, *, kind: str, axis: int) -> TensorType:
        need_type(x, FLOATS if kind == "logsumexp" else NUMBERS | COMPLEX, "the input")
        return x.type

    def ref(self, x: Array, *, kind: str, axis: int) -> Any:
        return _STEPS[kind].accumulate(x, axis)

    def grad(self, g: Value, y: Value, x: Value, *, kind: str, axis: int) -> Value:
        def onwards(terms: Value, kind: str = "sum") -> Value:
            return self(terms, kind, axis, reverse=True)

        if kind == "sum":
            return onwards(g)
        if kind == "prod":
            # The first zero of a line gets the product of the other factors, and what follows it gets nothing.
            zeros = self(cast(equal(x, 0), int64), "sum", axis)
            first = equal(x, 0) * equal(zeros, 1)
            others = onwards(g * self(where(first, 1, x), "prod", axis))
            return where(first, others, onwards(g * y) / where(zeros > 0, 1, x))
        if kind == "logsumexp":
            rising, falling = (
                exp(onwards(where(side > 0, log(side) - y, -math.inf), kind) + x) for side in (g, -g)
            )
            return rising - falling
        return put_along_axis(full_like(x, 0), source_of_extreme(x, y, axis), g, axis, "add")


scan = Scan()


def source_of_extreme(x: Value, running: Value, axis: int) -> Value:
    """The last index at which each running extreme was met."""
    return scan(where(equal(x, running) + isnan(x), positions(x, axis), 0), "max", axis)


@spelled(
    Legacy("cumsum", x="X"),
    Pir("cumsum", "x axis"),
    samples=[case(data(3, 11), -1), case(data(4, 19), 0, False, True, True)],
)
def cumsum(
    x: Value, axis: Ints = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Value:
    line = reshape.to(x, (x.size,)) if flatten else x
    return scan(line, "sum", 0 if flatten else axis, exclusive, reverse)


@spelled(Legacy("cumprod", x="X"), Pir("cumprod"), samples=[case(data(3, 4), 1)])
def cumprod(x: Value, dim: int = -1, exclusive: bool = False, reverse: bool = False) -> Value:
    return scan(x, "prod", dim, exclusive, reverse)
