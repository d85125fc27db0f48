"""Arithmetic, comparison and logic, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.errors import OperatorError
from oarlock.ir import dims
from oarlock.ir.dtypes import (
    COMPLEX,
    FLOATS,
    INEXACT,
    INTEGERS,
    NUMBERS,
    STORABLE,
    Array,
    DType,
    Types,
    as_dtype,
    bool_,
    float64,
    promoted_type,
)
from oarlock.ir.graph import TensorType, Value, constant
from oarlock.ir.guards import need
from oarlock.ops.arguments import Number, need_type, number, round_to_float32
from oarlock.ops.base import Op
from oarlock.ops.reshaping import broadcast, common_shape, expand, reshape
from oarlock.ops.samples import ANY, Drawn, case, data, index, positive
from oarlock.ops.spelling import Legacy, Pir, spelled

DIVISION_BY_ZERO = "integer division by zero"
_FIELD = NUMBERS | COMPLEX


class Elementwise(Op):
    """Its operands have one rank, and broadcast only where a size is the number 1."""

    def infer(self, *inputs: Any, **attrs: Any) -> TensorType:
        return TensorType(common_shape(*(value.shape for value in inputs)), self.result(*inputs, **attrs))

    def result(self, *inputs: Any, **attrs: Any) -> DType:
        """Checks the operands' types and gives the result's."""
        raise NotImplementedError


class Unary(Elementwise):
    def __init__(
        self,
        name: str,
        function: Callable[[Array], Any],
        slope: Callable[[Value, Value], Number],
        types: Types = INEXACT,
        domain: Drawn | None = None,
        spelt: bool = True,
    ) -> None:
        """`slope` takes the input and the result."""
        self.name, self.function, self.slope, self.types = name, function, slope, types
        self.samples = [case(domain)] if domain else ANY
        self.spellings = (Legacy(name, x="X"), Pir(name)) if spelt else ()
        super().__init__()

    def __call__(self, x: Value) -> Value:
        return self.bind(x)

    def result(self, x: Value) -> DType:
        need_type(x, self.types, "the input")
        return x.dtype

    def ref(self, x: Array) -> Any:
        return self.function(x)

    def grad(self, g: Value, y: Value, x: Value) -> Value:
        return _sloped(g, self.slope(x, y))


class Binary(Elementwise):
    def __init__(
        self,
        name: str,
        legacy: str,
        function: Callable[[Array, Array], Any],
        slopes: Callable[[Value, Value, Value], tuple[Number, Number]] = lambda x, y, z: (0, 0),
        types: Types = NUMBERS,
        gives: DType | None = None,
        symbolic: Callable[[dims.Dim, dims.Dim], dims.Dim] | None = None,
    ) -> None:
        self.name, self.function, self.types, self.gives, self.symbolic = (
            name,
            function,
            types,
            gives,
            symbolic,
        )
        self.spellings = (Legacy(legacy, x="X", y="Y"), Pir(name, "x y"))
        self.slopes, self.samples = slopes, [case(positive(2, 1, 11), positive(3, 11))]
        Value.arithmetic[name] = self
        super().__init__()

    def __call__(self, x: Number, y: Number, axis: int = -1) -> Value:
        """The legacy `axis` says where in the longer shape the shorter one starts."""
        x, y = _promoted(x, y)
        if axis != -1 and x.ndim != y.ndim:
            rank, gap = max(x.ndim, y.ndim), abs(x.ndim - y.ndim)
            need(0 <= axis <= rank, "the axis must be -1 or lie in [0, {}], got {}", rank, axis)
            x, y = (v if v.ndim == rank else _placed(v, gap - axis) for v in (x, y))
        return self.bind(*broadcast(x, y))

    def result(self, x: Value, y: Value) -> DType:
        need_type(y, [x.dtype], "the second input, like the first,")
        need_type(x, self.types, "the inputs")
        return x.dtype if self.gives is None else self.gives

    def ref(self, x: Array, y: Array) -> Any:
        return self.function(x, y)

    def on_sizes(self, x: Array, y: Array) -> Any:
        divides = self.name in ("floor_divide", "remainder")
        if self.symbolic is None or (divides and not all(dims.never_negative(d - 1) for d in y.flat)):
            return None
        return np.frompyfunc(self.symbolic, 2, 1)(x, y)

    def grad(self, g: Value, z: Value, x: Value, y: Value) -> list[Value]:
        return [_sloped(g, slope) for slope in self.slopes(x, y, z)]


def _sloped(g: Value, slope: Number) -> Value:
    return g if slope == 1 else full_of(g, 0) if slope == 0 else g * slope


def full_of(x: Value, value: float) -> Value:
    return expand(like(value, x), x.shape)


def _placed(x: Value, ones_after: int) -> Value:
    """Paddle drops the trailing ones of a shape that would run past the end of the longer one."""
    return reshape.to(x, x.shape + (1,) * ones_after if ones_after >= 0 else x.shape[:ones_after])


def _promoted(x: Number, y: Number) -> tuple[Value, Value]:
    """A Python number takes the other operand's type, and two float types meet at the wider."""
    if not isinstance(x, Value):
        assert isinstance(y, Value)
        return like(x, y), y
    if not isinstance(y, Value):
        return x, like(y, x)
    if x.dtype != y.dtype and x.dtype in INEXACT and y.dtype in INEXACT:
        wider = promoted_type(x.dtype, y.dtype)
        return cast(x, wider), cast(y, wider)
    return x, y


