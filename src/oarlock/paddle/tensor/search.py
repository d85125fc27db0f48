"""Sorting, searching and choosing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.ir.dims import product
from oarlock.ir.dtypes import INDICES, as_dtype, int32, int64
from oarlock.ir.graph import Value, constant
from oarlock.ir.guards import need
from oarlock.ops import counted, elementwise, movement, ranking, scans, searching, selection
from oarlock.ops.arguments import Ints, need_choice, need_rank, need_type, wrap_axis
from oarlock.ops.base import sizes
from oarlock.ops.elementwise import cast
from oarlock.ops.indexing import take, take_along_axis
from oarlock.ops.reductions import reduce_any
from oarlock.ops.reshaping import reshape, with_rank
from oarlock.paddle.api import Function, api, each, public
from oarlock.paddle.tensor.creation import to_tensor
from oarlock.paddle.tensor.promotion import operand, promoted
from oarlock.paddle.tensor.stat import axes_of, line_of, without_aliases
from oarlock.paddle.writing import stored
from oarlock.runtime.dispatch import is_tensor

index_sample, masked_select = each(api, selection.index_sample, counted.masked_select)


def _position(op: Function) -> Function:
    def position(x: Value, axis: Ints | None = None, keepdim: bool = False, dtype: object = "int64") -> Value:
        need(dtype is not None, "dtype must be int32 or int64, got None")
        found: Value = op(x, axes_of(axis), keepdim, axis is None, dtype)
        return found

    position.__name__ = op.__name__
    return api(position)


argmax, argmin = each(_position, ranking.argmax, ranking.argmin)


class Ranked(NamedTuple):
    values: Any
    indices: Any


_top_k = api(ranking.top_k)


@public
def topk(
    x: Any, k: Ints, axis: int | None = None, largest: bool = True, sorted: bool = True, *, out: Any = None
) -> Ranked:
    """The result is in order even where that is not asked for."""
    found = _top_k(x, k, -1 if axis is None else axis, largest)
    return Ranked(*(found if out is None else stored(found, out)))


@api
def argsort(x: Value, axis: int = -1, descending: bool = False, stable: bool = False) -> Value:
    return ranking.argsort(x, axis, descending)[1]


@api
def _sort(x: Value, axis: int = -1, descending: bool = False, stable: bool = False) -> Value:
    return ranking.argsort(x, axis, descending)[0]


sort = without_aliases(_sort, "input", "dim")


@api
def msort(input: Value) -> Value:
    return ranking.argsort(input, 0)[0]


def _picked(x: Value, index: Value, axis: int, keepdim: bool) -> tuple[Value, Value]:
    shape = index.shape[: x.ndim] if keepdim else movement.without(x.shape, [axis])
    return reshape.to(take_along_axis(with_rank(x, 1), index, axis), shape), reshape.to(index, shape)


@api
def kthvalue(x: Value, k: int, axis: int | None = None, keepdim: bool = False) -> tuple[Value, Value]:
    at = wrap_axis(-1 if axis is None else axis, x.ndim)
    order = ranking.top_k(with_rank(x, 1), k, at, largest=False)[1]
    return _picked(x, movement.narrow(order, at, k - 1, 1), at, keepdim)


@api
def mode(x: Value, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    at = wrap_axis(axis, x.ndim)
    return _picked(x, searching.commonest(with_rank(x, 1), at), at, keepdim)


@api
def nonzero(x: Value, as_tuple: bool = False) -> Value | tuple[Value, ...]:
    return tuple(selection.unmasked(with_rank(x, 1))) if as_tuple else counted.nonzero(x)


@api
def argwhere(input: Value) -> Value:
    return counted.nonzero(input)


@api
def _where(condition: Value, x: Value, y: Value) -> Value:
    return elementwise.where(condition, *promoted(x, y, yielding=False))


@public
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    need(x is not None and y is not None, "give both x and y, or neither")
    if not is_tensor(x) and not is_tensor(y):
        x = to_tensor(x)
    return _where(condition, operand(x, y), operand(y, x))


@api
def searchsorted(
    sorted_sequence: Value,
    values: Value,
    out_int32: bool = False,
    right: bool = False,
    *,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    need_choice(side or "left", ("left", "right"), "side")
    table = sorted_sequence if sorter is None else take_along_axis(sorted_sequence, sorter, -1)
    return cast(
        searching.searchsorted(table, values, right or side == "right"), int32 if out_int32 else int64
    )


@api
def bucketize(x: Value, sorted_sequence: Value, out_int32: bool = False, right: bool = False) -> Value:
    need_rank(sorted_sequence, 1, "sorted_sequence")
    return cast(searching.searchsorted(sorted_sequence, x, right), int32 if out_int32 else int64)


@api
def isin(x: Value, test_x: Value, assume_unique: bool = False, invert: bool = False) -> Value:
    x, table = promoted(x, reshape.to(test_x, (test_x.size,)))
    table = ranking.argsort(table)[0]
    before, after = (searching.searchsorted(table, x, right) for right in (False, True))
    return elementwise.equal(before, after) if invert else before < after


def _of_nothing(x: Value, extras: int) -> list[Value]:
    """As in Paddle, an empty tensor keeps its shape."""
    return [x, *[constant([], int64)] * extras]


def _asked(found: Sequence[Value], wanted: Sequence[bool], dtype: object) -> Any:
    need_type(Value((), as_dtype(dtype)), INDICES, "dtype")
    extras = [cast(extra, dtype) for extra, asked in zip(found[1:], wanted, strict=True) if asked]
    return (found[0], *extras) if extras else found[0]


@api
def unique(
    x: Value,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: object = "int64",
    sorted: bool = True,
) -> Any:
    """The result is in order even where that is not asked for."""
    found = _of_nothing(x, 3) if x.size == 0 else counted.unique(x, axis=axes_of(axis))
    return _asked(found, (return_index, return_inverse, return_counts), dtype)


@api
def unique_consecutive(
    x: Value,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: object = "int64",
) -> Any:
    x, at = line_of(x, axis)
    if x.size == 0:
        return _asked(_of_nothing(x, 2), (return_inverse, return_counts), dtype)
    rows = reshape.to(selection.moved_last(x, at), (product(movement.without(x.shape, [at])), x.shape[at]))
    fresh = reduce_any(searching.changes(rows, 1), 0)
    starts = counted.flat_nonzero(fresh)
    ends = movement.narrow(movement.concat([starts, sizes([x.shape[at]], int64)]), 0, 1, starts.size)
    found = take(x, starts, at), scans.cumsum(cast(fresh, int64)) - 1, ends - starts
    return _asked(found, (return_inverse, return_counts), dtype)
