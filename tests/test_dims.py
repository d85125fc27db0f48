"""Symbolic sizes must agree with Python's integers, in Python and in generated code."""

import ctypes
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock.backends.common.measure import Measure
from oarlock.codegen.jit import Library
from oarlock.codegen.target import for_level
from oarlock.errors import OperatorError
from oarlock.ir import dims
from oarlock.ir.dims import Evaluator, Expr, scaled, symbol

OPERATIONS = [
    *((op, op) for op in (operator.add, operator.sub, operator.mul)),
    (dims.maximum, max),
    (dims.minimum, min),
    (dims.floor_div, lambda a, b: a // max(b, 1)),
    (lambda a, b: a // 6 + b, lambda a, b: a // 6 + b),
    (lambda a, b: dims.scaled(a, 0.7) + b, lambda a, b: int(a * 0.7) + b),
]
H, W = 37, 10
leaves = st.sampled_from([(symbol("h"), H), (symbol("w"), W)]) | st.integers(-4, 9).map(lambda n: (n, n))


def applied(operations, left, right):
    if operations[0] is dims.floor_div and right[1] < 1:
        return left
    return operations[0](left[0], right[0]), operations[1](left[1], right[1])


sizes = st.recursive(
    leaves, lambda inner: st.builds(applied, st.sampled_from(OPERATIONS), inner, inner), max_leaves=7
)


@settings(max_examples=500)
@given(sizes)
def test_algebra_keeps_the_value(size):
    assert Evaluator({"h": H, "w": W})(size[0]) == size[1]
    assert size[1] >= 0 or not dims.never_negative(size[0])


def measured(expressions, *numbers):
    library = Library([Measure(("h", "w"), (), tuple(expressions))], for_level("native"))
    given, out = np.int64(numbers), np.zeros(len(expressions) + 1, np.int64)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(library.addresses[0])(
        given.ctypes.data, out.ctypes.data
    )
    return out.tolist()


@settings(max_examples=15)
@given(st.lists(sizes.filter(lambda size: isinstance(size[0], Expr)), min_size=10, max_size=20))
def test_generated_code_computes_the_same(found):
    assert measured([size for size, _ in found], H, W) == [*(number for _, number in found), 1]


def test_an_overflow_fails_the_check():
    assert measured([symbol("h") * symbol("w") * 4], 2**31, 2**31)[-1] == 0


def test_equal_sizes_compare_equal():
    h, w = symbol("h"), symbol("w")
    assert ((h + 1) // 2 + 1) // 2 == (h + 3) // 4
    assert (h - 2) * w * 6 // ((h - 2) * 3) == 2 * w
    assert h + w - h - w == 0


@pytest.mark.parametrize("factor", [np.nan, np.inf])
def test_a_scale_must_be_finite(factor):
    with pytest.raises(OperatorError, match="finite"):
        scaled(symbol("n"), factor)
