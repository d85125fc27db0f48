"""Arithmetic, element by element."""

from __future__ import annotations

from functools import partial
from math import inf, pi
from math import log as natural_log
from math import nan as not_a_number
from typing import Any

from oarlock.errors import OperandTypeError
from oarlock.ir.dtypes import COMPLEX, FLOATS, INEXACT, INTEGERS, NUMBERS, bool_, float32, float64
from oarlock.ir.graph import Value
from oarlock.ir.guards import need
from oarlock.ops import complexes, elementwise, maths, rare, special
from oarlock.ops.arguments import Number, need_choice, need_type
from oarlock.ops.elementwise import cast, equal, where
from oarlock.ops.precision import rounded_once
from oarlock.ops.spelling import LEGACY
from oarlock.paddle import dtypes
from oarlock.paddle.api import Aliasing, Function, api, each, insist, public, view_api
from oarlock.paddle.tensor.promotion import binary, operator
from oarlock.paddle.writing import overwrite
from oarlock.runtime.dispatch import Mode, apply, is_tensor
from oarlock.runtime.eager import KINDS


def _unary(op: Function, on_floats: bool = True) -> Function:
    def unary(x: Value) -> Value:
        result: Value = op(dtypes.real(x) if on_floats else x)
        return result

    unary.__name__ = getattr(op, "name", None) or op.__name__.lstrip("_")
    return api(unary)


def _keeping_type(op: Function) -> Function:
    return _unary(op, on_floats=False)


sqrt, rsqrt, reciprocal = each(_unary, elementwise.sqrt, elementwise.rsqrt, elementwise.reciprocal)
exp, log, sin, cos = each(_unary, elementwise.exp, elementwise.log, elementwise.sin, elementwise.cos)
tanh, erf, sigmoid = each(_unary, elementwise.tanh, elementwise.erf, elementwise.sigmoid)
expm1, log1p, log2, log10 = each(_unary, maths.expm1, maths.log1p, maths.log2, maths.log10)
tan, asin, acos, atan = each(_unary, maths.tan, maths.asin, maths.acos, maths.atan)
sinh, cosh, asinh, acosh, atanh = each(_unary, maths.sinh, maths.cosh, maths.asinh, maths.acosh, maths.atanh)
erfinv, lgamma, i0e, i1e = each(_unary, special.erfinv, rare.lgamma, rare.i0e, rare.i1e)
absolute, square, conj = each(_keeping_type, complexes.magnitude, elementwise.square, complexes.conj)
real, imag = each(view_api, complexes.real, complexes.imag)
gammaln = lgamma


@api
def floor(x: Value) -> Value:
    return x if x.dtype in INTEGERS else elementwise.floor(x)


@api
def ceil(x: Value) -> Value:
    return x if x.dtype in INTEGERS else elementwise.ceil(x)


@api
def trunc(input: Value) -> Value:
    return maths.trunc(input)


rounded = api(maths.round_to)


@api
def frac(x: Value) -> Value:
    need_type(x, NUMBERS, "x")
    return x - maths.trunc(x)


@api
def sign(x: Value) -> Value:
    if x.dtype not in COMPLEX:
        return maths.sign(x)
    return where(equal(x, 0), 0, x / where(equal(x, 0), 1, complexes.magnitude(x)))


@api
def sgn(x: Value) -> Value:
    need_type(x, INEXACT, "x")
    result: Value = sign(x)
    return result


@api
def neg(x: Value) -> Value:
    return -x


@api
def negative(x: Value) -> Value:
    need_type(x, NUMBERS | COMPLEX, "x")
    return -x


@partial(api, views=True, get_aliasing=lambda x: Aliasing.IDENTITY)
def positive(x: Value) -> Value:
    need_type(x, NUMBERS | COMPLEX, "x")
    return x


@api
def angle(x: Value) -> Value:
    x = dtypes.real(x)
    if x.dtype in COMPLEX:
        return maths.atan2(complexes.imag(x), complexes.real(x))
    return where(maths.isnan(x), not_a_number, cast(x < 0, x.dtype) * pi)


