"""Vector maths. In float32 each function is good to a few units in the last place; float64 calls libm.

The polynomials are minimax fits (Lawson's iteration on Chebyshev points), lowest power first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from oarlock.codegen.values import Val
from oarlock.ir.dtypes import float32, int32

_EXP = (1.0, 1.0, 0.49999994, 0.166665196, 0.0416683927, 0.00836878084, 0.00138144672)  # on ±ln(2)/2
_TANH = (1.0, -0.333333194, 0.133326024, -0.0538538583, 0.0210777577, -0.00628247345)  # in x², to 0.55
_ERF = (1.12837911, -0.37612626, 0.112835854, -0.0268538129, 0.00518832775, -0.000801019371, 7.85386146e-05)
_LOG_ERFC = (-0.0026717193, -1.11743844, -0.65448904, -0.088634111, 0.014778099, -0.00115041924)  # on [1, 4]

_LOG2_TAIL = (
    *(-0.999999762, -1.15111709, -0.459102988, -0.0528333522),
    *(0.00756982854, -0.000532802602, -2.12641789e-05, 4.86959561e-06),
)  # of the normal distribution, on [0, 6]
_MINUS_EXP2 = (
    -1.00000012,
    -0.693146944,
    -0.240221202,
    -0.0555071309,
    -0.00967554096,
    -0.00132764713,
)  # on ±1/2

_LN2_HIGH = 0.693359375  # Few enough bits that a multiple of it is exact.
_ROOT_HALF_BITS = 0x3F3504F3
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 5)]  # Taylor's, in x²
_COSINE = [(-1) ** n / math.factorial(2 * n) for n in range(6)]
_LARGEST_ANGLE = 12000.0
_QUARTER_TURN = (1608 / 2**10, 2029 / 2**22, 1297 / 2**34, 2.563344151594519e-12)
"""All but the last have 11 bits, so their multiples are exact up to that angle."""
_ROUNDER = 1.5 * 2**23  # Adding it rounds to an integer, which lands in the lowest bits.


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    b = x.builder
    total = b.value(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        total = b.fma(total, x, coefficient)
    return total


def _reduced(x: Val) -> tuple[Val, Val]:
    """e^x = m * 2^n. Gives m, and n + 127 in the lowest bits of an integer."""
    b = x.builder
    rounded = b.fma(x, 1 / math.log(2), _ROUNDER + 127)
    n = rounded - (_ROUNDER + 127)
    rest = b.fma(n, _LN2_HIGH - math.log(2), b.fma(n, -_LN2_HIGH, x))
    return _polynomial(rest, _EXP), b.bitcast(rounded, int32)


def moderate_exp(x: Val) -> Val:
    """For x in [-87, 88] or NaN, where no result overflows or is subnormal."""
    if x.dtype != float32:
        return x.builder.math("exp", x)
    mantissa, exponent = _reduced(x)
    return mantissa * x.builder.bitcast(exponent << 23, float32)


def exp(x: Val) -> Val:
    b = x.builder
    if x.dtype != float32:
        return b.math("exp", x)
    mantissa, biased = _reduced(b.clamp(x, -104.0, 89.0))
    # 2^n may not be a float where the result is, so it goes in as two factors.
    twice_biased = (biased + 127) & 0x1FF
    half = twice_biased >> 1
    return mantissa * b.bitcast(half << 23, float32) * b.bitcast((twice_biased - half) << 23, float32)


def log(x: Val) -> Val:
    """x = m * 2^n with m near 1, and log(m) = 2 atanh((m - 1) / (m + 1))."""
    b = x.builder
    if x.dtype != float32 or x.lanes == 1:
        return b.math("log", x)
    subnormal = x < 2.0**-126
    bits = b.bitcast(b.select(subnormal, x * 2.0**23, x), int32) - _ROOT_HALF_BITS
    n = b.convert(bits >> 23, float32)
    n = b.select(subnormal, n - 23, n)
    excess = b.bitcast((bits & 0x7FFFFF) + _ROOT_HALF_BITS, float32) - 1
    ratio = excess / (excess + 2)
    # Twice the ratio is excess * (1 - ratio), so the leading term carries no rounding.
    rest = ratio * b.fma(ratio * ratio, _polynomial(ratio * ratio, (2 / 3, 2 / 5, 2 / 7, 2 / 9)), -excess)
    result = b.fma(n, _LN2_HIGH, b.fma(n, math.log(2) - _LN2_HIGH, rest) + excess)
    return b.select((x > 0) & (x < math.inf), result, b.select(x.eq(0), -math.inf, b.math("sqrt", x)))


def _wave(x: Val, name: str) -> Val:
    """The sine or cosine, from what is left after whole quarter turns. A large angle goes to libm."""
    b = x.builder
    if x.dtype != float32 or x.lanes == 1:
        return b.math(name, x)
    rounded = b.fma(x, 2 / math.pi, _ROUNDER)
    rest, quarter = x, b.bitcast(rounded, int32) + int(name == "cos")
    for part in _QUARTER_TURN:
        rest = b.fma(rounded - _ROUNDER, -part, rest)
    square = rest * rest
    odd = b.select(rest.eq(0), rest, b.fma(rest * square, _polynomial(square, _SINE), rest))
    size = b.select((quarter & 1).eq(0), odd, _polynomial(square, _COSINE))
    result = b.var(b.select((quarter & 2).eq(0), size, -size))
    large = b.math("fabs", x) > _LARGEST_ANGLE
    with b.when(b.across(large, lambda p, q: p | q)):
        result.value = b.select(large, b.math(name, x), result.value)
    return result.value


def sin(x: Val) -> Val:
    return _wave(x, "sin")


def cos(x: Val) -> Val:
    return _wave(x, "cos")


def sigmoid(x: Val) -> Val:
    b = x.builder
    if x.dtype != float32:
        return 1 / (1 + exp(-x))
    # At 88.7, n is 128, so the power is infinite and the result is exactly 0.
    return 1 / (1 + moderate_exp(b.clamp(-x, -87.0, 88.7)))


def tanh(x: Val) -> Val:
    b = x.builder
    if x.dtype != float32:
        return b.math("tanh", x)
    size = b.math("fabs", x)
    far = 1 - 2 / (moderate_exp(b.min(20.0, size + size)) + 1)
    return b.select(size < 0.55, x * _polynomial(x * x, _TANH), b.math("copysign", far, x))


def erf(x: Val) -> Val:
    b = x.builder
    if x.dtype != float32:
        return b.math("erf", x)
    size = b.math("fabs", x)
    far = 1 - moderate_exp(_polynomial(b.min(4.0, size), _LOG_ERFC))
    return b.select(size < 1, x * _polynomial(x * x, _ERF), b.math("copysign", far, x))


def gelu(x: Val) -> Val:
    """max(x, 0) - |x| P(Z > |x|). Like the formula with erf, it is good to a few units in the last place of x."""
    b = x.builder
    if x.dtype != float32:
        return x * (erf(x * math.sqrt(0.5)) + 1) * 0.5
    size = b.min(6.0, b.math("fabs", x))
    power = _polynomial(size, _LOG2_TAIL)
    rounded = power + _ROUNDER
    mantissa = b.bitcast(_polynomial(power - (rounded - _ROUNDER), _MINUS_EXP2), int32)
    return b.fma(b.bitcast(mantissa + (b.bitcast(rounded, int32) << 23), float32), size, b.max(0.0, x))