def like(value: Number, x: Value) -> Value:
    """A number, or a tensor of one element, as a 0-D tensor of x's type."""
    if isinstance(value, Value):
        return cast(reshape.to(value, ()), x.dtype)
    return cast(constant(value), x.dtype)


class Cast(Elementwise):
    """A float that an integer type cannot hold saturates, and NaN gives 0."""

    name = "cast"
    spellings = (Legacy("cast", x="X", dtype="out_dtype"), Pir("cast"))
    samples = (
        case(data(3, 11), 6),
        case(positive(3, 11), 2),
    )

    def __call__(self, x: Value, dtype: object) -> Value:
        return x if as_dtype(dtype) == x.dtype else self.bind(x, dtype=as_dtype(dtype))

    def result(self, x: Value, *, dtype: DType) -> DType:
        return dtype

    def ref(self, x: Array, *, dtype: DType) -> Array:
        if x.dtype in COMPLEX and dtype in NUMBERS:
            x = x.real
        if x.dtype not in FLOATS or dtype not in INTEGERS:
            return x
        # Narrow types wrap around from int32, as they do in Paddle.
        limits = np.iinfo(np.int64 if dtype.itemsize == 8 else np.int32)
        inside = np.where(np.abs(x) < limits.max, x, 0).astype(limits.dtype)
        return np.where(x >= limits.max, limits.max, np.where(x <= limits.min + 1, limits.min, inside))

    def on_sizes(self, x: Array, *, dtype: DType) -> Array:
        return x

    def grad(self, g: Value, y: Value, x: Value, *, dtype: DType) -> Value:
        return g


class Clip(Elementwise):
    """Limits x to [low, high]. NaN stays NaN."""

    name = "clip"
    spellings = (Legacy("clip", x="X", min="Min min", max="Max max"), Pir("clip", "x min max"))
    samples = (case(data(3, 11), 1.0, 2.0),)

    def __call__(self, x: Value, min: Number = -math.inf, max: Number = math.inf) -> Value:
        if any(isinstance(limit, Value) and limit.data is None for limit in (min, max)):
            return minimum(maximum(x, like(min, x)), like(max, x))
        low, high = (_held_by(x, number(limit, "a limit")) for limit in (min, max))
        need(low <= high, "min must not exceed max, got {} and {}", low, high)
        return self.bind(x, low=low, high=high, closed=True)

    def open(self, x: Value, low: float, high: float = math.inf) -> Value:
        """As activations clip: no gradient passes at the limits themselves."""
        return self(x, low, high) if x.dtype not in FLOATS else self.bind(x, low=low, high=high, closed=False)

    def result(self, x: Value, *, low: float, high: float, closed: bool) -> DType:
        need_type(x, NUMBERS, "the input")
        return x.dtype

    def ref(self, x: Array, *, low: float, high: float, closed: bool) -> Any:
        return np.clip(x, low, high)

    def grad(self, g: Value, y: Value, x: Value, *, low: float, high: float, closed: bool) -> Value:
        return where(equal(x, y) if closed else (y > low) * (y < high), g, 0)


