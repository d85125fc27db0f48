"""Reading and writing by tensors of indices, by masks and by diagonals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.errors import OperandTypeError, ShapeError
from oarlock.ir.dims import maximum
from oarlock.ir.dtypes import INDICES, bool_, int64
from oarlock.ir.graph import Value, constant
from oarlock.ir.guards import at_least, expect, need, same
from oarlock.ops import creation, elementwise, indexing, maths, movement, reshaping, scans, selection
from oarlock.ops.arguments import Ints, Number, need_choice, need_rank, need_type, with_dim, wrap_axis
from oarlock.ops.base import sizes
from oarlock.ops.reshaping import expand, reshape
from oarlock.paddle.api import Function, api, each, insist, public

gather_nd, masked_fill, index_put = each(api, selection.gather_nd, maths.masked_fill, selection.index_put)
scatter_nd_add = api(selection.scatter_nd_add)


def _either_order(paddles: Function, torches: Function) -> Function:
    """PyTorch's order of arguments is told by an axis in second place."""

    def called(*args: Any, **kwargs: Any) -> Any:
        torch_like = type(args[1]) is int if len(args) > 1 else "dim" in kwargs
        return (torches if torch_like else paddles)(*args, **kwargs)

    called.__dict__.update(paddles.__dict__)
    return called


def _axis(x: Value, axis: int) -> int:
    insist(-x.ndim <= axis < x.ndim, "axis {} is not one of shape {}", axis, x.shape)
    return axis % x.ndim


def _need_within(index: Value, x: Value, axis: int | None, what: str) -> None:
    for other in set(range(x.ndim)) - {axis}:
        rule = "the index's shape {} exceeds that of {}, {}"
        need(at_least(x.shape[other], index.shape[other]), rule, index.shape, what, x.shape, error=ShapeError)


@api
def take_along_axis(arr: Value, indices: Value, axis: int, broadcast: bool = True) -> Value:
    need_rank(indices, arr.ndim, "indices, like arr,")
    along = _axis(arr, axis)
    if broadcast:
        others = reshaping.broadcast_shapes(*(with_dim(x.shape, along, 1) for x in (arr, indices)))
        common = reshaping.common_shape(*others)
        arr, indices = (expand(x, with_dim(common, along, -1)) for x in (arr, indices))
    _need_within(indices, arr, along, "arr")
    return indexing.take_along_axis(arr, indices, along)


take_along_dim = take_along_axis


