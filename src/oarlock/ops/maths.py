"""Functions of one or two numbers that are made of the elementwise primitives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.ir.dtypes import FLOATS, INEXACT, NUMBERS, STORABLE, Array, Types, bool_, float32, working
from oarlock.ir.graph import TensorType, Value
from oarlock.ops.arguments import Number, need_type, round_to_float32
from oarlock.ops.base import Op
from oarlock.ops.creation import full_like
from oarlock.ops.elementwise import (
    absolute,
    bitwise_xor,
    cast,
    ceil,
    cos,
    equal,
    exp,
    floor,
    like,
    log,
    maximum,
    not_equal,
    sin,
    sqrt,
    tanh,
    where,
)
from oarlock.ops.reshaping import broadcast, common_shape
from oarlock.ops.samples import ANY, Drawn, case, data, index, positive, ungraded
from oarlock.ops.spelling import Legacy, Pir, spelled


class Derived(Op):
    """One NumPy call on the reference place, and elsewhere a formula that fuses like any other."""

    def __init__(
        self,
        name: str,
        function: Callable[[Array], Any],
        formula: Callable[[Value], Value],
        slope: Callable[[Value, Value], Number],
        domain: Drawn | None = None,
        types: Types = INEXACT,
    ) -> None:
        """`slope` takes the input and the result, and is 0 where no gradient passes.

        With a `domain` to sample, model files may name it.
        """
        self.name, self.function, self.formula, self.slope, self.types = name, function, formula, slope, types
        if domain:
            self.samples, self.spellings = [case(domain)], (Legacy(name, x="X"), Pir(name))
        super().__init__()

    def __call__(self, x: Value) -> Value:
        return self.bind(x)

    def infer(self, x: Value) -> TensorType:
        need_type(x, self.types, "the input")
        return x.type

    def ref(self, x: Array) -> Any:
        return self.function(x)

    def decompose(self, x: Value) -> Value:
        return cast(self.formula(cast(x, working(x.dtype))), x.dtype)

    def grad(self, g: Value, y: Value, x: Value) -> Value | None:
        slope = self.slope(x, y)
        return g * slope if isinstance(slope, Value) else None


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The lowest power comes first."""
    total = like(coefficients[-1], x)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def signbit(x: Value) -> Value:
    """True for -0.0 too."""
    return (x < 0) + (equal(x, 0) * (1 / x < 0)) if x.dtype in FLOATS else x < 0


def signed_like(size: Value, x: Value) -> Value:
    return where(signbit(x), -size, size)


def _log1p(x: Value) -> Value:
    """The quotient undoes the rounding of 1 + x."""
    rounded = x + 1
    return where(equal(rounded, 1) + equal(x, math.inf), x, log(rounded) * (x / (rounded - 1)))


def _expm1(x: Value) -> Value:
    half = tanh(x * 0.5)
    return where(absolute(x) < 1, half * 2 / (1 - half), exp(x) - 1)


def _half_exp(x: Value) -> Value:
    """exp(|x|) / 2, which is finite a little further than exp(|x|) is."""
    root = exp(absolute(x) * 0.5)
    return root * 0.5 * root


def _cosh(x: Value) -> Value:
    half = _half_exp(x)
    return half + 0.25 / half


def _atan(x: Value) -> Value:
    """Two halvings bring the angle below pi/8, where the series is short."""
    near = where(absolute(x) > 1, 1 / x, x)
    for _ in range(2):
        near = near / (sqrt(near * near + 1) + 1)
    terms = [4 * (-1) ** n / (2 * n + 1) for n in range(6 if x.dtype == float32 else 12)]
    angle = near * polynomial(near * near, terms)
    return where(absolute(x) > 1, sign(x) * (math.pi / 2) - angle, angle)


def _asinh(x: Value) -> Value:
    size = absolute(x)
    near = log1p(size + size * size / (sqrt(size * size + 1) + 1))
    return signed_like(where(size > 1e9, log(size) + math.log(2), near), x)