def _held_by(x: Value, limit: float) -> float:
    """The nearest number that x's type has."""
    if x.dtype in INTEGERS:
        limit = min(max(limit, np.iinfo(x.dtype).min), np.iinfo(x.dtype).max)
    return number(like(limit, x), "a limit")


class Where(Elementwise):
    name = "where"
    spellings = (Legacy("where", condition="Condition", x="X", y="Y"), Pir("where", "condition x y"))
    samples = (case(index(3, 11, high=2, dtype="bool"), data(3, 11), data(3, 11)),)

    def __call__(self, condition: Value, x: Number, y: Number) -> Value:
        return self.bind(*broadcast(condition, *_promoted(x, y)))

    def result(self, condition: Value, x: Value, y: Value) -> DType:
        need_type(condition, [bool_], "the condition")
        need_type(y, [x.dtype], "the second choice, like the first,")
        return x.dtype

    def ref(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)

    def grad(self, g: Value, z: Value, condition: Value, x: Value, y: Value) -> list[Value | None]:
        return [None, where(condition, g, 0), where(condition, 0, g)]


def _divisor(y: Array) -> Array:
    if y.dtype in INTEGERS and not y.all():
        raise OperatorError(DIVISION_BY_ZERO)
    return y


def _divide(x: Array, y: Array) -> Any:
    """Integers are truncated towards zero."""
    return (x - np.fmod(x, _divisor(y))) // y if x.dtype in INTEGERS else x / y


def _power(x: Array, y: Array) -> Any:
    return x**y if x.dtype in INEXACT else cast.ref(np.rint(x.astype(float64) ** y), dtype=x.dtype)


def _power_slopes(x: Value, y: Value, z: Value) -> tuple[Value, Value]:
    """Where the formulas give 0 times infinity, the slope is 0."""
    flat = where(equal(y, 0), equal(x, 0), equal(z, 0))
    return where(equal(y, 0), 0, y * power(x, y - 1)), where(flat, 0, z * log(x))


def _extreme_slopes(x: Value, y: Value, z: Value) -> tuple[Value, Value]:
    """A tie shares the gradient."""
    first = where(equal(x, y), 0.5, cast(equal(x, z), x.dtype))
    return first, 1 - first


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


cast, clip, where = Cast(), Clip(), Where()

add = Binary("add", "elementwise_add", np.add, lambda x, y, z: (1, 1), STORABLE, symbolic=lambda a, b: a + b)
subtract = Binary(
    "subtract", "elementwise_sub", np.subtract, lambda x, y, z: (1, -1), _FIELD, symbolic=lambda a, b: a - b
)
multiply = Binary(
    "multiply", "elementwise_mul", np.multiply, lambda x, y, z: (y, x), STORABLE, symbolic=lambda a, b: a * b
)
divide = Binary("divide", "elementwise_div", _divide, lambda x, y, z: (1 / y, -z / y), _FIELD)
floor_divide = Binary(
    "floor_divide", "elementwise_floordiv", lambda x, y: x // _divisor(y), symbolic=dims.floor_div
)
remainder = Binary(
    "remainder",
    "elementwise_mod",
    lambda x, y: x % _divisor(y),
    lambda x, y, z: (1, -floor_divide(x, y)),
    symbolic=lambda a, b: a % b,
)
power = Binary("elementwise_pow", "elementwise_pow", _power, _power_slopes, _FIELD)
maximum = Binary("maximum", "elementwise_max", np.maximum, _extreme_slopes, symbolic=dims.maximum)
minimum = Binary("minimum", "elementwise_min", np.minimum, _extreme_slopes, symbolic=dims.minimum)