@api
def put_along_axis(
    arr: Value,
    indices: Value,
    values: Number,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Value:
    need_rank(indices, arr.ndim, "indices, like arr,")
    along = _axis(arr, axis)
    if not expect(at_least(indices.size, 1)):
        return arr
    if broadcast:
        indices = expand(indices, with_dim(arr.shape, along, -1))
    if not isinstance(values, Value):
        values = expand(elementwise.cast(constant(values), arr.dtype), indices.shape)
    elif broadcast:
        values = expand(values, indices.shape)
    need_rank(values, arr.ndim, "values, like arr,")
    _need_within(indices, arr, along, "arr")
    _need_within(indices, values, None, "values")
    return indexing.put_along_axis(arr, indices, values, along, reduce, include_self)


@public
def scatter_reduce(
    input: Any, dim: int, index: Any, src: Any, reduce: str, *, include_self: bool = True
) -> Any:
    kind = {"sum": "add", "prod": "mul"}.get(reduce, reduce)
    return put_along_axis(input, index, src, dim, kind, include_self, broadcast=False)


@public
def scatter_add(input: Any, dim: int, index: Any, src: Any) -> Any:
    return scatter_reduce(input, dim, index, src, "add")


@public
def _scatter_along(
    input: Any, dim: int, index: Any, src: Any = None, reduce: str | None = None, *, value: Any = None
) -> Any:
    if (src is None) == (value is None):
        raise OperandTypeError("scatter takes either src or value")
    return scatter_reduce(input, dim, index, value if src is None else src, reduce or "assign")


@public
def _gather_along(input: Any, dim: int, index: Any) -> Any:
    return take_along_axis(input, index, dim, broadcast=False)


@api
def _gather(x: Value, index: Value, axis: Ints | None = None) -> Value:
    return indexing.take(x, index, 0 if axis is None else axis)


@api
def _index_select(x: Value, index: Value, axis: int = 0) -> Value:
    return indexing.take(x, reshaping.with_rank(index, 1), axis)


@public
def _index_select_along(x: Any, axis: int, index: Any) -> Any:
    return _index_select(x, index, axis)


@api
def _index_add(x: Value, index: Value, axis: int, value: Value, alpha: float = 1) -> Value:
    return selection.index_add(x, index, value if alpha == 1 else value * alpha, axis)


@public
def _index_add_along(x: Any, axis: int, index: Any, value: Any, alpha: float = 1) -> Any:
    return _index_add(x, index, axis, value, alpha)


scatter = _either_order(api(selection.scatter), _scatter_along)
gather, index_select = (
    _either_order(_gather, _gather_along),
    _either_order(_index_select, _index_select_along),
)
index_add = _either_order(_index_add, _index_add_along)


@api
def index_fill(x: Value, index: Value, axis: int, value: Number) -> Value:
    need(not isinstance(value, Value) or value.ndim == 0, "value must be a number or a 0-D tensor")
    shape = with_dim(x.shape, at := wrap_axis(axis, x.ndim), index.size)
    places = expand(reshaping.along(index, at, x.ndim), shape)
    return indexing.put_along_axis(x, places, creation.full(shape, value, x.dtype), at)


@api
def scatter_nd(index: Value, updates: Value, shape: Ints) -> Value:
    return selection.scatter_nd_add(creation.full(shape, 0, updates.dtype), index, updates)


@api
def take(x: Value, index: Value, mode: str = "raise") -> Value:
    need_choice(mode, ("raise", "wrap", "clip"), "mode")
    need_type(index, INDICES, "the index")
    size = sizes(maximum(x.size, 1), index.dtype)
    if mode != "raise":
        index = elementwise.remainder(index, size) if mode == "wrap" else elementwise.clip(index, 0, size - 1)
    return indexing.take.bind(reshape.to(x, (x.size,)), index, axis=0, wraps=True)


@api
def multiplex(inputs: Sequence[Value], index: Value) -> Value:
    need(isinstance(inputs, list | tuple) and len(inputs) > 1, "inputs must be a list of at least 2 tensors")
    need(index.ndim == 2 and index.shape[1] == 1, "the index must be a column, got shape {}", index.shape)
    chosen = selection.checked(reshape.to(index, (index.size,)), len(inputs), wraps=False)
    return selection.picked_by(movement.stack(inputs), [chosen, creation.iota(length=index.size)])


@api
def masked_scatter(x: Value, mask: Value, value: Value) -> Value:
    insist(value.dtype == x.dtype and mask.dtype == bool_, "value must have x's type, and mask must be bool")
    mask = expand(mask, x.shape)
    turns = reshape.to(scans.cumsum(elementwise.cast(mask, int64), flatten=True), x.shape)
    supply = movement.pad_axis(reshape.to(value, (value.size,)), 0, 1, 0)
    return elementwise.where(mask, indexing.take.bind(supply, turns, axis=0, wraps=False), x)


@api
def select_scatter(x: Value, values: Value, axis: int, index: int) -> Value:
    rest = movement.without(x.shape, [wrap_axis(axis, x.ndim)])
    for fits in (values.ndim == len(rest), *map(same, values.shape, rest)):
        need(fits, "values must have shape {}, got {}", rest, values.shape, error=ShapeError)
    return selection.set_value(x, values, index, index + 1, 1, axis, axis)


@api
def slice_scatter(x: Value, value: Value, axes: Ints, starts: Ints, ends: Ints, strides: Ints) -> Value:
    return selection.set_value(x, value, starts, ends, strides, axes)


@api
def diagonal_scatter(x: Value, y: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    insist(x.ndim >= 2, "x must have at least 2 axes, got shape {}", x.shape)
    shape = selection.diagonal(x, offset, _axis(x, axis1), _axis(x, axis2)).shape
    for fits in (y.ndim == len(shape), *map(same, y.shape, shape)):
        insist(fits, "y must have the diagonal's shape {}, got {}", shape, y.shape)
    return selection.with_diagonal(x, y, offset, axis1, axis2)


@public
def fill_diagonal_tensor(x: Any, y: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    return diagonal_scatter(x, y, offset, dim1, dim2)


@api
def fill_diagonal(x: Value, value: float, offset: int = 0, wrap: bool = False) -> Value:
    """With `wrap`, the diagonal of a tall matrix starts again after a row's pause."""
    need(x.ndim >= 2, "x must have at least 2 axes, got shape {}", x.shape)
    for size in x.shape if x.ndim > 2 else ():
        need(same(size, x.shape[0]), "beyond a matrix, all sizes must be equal, got {}", x.shape)
    first, *middle, last = (creation.positions(x, axis) for axis in range(x.ndim))
    width = sizes(x.shape[-1], int64)
    first = elementwise.remainder(first, width + 1) if wrap else first
    on = elementwise.equal(first + offset, last) * (first < width)
    for other in middle:
        on = on * elementwise.equal(first, other)
    return elementwise.where(on, value, x)
