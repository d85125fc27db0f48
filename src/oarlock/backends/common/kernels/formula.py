"""A fused group of elementwise operators as data, and its code."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from oarlock.backends.common.kernels.base import ZERO_DIVISOR, KernelBuilder
from oarlock.codegen import halves, vmath
from oarlock.codegen.values import Index, Type, Val
from oarlock.ir.dtypes import FLOATS, HALVES, INTEGERS, DType, bool_, float32, float64, int32, int64, working


class Term(NamedTuple):
    """An operator on earlier terms, or a leaf: `result` (the kernel's own), `operand`, `literal` or `size`."""

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    detail: Any = None


Formula: TypeAlias = tuple[Term, ...]
"""Its value is its last term."""

_VECTOR_MATHS = {
    name: getattr(vmath, name) for name in ("exp", "log", "sin", "cos", "tanh", "erf", "sigmoid", "gelu")
}
_LIBRARY = ("floor", "ceil", "sqrt")
_LONG = {*_VECTOR_MATHS, "elementwise_pow"}
_DIVISIONS = ("divide", "floor_divide", "remainder")
PLAIN: dict[str, Callable[..., Val]] = {
    "add": lambda x, y: x | y if x.dtype == bool_ else x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x & y if x.dtype == bool_ else x * y,
    "bitwise_and": lambda x, y: x & y,
    "bitwise_or": lambda x, y: x | y,
    "bitwise_xor": lambda x, y: x ^ y,
    "fma": lambda x, y, z: x.builder.fma(x, y, z),
    "equal": lambda x, y: x.eq(y),
    "not_equal": lambda x, y: x.ne(y),
    "less_than": lambda x, y: x < y,
    "less_equal": lambda x, y: x <= y,
    "greater_than": lambda x, y: x > y,
    "greater_equal": lambda x, y: x >= y,
    "where": lambda condition, x, y: x.builder.select(condition, x, y),
    "abs": lambda x: x.builder.math("fabs", x) if x.dtype in FLOATS else x.builder.select(x < 0, -x, x),
    "maximum": lambda x, y: extreme("max", x, y),
    "minimum": lambda x, y: extreme("min", x, y),
    **_VECTOR_MATHS,
}


def length(formula: Formula) -> int:
    """About how many instructions it takes."""
    return sum(16 if term.op in _LONG else bool(term.args) for term in formula)


def extreme(kind: str, x: Val, y: Val) -> Val:
    """The `max` or `min`, which is NaN if either is."""
    chosen = x.builder.binary(kind, x, y)
    return x.builder.select(x.ne(x), x, chosen) if x.dtype in FLOATS else chosen


def evaluate(
    b: KernelBuilder, formula: Formula, leaf: Callable[[Term], Val], lanes: int, count: Index
) -> Val:
    """`leaf` supplies the result and the operands. Only the first `count` lanes matter."""
    values: list[Val] = []
    for term in formula:
        args = [values[index] for index in term.args]
        if term.op == "literal":
            value = b.value(term.detail, Type(working(term.dtype), lanes))
        elif term.op == "size":
            value = b.splat(b.convert(b.index(term.detail), term.dtype), lanes)
        elif term.op in _DIVISIONS:
            value = _divided(b, term.op, args[0], args[1], count)
        else:
            value = _applied(b, term, args) if args else leaf(term)
        values.append(value)
    return values[-1]


def _applied(b: KernelBuilder, term: Term, args: Sequence[Val]) -> Val:
    x = args[0]
    if term.op in _LIBRARY:
        return b.math(term.op, x)
    if term.op == "cast":
        return _cast(b, x, term.dtype)
    if term.op == "clip":
        low, high = term.detail
        x = x if low == -math.inf else b.max(low, x)
        return x if high == math.inf else b.min(high, x)
    if term.op == "elementwise_pow":
        if x.dtype in FLOATS:
            return b.math("pow", *args)
        return _cast(b, b.math("rint", b.math("pow", *(b.convert(arg, float64) for arg in args))), x.dtype)
    return PLAIN[term.op](*args)


def _cast(b: KernelBuilder, x: Val, dtype: DType) -> Val:
    if dtype in HALVES:
        return halves.widen(halves.narrow(b.convert(x, float32), dtype), dtype)
    if x.dtype in FLOATS and dtype in INTEGERS and dtype != int64:
        x = b.convert(x, int32)
    return b.convert(x, dtype)


def _divided(b: KernelBuilder, op: str, x: Val, y: Val, count: Index) -> Val:
    if x.dtype in FLOATS:
        if op == "divide":
            return x / y
        rest = x.rem(y)
        quotient = b.math("rint", (x - rest) / y)
        quotient = b.select(y.eq(0), x / y, quotient)
    else:
        with b.when(b.across(y.eq(0) & b.first_lanes(count, y.lanes), lambda p, q: p | q)):
            b.fail(ZERO_DIVISOR)
        # The hardware traps on 0, which idle lanes may hold, and on the lowest integer over -1.
        negates = y.eq(-1) if x.dtype.kind == "i" else y.eq(0)
        safe = b.select(y.eq(0) | negates, 1, y)
        quotient, rest = b.select(negates, -x, x / safe), x.rem(safe)
        if op == "divide":
            return quotient
    overshot = rest.ne(0) & ((rest < 0) ^ (y < 0))
    return (
        b.select(overshot, quotient - 1, quotient)
        if op == "floor_divide"
        else b.select(overshot, rest + y, rest)
    )