equal, not_equal, less_than, less_equal, greater_than, greater_equal = (
    Binary(name, name, getattr(np, name.removesuffix("_than")), types=STORABLE, gives=bool_)
    for name in ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
)

bitwise_and, bitwise_or, bitwise_xor = (
    Binary(name, name, getattr(np, name), types=INTEGERS | Types("bool"))
    for name in ("bitwise_and", "bitwise_or", "bitwise_xor")
)

absolute = Unary(
    "abs", np.abs, lambda x, y: cast(x > 0, x.dtype) - cast(x < 0, x.dtype), NUMBERS, spelt=False
)
floor = Unary("floor", np.floor, lambda x, y: 0, FLOATS)
ceil = Unary("ceil", np.ceil, lambda x, y: 0, FLOATS)
sqrt = Unary("sqrt", np.sqrt, lambda x, y: 0.5 / y, domain=positive(3, 11))
exp = Unary("exp", np.exp, lambda x, y: y)
log = Unary("log", np.log, lambda x, y: 1 / x, domain=positive(3, 11))
sin: Unary = Unary("sin", np.sin, lambda x, y: cos(x))
cos: Unary = Unary("cos", np.cos, lambda x, y: -sin(x))
tanh = Unary("tanh", np.tanh, lambda x, y: 1 - y * y)
erf = Unary(
    "erf", np.vectorize(math.erf, otypes=[float]), lambda x, y: exp(-x * x) * (2 / math.sqrt(math.pi)), FLOATS
)
sigmoid = Unary("sigmoid", _sigmoid, lambda x, y: y * (1 - y))


@spelled(
    Legacy("logical_and", x="X", y="Y"), Pir("logical_and", "x y"), samples=[case(data(3, 11), data(11))]
)
def logical_and(x: Value, y: Value) -> Value:
    return cast(x, bool_) * cast(y, bool_)


@spelled(Legacy("logical_or", x="X", y="Y"), Pir("logical_or", "x y"), samples=[case(data(3, 11), data(11))])
def logical_or(x: Value, y: Value) -> Value:
    return cast(x, bool_) + cast(y, bool_)


@spelled(Legacy("logical_not", x="X"), Pir("logical_not"), samples=ANY)
def logical_not(x: Value) -> Value:
    return equal(x, 0)


@spelled(Legacy("square", x="X"), Pir("square"), samples=ANY)
def square(x: Value) -> Value:
    return x * x


@spelled(Legacy("reciprocal", x="X"), Pir("reciprocal"), samples=[case(positive(3, 11))])
def reciprocal(x: Value) -> Value:
    need_type(x, INEXACT, "the input")
    return 1 / x


@spelled(Legacy("rsqrt", x="X"), Pir("rsqrt"), samples=[case(positive(3, 11))])
def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


@spelled(
    Legacy("pow", x="X", y="FactorTensor factor"),
    Pir("pow"),
    samples=[case(data(3, 11), 3.0), case(positive(3, 11), 4.0)],
)
def pow_scalar(x: Value, y: Number = 1.0) -> Value:
    if not isinstance(y, Value) and y in (1, 2, 3):
        return x if y == 1 else x * pow_scalar(x, y - 1)
    return power(x, like(round_to_float32(y), x))


@spelled(
    Legacy("scale", x="X", scale="ScaleTensor scale"),
    Pir("scale", "x scale"),
    samples=[case(data(3, 11), 2.0, 1.0), case(data(3), 2.0, 1.0, False)],
)
def scale(x: Value, scale: Number = 1.0, bias: float = 0.0, bias_after_scale: bool = True) -> Value:
    factor = like(scale, x)
    if bias and not bias_after_scale:
        x = x + bias
    if factor.data is None or factor.data != 1:
        x = x * factor
    return x + bias if bias and bias_after_scale else x


@spelled(
    Legacy("sum", inputs="*X"), Pir("add_n", "inputs"), samples=[case([data(3, 4), data(3, 4), data(3, 4)])]
)
def add_n(inputs: list[Value]) -> Value:
    need(len(inputs) > 0, "there must be at least one input")
    return sum(inputs[1:], inputs[0])
