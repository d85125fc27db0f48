"""Conversions between float32 and the bits of a 16-bit float, in integer arithmetic that every target has."""

from __future__ import annotations

from oarlock.codegen.values import Val
from oarlock.ir.dtypes import BFLOAT16, DType, float32, int16, int32

_REBIAS = (127 - 15) << 23
_INFINITY = 0xFF << 23
_SMALLEST_NORMAL = _REBIAS + (1 << 23)


def widen(stored: Val, dtype: DType) -> Val:
    b = stored.builder
    bits = b.convert(stored, int32)
    if dtype in BFLOAT16:
        return b.bitcast(bits << 16, float32)
    magnitude = bits & 0x7FFF
    moved = (magnitude << 13) + _REBIAS
    subnormal = b.bitcast(b.convert(magnitude, float32) * 2.0**-24, int32)
    wide = b.select(magnitude < 0x400, subnormal, b.select(magnitude < 0x7C00, moved, moved | _INFINITY))
    return b.bitcast(wide | (bits & -(1 << 31)), float32)


def narrow(value: Val, dtype: DType) -> Val:
    """Rounds to the nearest, and ties to even."""
    b = value.builder
    bits = b.bitcast(value, int32)
    magnitude = bits & 0x7FFFFFFF
    if dtype in BFLOAT16:
        rounded = b.select(magnitude > _INFINITY, 0x7FC0, _shifted(magnitude, 16))
    else:
        # Adding a half leaves a subnormal's bits, rounded, at the bottom of the mantissa.
        subnormal = b.bitcast(b.bitcast(magnitude, float32) + 0.5, int32) & 0x7FF
        finite = b.select(magnitude < _SMALLEST_NORMAL, subnormal, _shifted(magnitude - _REBIAS, 13))
        rounded = b.select(magnitude > _INFINITY, 0x7E00, b.min(finite, 0x7C00))
    return b.convert(rounded | ((bits >> 16) & 0x8000), int16)


def _shifted(bits: Val, by: int) -> Val:
    return (bits + ((1 << by - 1) - 1) + ((bits >> by) & 1)) >> by
