"""Operators that keep as many elements as the data decides.

A primitive gives a result with room for the most that there can be, and a count. `counted` cuts it to size.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.ir.dims import Dim, maximum, product
from oarlock.ir.dtypes import FLOATS, NUMBERS, Array, bool_, int64
from oarlock.ir.graph import TensorType, Value
from oarlock.ir.guards import at_least, need
from oarlock.ops.arguments import Ints, fixed, ints, need_type, one_dim, settled, wrap_axis
from oarlock.ops.base import Op, sizes
from oarlock.ops.creation import full_like, iota
from oarlock.ops.elementwise import cast, equal, floor_divide, not_equal, remainder
from oarlock.ops.indexing import put_along_axis, take
from oarlock.ops.maths import detach
from oarlock.ops.movement import concat, narrow
from oarlock.ops.ranking import argsort
from oarlock.ops.reductions import reduce_any, reduce_sum
from oarlock.ops.reshaping import broadcast, common_shape, expand, reshape, transpose
from oarlock.ops.samples import case, data, index, ungraded
from oarlock.ops.scans import cumsum
from oarlock.ops.spelling import Legacy, Pir, spelled


def counted(count: Value, *padded: Value, whole: Sequence[Value] = ()) -> list[Value]:
    """The first `count` rows of each, followed by `whole`: the other results, or they would be computed twice.

    No gradient passes, so cut indices and then gather with them.
    """
    count, *computed = settled(count, *(detach(x) if x.dtype in FLOATS else x for x in (*padded, *whole)))
    rows = one_dim(count, "the count")
    return [_first_rows(x, rows) for x in computed[: len(padded)]] + computed[len(padded) :]


def _first_rows(x: Value, rows: Dim) -> Value:
    need(at_least(x.shape[0], rows), "{} rows cannot be taken from shape {}", rows, x.shape)
    return narrow(x, 0, 0, rows)


class Positions(Op):
    """Where a vector is true, with zeros after them, and how many places those are."""

    name = "positions"

    def infer(self, mask: Value) -> list[TensorType]:
        return [TensorType(mask.shape, int64), TensorType((), int64)]

    def ref(self, mask: Array) -> list[Array]:
        found = np.flatnonzero(mask)
        return [np.pad(found, (0, mask.size - found.size)), np.array(found.size)]


positions = Positions()


def flat_nonzero(x: Value) -> Value:
    """The places in the flattened tensor that do not hold zero."""
    padded, count = positions.bind_all(reshape.to(cast(x, bool_), (x.size,)))
    return counted(count, padded)[0]


@spelled(
    Legacy("where_index", x="Condition"),
    Pir("nonzero"),
    samples=[case(index(3, 4, 5, high=2, dtype="bool")), case(index(9, low=-1, high=2))],
)
def nonzero(x: Value) -> Value:
    """A row of indices for each element that is not zero."""
    flat = flat_nonzero(x)
    rest, columns = reshape.to(flat, (flat.size, 1)), list[Value]()
    for size in reversed(x.shape[1:]):
        length = sizes(maximum(size, 1), int64)
        rest, columns = floor_divide(rest, length), [remainder(rest, length), *columns]
    return concat([rest, *columns], 1) if x.ndim else narrow(rest, 1, 0, 0)


@spelled(
    Legacy("masked_select", "Y", x="X", mask="Mask"),
    Pir("masked_select", "x mask"),
    samples=[case(data(3, 5), index(3, 5, high=2, dtype="bool"))],
)
def masked_select(x: Value, mask: Value) -> Value:
    need_type(mask, [bool_], "the mask")
    x, mask = broadcast(x, mask)
    shape = common_shape(x.shape, mask.shape)
    x = expand(x, shape)
    return take.bind(reshape.to(x, (x.size,)), flat_nonzero(expand(mask, shape)), axis=0, wraps=False)


@spelled(
    Legacy("unique", "Out Indices Index Counts", x="X"),
    Pir("unique"),
    samples=ungraded(
        case(index(4, 5, high=7), dtype=3),
        case(data(12), dtype=2),
        case(index(2, 9, high=2), axis=[1], dtype=3),
    ),
)
def unique(
    x: Value,
    return_index: bool = True,
    return_inverse: bool = True,
    return_counts: bool = True,
    axis: Ints = (),
    dtype: object = "int64",
    is_sorted: bool = True,
) -> tuple[Value, Value, Value, Value]:
    """The distinct elements, or slices along an axis; where each first comes; which of them each is; how often.

    Without `is_sorted` they come in the order in which they first appear.
    """
    need_type(x, NUMBERS, "the input")
    need(len(ints(axis)) <= 1, "there may be at most one axis, got {}", ints(axis))
    x, at = (x, wrap_axis(axis, x.ndim)) if ints(axis) and x.ndim else (reshape.to(x, (x.size,)), 0)
    length, others = x.shape[at], [other for other in range(x.ndim) if other != at]
    width = fixed(product(x.shape[other] for other in others))
    columns = reshape.to(transpose(x, [*others, at]), (width, length))
    order = numbers = iota(length=length)
    for column in reversed(range(width)):
        keys = _at(reshape.to(narrow(columns, 0, column, 1), (length,)), order)
        order = _at(order, argsort(keys)[1])
    here, before = (take.bind(columns, _at(order, p), axis=1, wraps=True) for p in (numbers, numbers - 1))
    starts = cast(reduce_any(not_equal(here, before), 0) + equal(numbers, 0), int64)
    inverse = put_along_axis(numbers, order, cumsum(starts) - 1, 0)
    first = put_along_axis(full_like(numbers, sizes(length, int64)), inverse, numbers, 0, "amin")
    if not is_sorted:
        first, by_appearance = argsort(first)
        inverse = _at(put_along_axis(numbers, by_appearance, numbers, 0), inverse)
    tally = put_along_axis(full_like(numbers, 0), inverse, full_like(numbers, 1), 0, "add")
    first, tally, inverse = counted(reduce_sum(starts), first, tally, whole=[inverse])
    distinct = detach(take.bind(x, first, axis=at, wraps=False))
    return distinct, cast(first, dtype), cast(inverse, dtype), cast(tally, dtype)


def _at(vector: Value, places: Value) -> Value:
    return take.bind(vector, places, axis=0, wraps=True)
