"""What type two operands meet at."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from oarlock.errors import OperandTypeError
from oarlock.ir.dtypes import COMPLEX, FLOATS, INEXACT, INTEGERS, DType, as_dtype, bool_, int64, promoted_type
from oarlock.ir.graph import Value
from oarlock.ops.elementwise import cast
from oarlock.paddle.api import Function, public
from oarlock.paddle.dtypes import float_or
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.creation import as_array, literal
from oarlock.runtime.dispatch import Mode, apply, is_tensor
from oarlock.runtime.eager import KINDS


def operand(item: Any, other: Any) -> Any:
    """A number beside a tensor takes its type, unless that would drop a fraction or make it a truth value."""
    # Zero is left out since -0.0 equals it.
    if type(item) in (int, float) and item and type(other) in KINDS and not Mode.static:
        return _number(item, other._held.dtype, float_or(None))
    return item if is_tensor(item) else _converted(item, other)


@lru_cache(256, typed=True)
def _number(item: float, dtype: DType, default: DType) -> Any:
    return _converted(item, Tensor.of(np.empty(0, dtype)))


def _converted(item: Any, other: Any) -> Any:
    if not isinstance(item, int | float | complex | np.number | np.bool_ | np.ndarray):
        raise OperandTypeError(f"an operand must be a tensor or a number, got {type(item).__name__}")
    array, dtype = np.asarray(item), as_dtype(other.dtype)
    if array.ndim:
        return literal(as_array(array), other)
    if array.dtype.kind == "c":
        dtype = promoted_type(dtype, np.dtype("complex64"))
    elif array.dtype.kind == "f" and dtype not in INEXACT:
        dtype = float_or(None)
    elif dtype == bool_ != array.dtype:
        dtype = int64
    # As a tensor, it is no part of the call's identity, and so a new number compiles nothing.
    with np.errstate(over="ignore"):
        return literal(array.astype(dtype), other)


def promoted(x: Value, y: Value, yielding: bool = True) -> tuple[Value, Value]:
    """With `yielding`, a 0-D tensor gives way to one with axes and of its own kind."""
    if x.dtype == y.dtype:
        return x, y
    alike = any(x.dtype in kind and y.dtype in kind for kind in (FLOATS, INTEGERS, COMPLEX))
    if yielding and alike and (x.ndim == 0) != (y.ndim == 0):
        dtype = x.dtype if x.ndim else y.dtype
    elif x.ndim * y.ndim == 0 or (alike and x.dtype in FLOATS) or x.dtype in COMPLEX or y.dtype in COMPLEX:
        dtype = promoted_type(x.dtype, y.dtype)
    else:
        raise OperandTypeError(
            f"only floats, complex numbers and 0-D tensors are promoted; cast {x.dtype} or {y.dtype} to the other"
        )
    return cast(x, dtype), cast(y, dtype)


def operator(op: Function, yielding: bool = True) -> Function:
    """A function of two tensors, or of a tensor and a number, that takes nothing else."""

    def on_values(x: Value, y: Value) -> Any:
        return op(*promoted(x, y, yielding))

    def operate(x: Any, y: Any) -> Any:
        if type(x) in KINDS:
            return apply(on_values, (x, y if type(y) in KINDS else operand(y, x)))
        if not is_tensor(x) and not is_tensor(y):
            raise OperandTypeError(f"{label} needs a tensor, got {type(x).__name__} and {type(y).__name__}")
        return apply(on_values, (operand(x, y), operand(y, x)))

    label = on_values.__name__ = operate.__name__ = getattr(op, "name", None) or op.__name__.lstrip("_")
    return operate


def binary(op: Function, yielding: bool = True) -> Function:
    return public(operator(op, yielding))
