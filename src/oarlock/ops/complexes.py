"""Complex tensors and their parts.

Compiled places have no complex types. Taking a part of what was just put together leaves none in the graph.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.ir.dtypes import COMPLEX, Array, float32, float64
from oarlock.ir.graph import TensorType, Value
from oarlock.ir.guards import need, same
from oarlock.ops.arguments import need_type
from oarlock.ops.base import Op
from oarlock.ops.creation import full_like
from oarlock.ops.elementwise import absolute, equal, maximum, sqrt, square, where
from oarlock.ops.maths import detach
from oarlock.ops.movement import stack, unbind
from oarlock.ops.reshaping import broadcast, common_shape, expand
from oarlock.ops.samples import ANY
from oarlock.ops.spelling import Legacy, Pir, spelled


class Join(Op):
    name = "complex"

    def __call__(self, real: Value, imag: Value) -> Value:
        parts = broadcast(real, imag)
        return self.bind(*(expand(part, common_shape(*(x.shape for x in parts))) for part in parts))

    def infer(self, real: Value, imag: Value) -> TensorType:
        need_type(real, [float32, float64], "the real part")
        need_type(imag, [real.dtype], "the imaginary part, like the real one,")
        return TensorType(real.shape, np.promote_types(real.dtype, np.complex64))

    def ref(self, real: Array, imag: Array) -> Array:
        joined = real.astype(np.promote_types(real.dtype, np.complex64))
        joined.imag = imag
        return joined

    def grad(self, g: Value, z: Value, x: Value, y: Value) -> list[Value]:
        return [real(g), -imag(g)]


class Part(Op):
    name = "part"

    def __call__(self, x: Value, imaginary: bool) -> Value:
        if x.dtype not in COMPLEX:
            return full_like(x, 0) if imaginary else x
        return node.inputs[imaginary] if (node := x.made_by(join)) else self.bind(x, imaginary=imaginary)

    def infer(self, x: Value, *, imaginary: bool) -> TensorType:
        return TensorType(x.shape, np.finfo(x.dtype).dtype)

    def ref(self, x: Array, *, imaginary: bool) -> Any:
        return x.imag if imaginary else x.real

    def grad(self, g: Value, y: Value, x: Value, *, imaginary: bool) -> Value:
        return join(full_like(g, 0), -g) if imaginary else join(g, full_like(g, 0))


join, _part = Join(), Part()


@spelled(Legacy("real", x="X"), Pir("real"), samples=ANY)
def real(x: Value) -> Value:
    return _part(x, False)


@spelled(Legacy("imag", x="X"), Pir("imag"), samples=ANY)
def imag(x: Value) -> Value:
    return _part(x, True)


def conj(x: Value) -> Value:
    return join(real(x), -imag(x)) if x.dtype in COMPLEX else x


def as_real(x: Value) -> Value:
    need_type(x, COMPLEX, "the input")
    return stack([real(x), imag(x)], -1)


def as_complex(x: Value) -> Value:
    need(x.ndim > 0 and same(x.shape[-1], 2), "the last axis must have size 2, got shape {}", x.shape)
    return join(*unbind(x, -1))


def hypot(x: Value, y: Value) -> Value:
    """Scaled so that no square overflows. Its gradient at zero is 0."""
    larger = detach(maximum(absolute(x), absolute(y)))
    unit = where((larger > 0) * (larger < np.inf), larger, 1)
    squares = square(x / unit) + square(y / unit)
    return where(equal(larger, 0), 0, sqrt(where(equal(larger, 0), 1, squares)) * unit)


@spelled(Legacy("abs", x="X"), Pir("abs"), samples=ANY)
def magnitude(x: Value) -> Value:
    return hypot(real(x), imag(x)) if x.dtype in COMPLEX else absolute(x)
