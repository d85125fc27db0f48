"""Operators that make a tensor from numbers or from another tensor's shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oarlock.errors import OperatorError
from oarlock.ir.dims import Dim, ceil_div, maximum
from oarlock.ir.dtypes import INDICES, Array, as_dtype, float32, float64, int32, int64
from oarlock.ir.graph import TensorType, Value, constant
from oarlock.ir.guards import at_least, need, premises
from oarlock.ops.arguments import (
    Ints,
    Number,
    dims,
    dtype_or,
    fixed,
    ints,
    number,
    one_dim,
    with_dim,
    wrap_axis,
)
from oarlock.ops.base import Op, sizes
from oarlock.ops.elementwise import cast, ceil, equal, where
from oarlock.ops.reshaping import along, expand, need_sizes, reshape
from oarlock.ops.samples import ANY, case, data, index, ungraded
from oarlock.ops.spelling import Legacy, Pir, spelled


class Iota(Op):
    """0, 1, ..., length - 1."""

    name = "iota"

    def infer(self, *, length: Dim) -> TensorType:
        return TensorType((length,), int64)

    def ref(self, *, length: int) -> Array:
        return np.arange(length)


iota = Iota()


@spelled(
    Legacy("fill_constant", shape="ShapeTensor *ShapeTensorList shape", value="ValueTensor str_value value"),
    Pir("full", ""),
    Pir("full_with_tensor", "value shape"),
    samples=[case([2, 3], 1.5, 5), case([], 7.0, 3)],
)
def full(shape: Ints, value: Number | str = 0.0, dtype: object = "float32") -> Value:
    if isinstance(value, str):
        # The text keeps integers that a float would round.
        value = int(value) if value.lstrip("-").isdigit() else float(value)
    scalar = reshape.to(value, ()) if isinstance(value, Value) else constant(value)
    return expand(cast(scalar, dtype), dims(shape))


@spelled(
    Legacy("fill_any_like fill_zeros_like", x="X"),
    Pir("full_like", "x value"),
    samples=[case(data(2, 3), 2.0)],
)
def full_like(x: Value, value: Number = 0.0, dtype: object = None) -> Value:
    return full(x.shape, value, dtype_or(dtype, x.dtype))


@spelled(Pir("full_int_array", ""), samples=[case([1, -2])])
def full_int_array(value: Sequence[int], dtype: object = "int64") -> Value:
    return cast(constant(value, int64), dtype)


@spelled(
    Legacy("assign_value", values="fp32_values fp64_values int32_values int64_values bool_values values"),
    Pir("assign_value", ""),
    Pir("assign_value_", "overwritten"),
    samples=[case([2, 1], 5, [1.5, -2.0]), case([2], 2, [3, 4])],
)
def assign_value(
    shape: Ints, dtype: object, values: Sequence[float] = (), overwritten: Value | None = None
) -> Value:
    wanted, element = ints(shape), as_dtype(dtype)
    need_sizes(wanted)
    count = math.prod(wanted)
    need(len(values) == count, "shape {} holds {} values, but {} are given", wanted, count, len(values))
    return cast(constant(np.reshape(values, wanted)), element)


@spelled(Legacy("shape", x="Input"), Pir("shape"), samples=ANY)
def shape(x: Value) -> Value:
    for size in x.shape:
        need(at_least(2**31 - 1, size), "the sizes must fit in int32, got {}", x.shape)
    return sizes(x.shape, int32)


@spelled(Pir("shape64"), samples=ANY)
def shape64(x: Value) -> Value:
    return sizes(x.shape, int64)


@spelled(Legacy("size", x="Input"), Pir("numel"), samples=ANY)
def numel(x: Value) -> Value:
    return sizes(x.size, int64)


@spelled(
    Legacy("range", start="Start", end="End", step="Step"),
    Pir("arange", "start end step"),
    samples=[case(index(1, high=3), index(1, low=8, high=12), index(1, low=2, high=3))],
)
def arange(start: Value, end: Value, step: Value, dtype: object = None) -> Value:
    element = dtype_or(dtype, start.dtype)
    if all(bound.dtype in INDICES for bound in (start, end, step)):
        first, stride = one_dim(start, "the start"), fixed(one_dim(step, "the step"))
        need(stride != 0, "the step must not be 0")
        span = (one_dim(end, "the end") - first) * (1 if stride > 0 else -1)
        counted = iota(length=maximum(ceil_div(span, abs(stride)), 0))
        counted = counted if stride == 1 else counted * stride
        return cast(counted if first == 0 else counted + sizes(first, int64), element)
    if premises().final and any(bound.data is None for bound in (start, end, step)):
        return cast(_computed_range(*(reshape.to(bound, ()) for bound in (start, end, step))), element)
    low, high, gap = (number(value, "a bound") for value in (start, end, step))
    # Paddle counts the steps in the bounds' own precision.
    rounding = np.float32 if start.dtype == float32 else np.float64
    if gap == 0 or not math.isfinite(steps := rounding(high - low) / rounding(gap)):
        raise OperatorError(f"there is no finite range from {low} to {high} in steps of {gap}")
    return cast(cast(iota(length=max(math.ceil(steps), 0)), float64) * gap + low, element)


def _computed_range(start: Value, end: Value, step: Value) -> Value:
    count = one_dim(cast(ceil((end - start) / step), int64), "the count")
    steps: Value = cast(iota(length=maximum(count, 0)), float64) * cast(step, float64) + cast(start, float64)
    return steps


def positions(x: Value, axis: int) -> Value:
    """Each element's index on one axis, shaped to broadcast against x."""
    return along(iota(length=x.shape[axis]), axis, x.ndim)


