"""Making tensors."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from oarlock.backends.cpu.copying import copy_of
from oarlock.errors import OperandTypeError
from oarlock.ir.dtypes import (
    INEXACT,
    INTEGERS,
    Array,
    as_dtype,
    float64,
    int64,
    promoted_type,
    working,
)
from oarlock.ir.graph import Value, constant
from oarlock.ir.guards import need
from oarlock.ops import complexes, creation, elementwise, movement, reshaping, selection
from oarlock.ops.arguments import Ints, Number, need_choice, need_rank, number
from oarlock.ops.elementwise import cast
from oarlock.ops.scans import cumprod
from oarlock.paddle.api import Function, api, constant_api, each, public
from oarlock.paddle.device import Place, set_device
from oarlock.paddle.dtypes import float_or, to_storable
from oarlock.paddle.tensor.classes import Tensor, Variable
from oarlock.paddle.writing import overwrite as overwrite
from oarlock.paddle.writing import overwrite_data, replace
from oarlock.runtime import static
from oarlock.runtime.dispatch import Mode, apply, is_tensor


def as_array(data: Any, dtype: object = None) -> Array:
    """A new array. Python's floats take the default type, and NumPy's keep their own."""
    array = copy_of(np.asarray(data._elements() if isinstance(data, Tensor) else data))
    holds_bits = array.dtype == np.uint16
    if dtype is None or array.dtype.kind not in "biuf" or as_dtype(dtype).name == "bfloat16":
        array = to_storable(array)
    listed = isinstance(data, list | tuple) and any(isinstance(item, Tensor) for item in data)
    if dtype is None and array.dtype in INEXACT and not hasattr(data, "dtype") and not (listed or holds_bits):
        dtype = (
            promoted_type(float_or(None), np.dtype("complex64"))
            if array.dtype.kind == "c"
            else float_or(None)
        )
    if dtype is None:
        return array
    drops_part = array.dtype.kind == "c" and as_dtype(dtype).kind not in "cb"
    return (array.real if drops_part else array).astype(as_dtype(dtype), order="C", copy=False)


def of_array(array: Array) -> Any:
    return static.append(static.Constant(array), [])[0] if Mode.static else Tensor.of(array)


def literal(array: Array, beside: Any) -> Any:
    """An operand that the code spells out. In a traced function it is a constant, and not one more input."""
    return of_array(array) if Mode.capturing and not isinstance(beside, Value) else Tensor.of(array)


def _holds_variable(data: Any) -> bool:
    return isinstance(data, Variable) or (isinstance(data, list | tuple) and any(map(_holds_variable, data)))


def _stacked(parts: Sequence[Value]) -> Value:
    widest = max((part.dtype for part in parts), key=lambda dtype: (dtype in INEXACT, dtype.itemsize))
    return movement.stack([cast(part, widest) for part in parts])


def to_tensor(
    data: Any, dtype: object = None, place: Place | str | None = None, stop_gradient: bool = True
) -> Any:
    set_device(place)
    if isinstance(data, Variable):
        tensor = apply(cast, (data, data.dtype if dtype is None else dtype))
    elif Mode.static and _holds_variable(data):
        tensor = apply(_stacked, ([to_tensor(item, dtype) for item in data],))
    else:
        tensor = of_array(as_array(data, dtype))
    tensor.stop_gradient = stop_gradient
    return tensor


@public
def as_tensor(data: Any, dtype: object = None, device: Place | str | None = None) -> Any:
    return to_tensor(data, dtype, device)


@public
def asarray(obj: Any, *, dtype: object = None, copy: bool | None = None) -> Any:
    """As in Paddle, it copies whatever `copy` says."""
    return to_tensor(obj, dtype)


@public
def from_numpy(ndarray: Array) -> Any:
    if not isinstance(ndarray, np.ndarray):
        raise OperandTypeError(f"from_numpy takes an array, got {type(ndarray).__name__}")
    return to_tensor(ndarray)


def typed_constructor(dtype: str) -> Function:
    """Such as `FloatTensor`, which takes elements or sizes."""

    def construct(*data: Any) -> Any:
        if all(isinstance(item, int) for item in data):
            return zeros(data or [0], dtype)
        # As in Paddle, an array or a tensor keeps its dtype.
        return Tensor(data[0]) if isinstance(data[0], np.ndarray | Tensor) else to_tensor(data[0], dtype)

    return construct


@public
def assign(x: Any, output: Any = None) -> Any:
    if is_tensor(x):
        copy = apply(reshaping.assign, (x,))
    elif _holds_variable(x):
        copy = to_tensor(x).flatten()
    elif isinstance(x, np.ndarray | list | tuple) or (np.isscalar(x) and not isinstance(x, str)):
        copy = of_array(as_array(np.asarray([x] if np.isscalar(x) else x)))
    else:
        raise OperandTypeError(f"assign takes a tensor, an array, a list or a number, got {type(x).__name__}")
    if isinstance(output, Tensor) and (output.shape, output.dtype) != (copy.shape, copy.dtype):
        return replace(output, copy)
    if output is None:
        return copy
    if Mode.capturing or not isinstance(output, Tensor):
        return overwrite(output, copy)
    if not is_tensor(x):
        return overwrite_data(output, copy)
    # Unlike the in-place operators, it may write to a leaf that needs a gradient.
    if copy.stop_gradient:
        overwrite(output.detach(), copy)
        return output
    if output.is_leaf:
        output.stop_gradient = True
    return overwrite(output, copy)


clone = api(reshaping.assign)


@public
def create_tensor(dtype: object, name: str | None = None, persistable: bool = False) -> Any:
    return of_array(np.zeros(0, as_dtype(dtype)))


def _need_fill(value: object) -> None:
    if not isinstance(value, int | float | builtins.complex | str | Value):
        raise OperandTypeError(f"fill_value must be a number or a tensor, got {type(value).__name__}")


@constant_api
def _full(shape: Ints, fill_value: Number | str, dtype: object) -> Value:
    _need_fill(fill_value)
    return creation.full(shape, fill_value, dtype)


@public
def full(shape: Ints, fill_value: Any, dtype: object = None) -> Any:
    if dtype is None and isinstance(fill_value, bool | builtins.complex):
        dtype = type(fill_value)
    return _full(shape, fill_value, float_or(dtype))


@public
def fill_constant(shape: Ints, dtype: object, value: Number, force_cpu: bool = False) -> Any:
    return full(shape, value, dtype)


@partial(public, sizes_from=0)
def zeros(shape: Ints, dtype: object = None) -> Any:
    return _full(shape, 0, float_or(dtype))


@partial(public, sizes_from=0)
def ones(shape: Ints, dtype: object = None) -> Any:
    return _full(shape, 1, float_or(dtype))


@constant_api
def full_like(x: Value, fill_value: Number, dtype: object = None) -> Value:
    _need_fill(fill_value)
    return creation.full(x.shape, fill_value, x.dtype if dtype is None else dtype)


@public
def zeros_like(x: Any, dtype: object = None) -> Any:
    return full_like(x, 0, dtype)


@public
def ones_like(x: Any, dtype: object = None) -> Any:
    return full_like(x, 1, dtype)


empty, empty_like = zeros, zeros_like


def _values(*numbers: Number) -> list[Value]:
    return [item if isinstance(item, Value) else constant(item) for item in numbers]


@constant_api
def _arange(start: Number, end: Number, step: Number, dtype: object, default: object) -> Value:
    bounds = _values(start, end, step)
    if dtype is None:
        dtype = int64 if all(bound.dtype in INTEGERS for bound in bounds) else default
    if as_dtype(dtype) in INTEGERS:
        need(all(x.data is None or np.isfinite(x.data).all() for x in bounds), "the bounds must be finite")
    # The bounds take the result's type before the steps are counted.
    first, last, stride = (
        cast(cast(x, dtype), int64 if as_dtype(dtype) in INTEGERS else working(as_dtype(dtype)))
        for x in bounds
    )
    if all(bound.dtype in INTEGERS for bound in bounds):
        first, last, stride = (cast(bound, int64) for bound in bounds)
    return creation.arange(first, last, stride, dtype)


@public
def arange(start: Number = 0, end: Number | None = None, step: Number = 1, dtype: object = None) -> Any:
    return _arange(*((0, start) if end is None else (start, end)), step, dtype, float_or(None))


@constant_api
def _closed_range(start: Number, end: Number, step: Number, dtype: object) -> Value:
    first, last, stride = (number(bound, "a bound") for bound in (start, end, step))
    need(stride != 0, "the step must not be 0")
    count = max(int((last - first) / stride + 1), 0)
    return cast(cast(creation.iota(length=count), float64) * stride + first, dtype)


@public
def closed_range(start: Number = 0, end: Number | None = None, step: Number = 1, dtype: object = None) -> Any:
    return _closed_range(*((0, start) if end is None else (start, end)), step, float_or(dtype))


@constant_api
def _linspace(start: Number, stop: Number, num: Ints, dtype: object, base: Number | None = None) -> Value:
    first, last = (cast(end, dtype) for end in _values(start, stop))
    if base is None:
        return creation.linspace(first, last, num, dtype)
    exponents = creation.linspace(first, last, num, float64)
    return cast(
        elementwise.power(elementwise.like(cast(_values(base)[0], dtype), exponents), exponents), dtype
    )


@public
def linspace(start: Number, stop: Number, num: Ints, dtype: object = None) -> Any:
    return _linspace(start, stop, num, float_or(dtype))


@public
def logspace(start: Number, stop: Number, num: Ints, base: Number = 10.0, dtype: object = None) -> Any:
    return _linspace(start, stop, num, float_or(dtype), base)


def _need_counts(*counts: Any) -> None:
    if not all(is_tensor(n) or (isinstance(n, int | np.integer) and n >= 0) for n in counts):
        raise OperandTypeError(f"rows and columns are counted by integers from 0, got {counts}")


@public
def eye(num_rows: Ints, num_columns: Ints | None = None, dtype: object = None) -> Any:
    _need_counts(num_rows, columns := num_rows if num_columns is None else num_columns)
    return apply(creation.eye, (num_rows, columns, float_or(dtype)))


def _triangle(find: Function) -> Function:
    def indices(row: int, col: int | None = None, offset: int = 0, dtype: object = "int64") -> Any:
        _need_counts(row, columns := row if col is None else col)
        return of_array(np.array(find(row, offset, columns), as_dtype(dtype)))

    return public(indices)


tril_indices, triu_indices = each(_triangle, np.tril_indices, np.triu_indices)
tril, triu, diag = each(api, selection.tril, selection.triu, selection.diag)


@public
def meshgrid(*args: Any, indexing: str | None = None) -> Any:
    lines = list(args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args)
    need_choice(indexing or "ij", ("ij", "xy"), "indexing")
    if indexing != "xy":
        return apply(creation.meshgrid, (lines,))
    grids = apply(creation.meshgrid, ([*lines[1::-1], *lines[2:]],))
    return [*grids[1::-1], *grids[2:]]


@api
def diagflat(x: Value, offset: int = 0) -> Value:
    return selection.diag(reshaping.reshape.to(x, (x.size,)), offset)


@public
def diag_embed(input: Any, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Any:
    return apply(selection.diag_embed, (input if is_tensor(input) else assign(input), offset, dim1, dim2))


@api
def vander(x: Value, n: int | None = None, increasing: bool = False) -> Value:
    need_rank(x, 1, "x")
    need(n is None or n >= 0, "n must not be negative, got {}", n)
    powers = cumprod(
        reshaping.expand(reshaping.unsqueeze(x, 1), (x.size, x.size if n is None else n)), 1, True
    )
    return powers if increasing else movement.flip(powers, 1)


@api
def complex(real: Value, imag: Value) -> Value:
    return complexes.join(real, imag)


@api
def polar(abs: Value, angle: Value) -> Value:
    return complexes.join(abs * elementwise.cos(angle), abs * elementwise.sin(angle))
