"""Comparisons, truth values and bits."""

from __future__ import annotations

from typing import Any

from oarlock.errors import OperandTypeError
from oarlock.ir.dtypes import COMPLEX, FLOATS, INTEGERS, as_dtype, float64, int64
from oarlock.ir.graph import Value, constant
from oarlock.ir.guards import assume, need, same
from oarlock.ops import complexes, elementwise, maths, rare
from oarlock.ops.arguments import Number, need_type
from oarlock.ops.base import sizes
from oarlock.ops.elementwise import cast
from oarlock.ops.reductions import reduce_all
from oarlock.paddle.api import Function, api, each, public
from oarlock.paddle.tensor.promotion import binary, operator, promoted
from oarlock.runtime.dispatch import is_tensor as _is_tensor

equal, not_equal = each(binary, elementwise.equal, elementwise.not_equal)
less_than, less_equal = each(binary, elementwise.less_than, elementwise.less_equal)
greater_than, greater_equal = each(binary, elementwise.greater_than, elementwise.greater_equal)
eq, ne, lt, le, gt, ge = equal, not_equal, less_than, less_equal, greater_than, greater_equal
less, greater = less_than, greater_than

logical_and, logical_or = each(binary, elementwise.logical_and, elementwise.logical_or)
logical_xor, logical_not = binary(maths.logical_xor), api(elementwise.logical_not)
bitwise_and, bitwise_or = each(binary, elementwise.bitwise_and, elementwise.bitwise_or)
bitwise_xor, bitwise_not = binary(elementwise.bitwise_xor), api(maths.bitwise_not)
bitwise_invert = bitwise_not

_left = operator(rare.shift_left)
_right = {
    kind: operator(lambda x, y, kind=kind: rare.shift_right(x, y, arithmetic=kind)) for kind in (True, False)
}


@public
def bitwise_left_shift(x: Any, y: Any, is_arithmetic: bool = True) -> Any:
    """To the left, both kinds of shift are the same."""
    return _left(x, y)


@public
def bitwise_right_shift(x: Any, y: Any, is_arithmetic: bool = True) -> Any:
    return _right[bool(is_arithmetic)](x, y)


isnan, isfinite, signbit = each(api, maths.isnan, maths.isfinite, maths.signbit)


@api
def isinf(x: Value) -> Value:
    if x.dtype in COMPLEX:
        return maths.isinf(complexes.real(x)) + maths.isinf(complexes.imag(x))
    return maths.isinf(x)


@api
def isposinf(x: Value) -> Value:
    return maths.isinf(x) * (x > 0)


@api
def isneginf(x: Value) -> Value:
    return maths.isinf(x) * (x < 0)


@api
def isreal(x: Value) -> Value:
    return elementwise.equal(complexes.imag(x), 0)


@api
def isclose(x: Value, y: Value, rtol: Number = 1e-5, atol: Number = 1e-8, equal_nan: bool = False) -> Value:
    need_type(y, [x.dtype], "y, like x,")
    x, y = (side if side.dtype in COMPLEX else cast(side, float64) for side in (x, y))
    gap = complexes.magnitude(x - y)
    near = (gap <= complexes.magnitude(y) * rtol + atol) * maths.isfinite(gap) + elementwise.equal(x, y)
    return near + maths.isnan(x) * maths.isnan(y) if equal_nan else near


@api
def allclose(x: Value, y: Value, rtol: Number = 1e-5, atol: Number = 1e-8, equal_nan: bool = False) -> Value:
    for fits in (x.ndim == y.ndim, *map(same, x.shape, y.shape)):
        need(fits, "shapes {} and {} must be equal", x.shape, y.shape)
    return reduce_all(isclose(x, y, rtol, atol, equal_nan))


@api
def equal_all(x: Value, y: Value) -> Value:
    if x.ndim != y.ndim or not all(map(assume, map(same, x.shape, y.shape))):
        return constant(False)
    return reduce_all(elementwise.equal(*promoted(x, y)))


@api
def is_empty(x: Value) -> Value:
    return elementwise.equal(sizes(x.size, int64), 0)


def _holds(kind: Any) -> Function:
    def holds(x: Any) -> bool:
        if not _is_tensor(x):
            raise OperandTypeError(f"x must be a tensor, got {type(x).__name__}")
        return as_dtype(x.dtype) in kind

    return public(holds)


is_floating_point, is_integer, is_complex = map(_holds, (FLOATS, INTEGERS, COMPLEX))


@public
def is_tensor(x: Any = None, *, obj: Any = None) -> bool:
    return _is_tensor(x if obj is None else obj)