@_unary
def rad2deg(x: Value) -> Value:
    return x * (180 / pi)


@_unary
def deg2rad(x: Value) -> Value:
    return x * (pi / 180)


@api
@rounded_once
def sinc(x: Value) -> Value:
    need_type(x, INEXACT, "x")
    turned = where(equal(x, 0), 1, x) * pi
    ratio = elementwise.sin(turned) / turned
    return where(equal(x, 0) + maths.isnan(ratio), 1, ratio)


@api
def stanh(x: Value, scale_a: float = 0.67, scale_b: float = 1.7159) -> Value:
    return elementwise.tanh(dtypes.real(x) * scale_a) * scale_b


@api
def logit(x: Value, eps: float | None = None) -> Value:
    x = elementwise.clip(dtypes.real(x), eps, 1 - eps) if eps else dtypes.real(x)
    return maths.logit(x)


@_unary
def digamma(x: Value) -> Value:
    return rare.polygamma(x, n=0)


@api
def polygamma(x: Value, n: int) -> Value:
    need(isinstance(n, int) and n >= 0, "n must be an integer from 0, got {}", n, error=OperandTypeError)
    return rare.polygamma(dtypes.real(x), n=n)


@api
def multigammaln(x: Value, p: int) -> Value:
    insist(p >= 1, "p must be at least 1, got {}", p)
    return elementwise.add_n([rare.lgamma(x - step / 2) for step in range(p)]) + p * (
        p - 1
    ) / 4 * natural_log(pi)


@_unary
def i0(x: Value) -> Value:
    return rare.i0e(x) * elementwise.exp(elementwise.absolute(x))


@_unary
def i1(x: Value) -> Value:
    return rare.i1e(x) * elementwise.exp(elementwise.absolute(x))