def _acosh(x: Value) -> Value:
    return where(x > 1e9, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


def _rint(x: Value) -> Value:
    """A half goes to the even neighbour."""
    low = floor(x)
    odd = not_equal(floor(low * 0.5) * 2, low)
    return where((x - low > 0.5) + equal(x - low, 0.5) * odd, ceil(x), low)


def _cathetus(x: Value) -> Value:
    return sqrt((1 - x) * (1 + x))


def _trunc(x: Value) -> Value:
    return where(x < 0, ceil(x), floor(x))


_UNIT, _WIDE = data(3, 11, low=-0.9, high=0.9), data(3, 11)
log1p = Derived("log1p", np.log1p, _log1p, lambda x, y: 1 / (x + 1), positive(3, 11))
expm1 = Derived("expm1", np.expm1, _expm1, lambda x, y: y + 1, _WIDE)
log2, log10 = (
    Derived(
        f"log{base}",
        getattr(np, f"log{base}"),
        lambda x, base=base: log(x) / math.log(base),  # type: ignore[misc]
        lambda x, y, base=base: 1 / (x * math.log(base)),  # type: ignore[misc]
        positive(3, 11),
    )
    for base in (2, 10)
)
tan = Derived("tan", np.tan, lambda x: sin(x) / cos(x), lambda x, y: y * y + 1, _UNIT)
atan = Derived("atan", np.arctan, _atan, lambda x, y: 1 / (x * x + 1), _WIDE)
asin = Derived("asin", np.arcsin, lambda x: atan(x / _cathetus(x)), lambda x, y: 1 / _cathetus(x), _UNIT)
acos = Derived(
    "acos", np.arccos, lambda x: atan(sqrt((1 - x) / (1 + x))) * 2, lambda x, y: -1 / _cathetus(x), _UNIT
)
sinh: Derived = Derived("sinh", np.sinh, lambda x: tanh(x) * _cosh(x), lambda x, y: cosh(x), _WIDE)
cosh: Derived = Derived("cosh", np.cosh, _cosh, lambda x, y: sinh(x), _WIDE)
asinh = Derived("asinh", np.arcsinh, _asinh, lambda x, y: 1 / sqrt(x * x + 1))
acosh = Derived("acosh", np.arccosh, _acosh, lambda x, y: 1 / sqrt(x * x - 1))
atanh = Derived("atanh", np.arctanh, lambda x: (log1p(x) - log1p(-x)) * 0.5, lambda x, y: 1 / (1 - x * x))
logit = Derived(
    "logit",
    lambda x: np.log(x / (1 - x)),
    lambda x: log(x / (1 - x)),
    lambda x, y: 1 / (x * (1 - x)),
    types=FLOATS,
)
rint = Derived("rint", np.rint, _rint, lambda x, y: 0)
_towards_zero = Derived("trunc", np.trunc, _trunc, lambda x, y: 0, types=FLOATS)
detach = Derived("detach", lambda x: x, lambda x: x, lambda x, y: 0, types=STORABLE)
"""Its input, through which no gradient passes."""


class Atan2(Op):
    name = "atan2"
    spellings = (Legacy("atan2", x="X1", y="X2"), Pir("atan2", "x y"))
    samples = (case(data(3, 11), data(3, 11)),)

    def __call__(self, x: Value, y: Value) -> Value:
        return self.bind(*broadcast(x, y))

    def infer(self, x: Value, y: Value) -> TensorType:
        need_type(x, FLOATS, "the inputs")
        need_type(y, [x.dtype], "the second input, like the first,")
        return TensorType(common_shape(x.shape, y.shape), x.dtype)

    def ref(self, x: Array, y: Array) -> Any:
        return np.arctan2(x, y)

    def decompose(self, x: Value, y: Value) -> Value:
        rise, run = (absolute(cast(side, working(x.dtype))) for side in (x, y))
        angle = atan(where(equal(rise, run), sign(rise), rise / run))
        return cast(signed_like(where(signbit(y), math.pi - angle, angle), x), x.dtype)

    def grad(self, g: Value, z: Value, x: Value, y: Value) -> list[Value]:
        share = g / (x * x + y * y)
        return [share * y, -share * x]


atan2 = Atan2()


@spelled(Legacy("sign", x="X"), Pir("sign"), samples=ANY)
def sign(x: Value) -> Value:
    need_type(x, NUMBERS, "the input")
    return where(isnan(x), math.nan, cast(x > 0, x.dtype) - cast(x < 0, x.dtype))


@spelled(Legacy("trunc", x="X"), Pir("trunc"), samples=ANY)
def trunc(x: Value) -> Value:
    return _towards_zero(x) if x.dtype in FLOATS else x


@spelled(Legacy("round", x="X"), Pir("round"), samples=ANY)
def round_to(x: Value, decimals: int = 0) -> Value:
    if x.dtype not in INEXACT:
        return x
    if decimals == 0:
        return rint(x)
    wide, unit = cast(x, working(x.dtype)), 10.0 ** abs(decimals)
    return cast(rint(wide * unit) / unit if decimals > 0 else rint(wide / unit) * unit, x.dtype)


@spelled(Legacy("isnan_v2", x="X"), Pir("isnan"), samples=ANY)
def isnan(x: Value) -> Value:
    return not_equal(x, x)


@spelled(Legacy("isinf_v2", x="X"), Pir("isinf"), samples=ANY)
def isinf(x: Value) -> Value:
    return equal(absolute(x), math.inf) if x.dtype in FLOATS else full_like(x, False, bool_)


@spelled(Legacy("isfinite_v2", x="X"), Pir("isfinite"), samples=ANY)
def isfinite(x: Value) -> Value:
    return equal(x * 0, 0)


@spelled(Legacy("bitwise_not", x="X"), Pir("bitwise_not"), samples=ANY)
def bitwise_not(x: Value) -> Value:
    return bitwise_xor(x, -1)


@spelled(
    Legacy("logical_xor", x="X", y="Y"), Pir("logical_xor", "x y"), samples=[case(data(3, 11), data(11))]
)
def logical_xor(x: Value, y: Value) -> Value:
    return not_equal(cast(x, bool_), cast(y, bool_))


@spelled(
    Legacy("masked_fill", "out", x="x", mask="mask", value="value"),
    Pir("masked_fill", "x mask value"),
    samples=[case(data(3, 11), index(3, 11, high=2, dtype="bool"), data()._replace(graded=False))],
)
def masked_fill(x: Value, mask: Value, value: Number) -> Value:
    return where(cast(mask, bool_), cast(value, x.dtype) if isinstance(value, Value) else value, x)


@spelled(
    Legacy("lerp", x="X", y="Y", weight="Weight"),
    Pir("lerp", "x y weight"),
    samples=[case(data(3, 11), data(3, 11), data(11))],
)
def lerp(x: Value, y: Value, weight: Number) -> Value:
    need_type(x, FLOATS, "the input")
    return x + (y - x) * weight


@spelled(Legacy("increment", x="X", value="step"), Pir("increment"), samples=ungraded(case(data(1), 2.0)))
def increment(x: Value, value: float = 1.0) -> Value:
    return x + (round_to_float32(value) if isinstance(value, float) else value)


def logaddexp(x: Value, y: Value) -> Value:
    tied = equal(x, y)
    return maximum(x, y) + log1p(exp(-absolute(where(tied, 0, x) - where(tied, 0, y))))
