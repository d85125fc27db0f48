"""Gives a result another gradient than its formula has, as Paddle's fused operators do."""

from __future__ import annotations

from oarlock.ir.dtypes import Array
from oarlock.ir.graph import TensorType, Value
from oarlock.ops.base import Op


class _Steered(Op):
    name = "steered"

    def infer(self, y: Value, x: Value, slope: Value) -> TensorType:
        return y.type

    def ref(self, y: Array, x: Array, slope: Array) -> Array:
        return y

    def decompose(self, y: Value, x: Value, slope: Value) -> Value:
        return y

    def grad(self, g: Value, result: Value, y: Value, x: Value, slope: Value) -> list[Value | None]:
        return [None, g * slope]


with_slope = _Steered().bind
"""Takes y, x and a slope. It gives y, whose gradient goes to x alone, times the slope."""