@api
def nan_to_num(x: Value, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Value:
    insist(x.dtype in FLOATS, "x must hold floats, got {}", x.dtype)
    largest = vars(dtypes.finfo(x.dtype))["max"]
    x = where(equal(x, inf), largest if posinf is None else posinf, where(maths.isnan(x), nan, x))
    return where(equal(x, -inf), -largest if neginf is None else neginf, x)


@api
def frexp(x: Value) -> tuple[Value, Value]:
    need_type(x, [float32, float64], "x")
    wide = cast(x, float64)
    guess = where(equal(x, 0) + maths.isinf(x), 0, elementwise.floor(maths.log2(elementwise.absolute(wide))))
    guess = maths.detach(guess)
    scaled = wide / elementwise.power(2, guess)
    over = elementwise.absolute(scaled) >= 1
    return cast(where(over, scaled * 0.5, scaled), x.dtype), cast(guess + cast(over, float64), x.dtype)


@api
def scale(
    x: Value, scale: Number = 1.0, bias: float = 0.0, bias_after_scale: bool = True, act: str | None = None
) -> Value:
    y = elementwise.scale(x, scale, bias, bias_after_scale)
    need(act is None or act in LEGACY, "there is no activation {!r}", act)
    return y if act is None else LEGACY[act][0].function(y)


@api
def clip(x: Value, min: Number | None = None, max: Number | None = None) -> Value:
    if x.dtype in INTEGERS and any(
        limit.dtype in FLOATS if isinstance(limit, Value) else isinstance(limit, float)
        for limit in (min, max)
    ):
        x = cast(x, float32)
    # As in Paddle, a missing limit is the largest finite number.
    most = vars(dtypes.finfo(x.dtype))["max"] if x.dtype in FLOATS else inf
    return elementwise.clip(x, -most if min is None else min, most if max is None else max)


@public
def increment(x: Any, value: float = 1.0) -> Any:
    need(x.size in (1, -1), "x must hold one element, got shape {}", x.shape)
    target = x.detach() if type(x) in KINDS and not Mode.capturing else x
    overwrite(target, apply(maths.increment, (target, value)))
    return x


def _divide(x: Value, y: Value) -> Value:
    return x / y if x.dtype in INEXACT else cast(x, float32) / cast(y, float32)


def _trunc_divide(x: Value, y: Value) -> Value:
    return maths.trunc(x / y)


plus, minus, times = each(operator, elementwise.add, elementwise.subtract, elementwise.multiply)
over, _truncated, raised = each(operator, _divide, _trunc_divide, elementwise.power)
multiply, remainder = public(times), binary(elementwise.remainder)
floor_divide, maximum, minimum = (
    binary(op, yielding=False) for op in (elementwise.floor_divide, elementwise.maximum, elementwise.minimum)
)
mul, mod, floor_mod, clamp = multiply, remainder, remainder, clip


@public
def add(x: Any, y: Any, *, alpha: float = 1) -> Any:
    return plus(x, y if alpha == 1 else y * alpha)


@public
def subtract(x: Any, y: Any, *, alpha: float = 1) -> Any:
    return minus(x, y if alpha == 1 else y * alpha)


@public
def divide(x: Any, y: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return over(x, y)
    need_choice(rounding_mode, ("trunc", "floor"), "rounding_mode")
    return (_truncated if rounding_mode == "trunc" else floor_divide)(x, y)


sub, div, true_divide = subtract, divide, public(over)


def to_the(x: Any, y: Any) -> Any:
    """`x ** y`. Squares and cubes are products, and a power of one half is a root."""
    if isinstance(y, int | float) and x.dtype.name in INEXACT.names and y in (0.5, 1, 2, 3):
        return sqrt(x) if y == 0.5 else apply(elementwise.pow_scalar, (x, y))
    return raised(x, y)


@public
def power(x: Any, y: Any) -> Any:
    """Unlike `**`, it keeps an integer tensor's type."""
    if not is_tensor(x) or not (is_tensor(y) or isinstance(y, int | float)):
        raise OperandTypeError(
            f"pow takes a tensor and a tensor or a number, got {type(x).__name__} and {y!r}"
        )
    return to_the(x, y) if is_tensor(y) or x.dtype.name in INEXACT.names else raised(x, int(y))


def _fmax(x: Value, y: Value) -> Value:
    return where((x >= y) + maths.isnan(y), x, y)


def _fmin(x: Value, y: Value) -> Value:
    return where((x <= y) + maths.isnan(y), x, y)


def _atan2(x: Value, y: Value) -> Value:
    return maths.atan2(*(side if side.dtype in FLOATS else cast(side, float64) for side in (x, y)))


def _logaddexp(x: Value, y: Value) -> Value:
    return maths.logaddexp(dtypes.real(x), dtypes.real(y))


fmax, fmin, atan2, logaddexp, nextafter = (
    binary(op, yielding=False) for op in (_fmax, _fmin, _atan2, _logaddexp, rare.nextafter)
)
gcd, lcm, gammaincc = each(binary, rare.gcd, rare.lcm, rare.gammaincc)


@binary
def gammainc(x: Value, y: Value) -> Value:
    return 1 - rare.gammaincc(x, y)


@binary
def copysign(x: Value, y: Value) -> Value:
    return x + cast(y, bool_) * False if x.dtype == bool_ else maths.signed_like(elementwise.absolute(x), y)


@binary
def hypot(x: Value, y: Value) -> Value:
    return complexes.hypot(dtypes.real(x), dtypes.real(y))


@binary
def heaviside(x: Value, y: Value) -> Value:
    return where(equal(x, 0), y, cast(x > 0, x.dtype))


@api
def ldexp(x: Value, y: Value) -> Value:
    dtype = float64 if float64 in (x.dtype, y.dtype) else dtypes.float_or(None)
    return cast(x, dtype) * elementwise.power(2, cast(y, dtype))


lerp = api(maths.lerp)


@api
def add_n(inputs: Value | list[Value]) -> Value:
    return inputs if isinstance(inputs, Value) else elementwise.add_n(list(inputs))