@spelled(
    Legacy("linspace", start="Start", stop="Stop", num="Num"),
    Pir("linspace", "start stop num"),
    samples=[case(index(1, high=3), index(1, low=8, high=12), index(1, low=5, high=6, dtype="int32"), 5)],
)
def linspace(start: Value, stop: Value, num: Ints, dtype: object = "float32") -> Value:
    """The second half counts back from `stop`, so both ends are exact."""
    count = one_dim(num, "num")
    need(at_least(count, 0), "num must not be negative, got {}", count)
    first, last = (cast(cast(reshape.to(end, ()), dtype), float64) for end in (start, stop))
    steps, gaps = cast(iota(length=count), float64), cast(sizes(maximum(count - 1, 1), int64), float64)
    gap, early = (last - first) / gaps, iota(length=count) < sizes(maximum(count // 2, 1), int64)
    return cast(where(early, first + gap * steps, last - gap * (gaps - steps)), dtype)


@spelled(Legacy("eye"), Pir("eye", "num_rows num_columns"), samples=[case(3, 4, 5)])
def eye(num_rows: Ints, num_columns: Ints = -1, dtype: object = "float32") -> Value:
    # PIR holds these as floats.
    rows, columns = (
        one_dim(cast(n, int64) if isinstance(n, Value) else n, "a size") for n in (num_rows, num_columns)
    )
    need_sizes(wanted := (rows, rows if columns == -1 else columns))
    return cast(equal(along(iota(length=rows), 0, 2), iota(length=wanted[1])), dtype)


@spelled(
    Legacy("meshgrid", "*Out", inputs="*X"),
    Pir("meshgrid", "inputs"),
    samples=[case([data(3), data(4), data(2)])],
)
def meshgrid(inputs: Sequence[Value]) -> list[Value]:
    for x in inputs:
        need(x.ndim <= 1, "each input must have at most one axis, got shape {}", x.shape)
    grid = [x.size for x in inputs]
    return [expand(along(x, axis, len(grid)), grid) for axis, x in enumerate(inputs)]


@spelled(
    Legacy("fill_constant_batch_size_like", x="Input", value="str_value value"),
    Pir("full_batch_size_like"),
    samples=ungraded(case(data(2, 3), [1, 4], 5, 1.5)),
)
def full_batch_size_like(
    x: Value,
    shape: Ints,
    dtype: object = "float32",
    value: Number | str = 0.0,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Value:
    need(x.ndim > 0, "the input must not be 0-D")
    asked, size = dims(shape), x.shape[wrap_axis(input_dim_idx, x.ndim)]
    return full(with_dim(asked, wrap_axis(output_dim_idx, len(asked)), size), value, dtype)
