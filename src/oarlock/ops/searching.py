"""Searches in sorted tensors, counts, and order statistics."""

from __future__ import annotations

from oarlock.ir.dims import Dim, maximum
from oarlock.ir.dtypes import INDICES, int64, promoted_type
from oarlock.ir.graph import Value
from oarlock.ir.guards import at_least, expect, need, premises, same
from oarlock.ops.arguments import Ints, need_rank, need_type, one_dim, with_dim, wrap_axis
from oarlock.ops.base import sizes
from oarlock.ops.creation import full, full_like, positions
from oarlock.ops.elementwise import cast, minimum, not_equal, where
from oarlock.ops.indexing import put_along_axis, take, take_along_axis
from oarlock.ops.maths import isnan
from oarlock.ops.movement import narrow, pad_axis
from oarlock.ops.ranking import argmax, argsort
from oarlock.ops.reductions import need_all, reduce
from oarlock.ops.reshaping import expand, reshape, unsqueeze, with_rank
from oarlock.ops.samples import case, data
from oarlock.ops.scans import scan
from oarlock.ops.selection import checked
from oarlock.ops.spelling import Legacy, Pir, spelled


def searchsorted(sorted_sequence: Value, values: Value, right: bool = False) -> Value:
    """Bisection, one bit of the answer at a time. NaN goes last."""
    need(sorted_sequence.ndim > 0, "the sorted sequence must not be 0-D")
    *batch, length = sorted_sequence.shape
    for fits in (values.ndim == len(batch) + 1, *map(same, batch, values.shape)) if batch else ():
        need(fits, "shapes {} and {} may differ only on the last axis", sorted_sequence.shape, values.shape)
    common = promoted_type(sorted_sequence.dtype, values.dtype)
    table, sought = (
        cast(sorted_sequence, common),
        cast(values if batch else reshape.to(values, (values.size,)), common),
    )
    found, total, bits = full_like(sought, 0, int64), sizes(length, int64), 0
    while expect(at_least(length, 1 << bits), likely=bits < (32 if premises().final else 16)):
        bits += 1
    for bit in reversed(range(bits)):
        further = minimum(found + (1 << bit), total)
        met = take_along_axis(table, further - 1, -1)
        found = where(((met <= sought) if right else (met < sought)) + isnan(sought), further, found)
    return reshape.to(found, values.shape)


def tallied(bins: Value, weights: Value, length: Dim) -> Value:
    return put_along_axis(
        full([length], 0, weights.dtype), checked(bins, length, wraps=False), weights, 0, "add"
    )


def bincount(x: Value, weights: Value | None = None, minlength: Ints = 0) -> Value:
    need_rank(x, 1, "the input")
    need_type(x, INDICES, "the input")
    least = one_dim(minlength, "minlength")
    need(at_least(least, 0), "minlength must not be negative, got {}", least)
    if weights is not None:
        need(
            weights.ndim == 1 and same(weights.size, x.size),
            "weights {} must be shaped like x",
            weights.shape,
        )
    length = one_dim(reduce(pad_axis(cast(x, int64) + 1, 0, 1, 0), "max"), "the length")
    return tallied(x, full_like(x, 1, int64) if weights is None else weights, maximum(length, least))


@spelled(
    Legacy("repeat_interleave", x="X", repeats="RepeatsTensor Repeats", axis="dim"),
    Pir("repeat_interleave"),
    Pir("repeat_interleave_with_tensor_index", "x repeats"),
    samples=[case(data(3, 4), 2, 1)],
)
def repeat_interleave(x: Value, repeats: int | Value, axis: int = 0, output_size: int = -1) -> Value:
    x, at = with_rank(x, 1), wrap_axis(axis, x.ndim)
    if isinstance(repeats, Value):
        need_type(repeats, INDICES, "repeats")
        need(repeats.ndim <= 1, "repeats must have at most one axis, got shape {}", repeats.shape)
        counts = pad_axis(expand(cast(repeats, int64), [x.shape[at]]), 0, 1, 0)
        need_all(counts >= 0, "repeats must not be negative")
        total = one_dim(reduce(counts, "sum"), "the sum of repeats")
        # The row of each result is the number of rows that have ended before it.
        ends = tallied(scan(counts, "sum", 0), full_like(counts, 1), total + 1)
        y = take(x, narrow(scan(ends, "sum", 0), 0, 0, total) - 1, at)
    else:
        need(repeats >= 0, "repeats must not be negative, got {}", repeats)
        spread = unsqueeze(x, at + 1)
        repeated = expand(spread, with_dim(spread.shape, at + 1, repeats))
        y = reshape.to(repeated, with_dim(x.shape, at, x.shape[at] * repeats))
    need(
        output_size < 0 or same(y.shape[at], output_size),
        "output_size must be {}, got {}",
        y.shape[at],
        output_size,
    )
    return y


def changes(x: Value, axis: int) -> Value:
    """Where an element differs from the one before it, as the first does."""
    size = x.shape[axis]
    rest = maximum(size - 1, 0)
    return pad_axis(
        not_equal(narrow(x, axis, size - rest, rest), narrow(x, axis, 0, rest)), axis, size - rest, 0, True
    )


def commonest(x: Value, axis: int) -> Value:
    """The last index of the least of the commonest values. The axis stays."""
    ordered, order = argsort(x, axis)
    places = positions(x, axis)
    streaks = places - scan(where(changes(ordered, axis), places, 0), "max", axis)
    return take_along_axis(order, argmax(streaks, axis, keepdims=True), axis)
