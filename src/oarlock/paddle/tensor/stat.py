"""Reductions, running totals and statistics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock.errors import OperandTypeError
from oarlock.ir.dims import maximum, product
from oarlock.ir.dtypes import FLOATS, INDICES, INEXACT, as_dtype, bool_, float32, float64, int64, working
from oarlock.ir.graph import Value, constant
from oarlock.ir.guards import assume, at_least, need, same
from oarlock.ops import elementwise, maths, movement, reductions, scans, searching
from oarlock.ops.arguments import Ints, Number, need_choice, need_type, round_to_float32, wrap_axis
from oarlock.ops.base import sizes
from oarlock.ops.creation import full_like, linspace
from oarlock.ops.elementwise import cast, equal, where
from oarlock.ops.indexing import take_along_axis
from oarlock.ops.precision import rounded_once
from oarlock.ops.ranking import argsort
from oarlock.ops.reductions import reduce, reduced_axes
from oarlock.ops.reshaping import along, reshape, with_rank
from oarlock.ops.selection import moved_last
from oarlock.paddle.api import Function, api, constant_api, each, insist, public
from oarlock.paddle.dtypes import float_or, real


def axes_of(axis: Ints | None) -> Ints:
    return () if axis is None else axis


def _typed(x: Value, dtype: object) -> Value:
    return x if dtype is None else cast(x, dtype)


def _reduction(op: Function) -> Function:
    def reduction(x: Value, axis: Ints | None = None, keepdim: bool = False) -> Value:
        result: Value = op(x, axes_of(axis), keepdim)
        return result

    reduction.__name__ = op.__name__.lstrip("_")
    return api(reduction)


def without_aliases(function: Function, *refused: str) -> Function:
    """PyTorch's function of this name gives something else, so Paddle refuses its argument names."""

    def called(*args: Any, **kwargs: Any) -> Any:
        if used := [name for name in refused if name in kwargs]:
            raise OperandTypeError(f"{function.__name__} does not take {' or '.join(used)}")
        return function(*args, **kwargs)

    called.__dict__.update(function.__dict__)
    return called


any_of, all_of = each(_reduction, reductions.reduce_any, reductions.reduce_all)
amax, amin = each(_reduction, reductions.reduce_max, reductions.reduce_min)
largest, least = (without_aliases(extreme, "input", "dim", "other") for extreme in (amax, amin))


@_reduction
def logsumexp(x: Value, axis: Ints, keepdim: bool) -> Value:
    return reductions.logsumexp(real(x), axis, keepdim)


@_reduction
def count_nonzero(x: Value, axis: Ints, keepdim: bool) -> Value:
    return reductions.reduce_sum(cast(x, bool_), axis, keepdim)


@_reduction
def nanmean(x: Value, axis: Ints, keepdim: bool) -> Value:
    x = real(x)
    count = reductions.reduce_sum(equal(x, x), axis, keepdim)
    return reduce(where(maths.isnan(x), 0, x), "sum", axis, keepdim) / cast(count, x.dtype)


@api
def _sum(x: Value, axis: Ints | None = None, dtype: object = None, keepdim: bool = False) -> Value:
    return reductions.reduce_sum(x, axes_of(axis), keepdim, dtype=dtype)


@public
def total(x: Any, axis: Ints | None = None, dtype: Any = None, keepdim: Any = False) -> Any:
    """PyTorch's order, with `keepdim` before `dtype`, is told by the type of the third argument."""
    if isinstance(dtype, bool):
        dtype, keepdim = keepdim or None, dtype
    return _sum(x, axis, dtype, keepdim)


@api
def nansum(x: Value, axis: Ints | None = None, dtype: object = None, keepdim: bool = False) -> Value:
    return reductions.reduce_sum(where(maths.isnan(x), 0, x), axes_of(axis), keepdim, dtype=dtype)


@api
def prod(x: Value, axis: Ints | None = None, keepdim: bool = False, dtype: object = None) -> Value:
    return reductions.reduce_prod(_typed(x, dtype), axes_of(axis), keepdim)


@api
def mean(x: Value, axis: Ints | None = None, keepdim: bool = False, *, dtype: object = None) -> Value:
    x = _typed(x, dtype)
    return cast(
        reductions.mean(x if x.dtype in INEXACT else cast(x, float64), axes_of(axis), keepdim), x.dtype
    )


@api
def var(
    x: Value,
    axis: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float = 1,
) -> Value:
    need(unbiased is None or correction == 1, "give either unbiased or correction")
    wide, axes = cast(x, working(x.dtype) if x.dtype in FLOATS else float64), axes_of(axis)
    count = cast(sizes(product(x.shape[at] for at in reduced_axes(x, axes, False)), int64), wide.dtype)
    squares = reduce(elementwise.square(wide - reductions.mean(wide, axes, True)), "sum", axes, keepdim)
    freedom = elementwise.maximum(count - (correction if unbiased is None else int(unbiased)), 0)
    return cast(squares / freedom, x.dtype)


@api
@rounded_once
def std(
    x: Value,
    axis: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float = 1,
) -> Value:
    return elementwise.sqrt(var(real(x), axis, unbiased, keepdim, correction=correction))


@api
def reduce_as(x: Value, target: Value) -> Value:
    aligned = with_rank(target, x.ndim).shape
    axes = [axis for axis, size in enumerate(aligned) if size == 1]
    summed = reductions.reduce_sum(x, axes, True) if axes else x
    for fits in (target.ndim <= x.ndim, *map(same, summed.shape, aligned)):
        need(fits, "shape {} does not broadcast to {}", target.shape, x.shape)
    return reshape.to(summed, target.shape)


def line_of(x: Value, axis: Ints | None) -> tuple[Value, int]:
    """No axis means the flattened tensor."""
    return (reshape.to(x, (x.size,)), 0) if axis is None else (x, wrap_axis(axis, x.ndim))


@api
def cumsum(x: Value, axis: Ints | None = None, dtype: object = None) -> Value:
    return scans.cumsum(
        *line_of(_typed(x, int64 if dtype is None and x.dtype not in INEXACT else dtype), axis)
    )


@api
def cumprod(x: Value, dim: int | None = None, *, dtype: object = None) -> Value:
    return scans.cumprod(*line_of(_typed(x, dtype), dim))


@api
def logcumsumexp(x: Value, axis: int | None = None, dtype: object = None) -> Value:
    line, at = line_of(real(_typed(x, dtype)), axis)
    return scans.scan(line, "logsumexp", at)


def _running(kind: str) -> Function:
    def running(x: Value, axis: int | None = None, dtype: object = "int64") -> tuple[Value, Value]:
        need(
            as_dtype(dtype) in INDICES, "dtype must be int32 or int64, got {}", dtype, error=OperandTypeError
        )
        x, at = line_of(x, axis)
        extremes = scans.scan(x, kind, at)
        indices = scans.source_of_extreme(with_rank(x, 1), with_rank(extremes, 1), at)
        return extremes, cast(reshape.to(indices, x.shape), dtype)

    running.__name__ = f"cum{kind}"
    return api(running)


cummax, cummin = map(_running, ("max", "min"))


def _ends(x: Value, axis: int) -> tuple[Value, Value]:
    """All but the first, and all but the last."""
    rest = maximum(x.shape[axis] - 1, 0)
    return movement.narrow(x, axis, x.shape[axis] - rest, rest), movement.narrow(x, axis, 0, rest)


@api
def diff(
    x: Value, n: int = 1, axis: int = -1, prepend: Value | None = None, append: Value | None = None
) -> Value:
    need(n >= 1, "n must be at least 1, got {}", n)
    x = movement.concat([part for part in (prepend, x, append) if part is not None], axis)
    for _ in range(n):
        x = (elementwise.not_equal if x.dtype == bool_ else elementwise.subtract)(
            *_ends(x, wrap_axis(axis, x.ndim))
        )
    return x


def _strips(y: Value, x: Value | None, dx: Number | None, axis: int) -> Value:
    need(x is None or dx is None, "give either x or dx")
    need_type(y, FLOATS, "y")
    need(y.ndim > 0, "y must not be 0-D")
    at = wrap_axis(axis, y.ndim)
    if x is not None:
        need_type(x, FLOATS, "x")
        dx = elementwise.subtract(*_ends(along(x, at, y.ndim) if x.ndim == 1 else x, at))
    return elementwise.add(*_ends(y, at)) * (1.0 if dx is None else round_to_float32(dx)) * 0.5


@api
def trapezoid(y: Value, x: Value | None = None, dx: Number | None = None, axis: int = -1) -> Value:
    return reduce(_strips(y, x, dx, axis), "sum", axis)


@api
def cumulative_trapezoid(y: Value, x: Value | None = None, dx: Number | None = None, axis: int = -1) -> Value:
    return scans.cumsum(_strips(y, x, dx, axis), axis)


class _Ranks:
    """The reduced axes as one last axis, in order. Unless NaN is skipped, it stands at every rank."""

    def __init__(self, x: Value, axis: Ints | None, keepdim: bool, skips_nan: bool) -> None:
        axes = reduced_axes(x, axes_of(axis), False)
        kept = movement.without(x.shape, axes)
        self.shape = tuple(1 if at in axes else size for at, size in enumerate(x.shape)) if keepdim else kept
        self.line = reshape.to(moved_last(x, *axes), (*kept, product(x.shape[at] for at in axes)))
        if x.dtype in FLOATS and not assume(at_least(self.line.shape[-1], 1)):
            self.line = movement.pad_axis(self.line, len(kept), 0, 1, float("nan"))
        self.order = argsort(self.line)[1]
        self.count = reductions.reduce_sum(equal(self.line, self.line), -1, True)
        self.spoilt = self.count < (1 if skips_nan else sizes(self.line.shape[-1], int64))

    def at(self, rank: Value) -> tuple[Value, Value]:
        """The values and their indices."""
        index = take_along_axis(self.order, where(self.spoilt, self.count, cast(rank, int64)), -1)
        return reshape.to(take_along_axis(self.line, index, -1), self.shape), reshape.to(index, self.shape)

    def shared(self, found: Value) -> Value:
        """The same values, whose gradient all equal elements share."""
        if found.dtype not in FLOATS:
            return found
        value = maths.detach(reshape.to(found, self.count.shape))
        tied = where(equal(self.line, value), self.line, where(self.spoilt, value, -math.inf))
        return reshape.to(reduce(tied, "max", -1), self.shape)


def _median(x: Value, axis: Ints | None, keepdim: bool, mode: str, skips_nan: bool) -> Any:
    need_choice(mode, ("avg", "min"), "mode")
    need(axis not in ([], ()), "axis must not be empty")
    ranks = _Ranks(x if mode == "min" or x.dtype == float64 else cast(x, float32), axis, keepdim, skips_nan)
    low, index = ranks.at(elementwise.floor_divide(ranks.count - 1, 2))
    if mode == "avg":
        high = ranks.at(elementwise.floor_divide(ranks.count, 2))[0]
        return ranks.shared(low) * 0.5 + ranks.shared(high) * 0.5
    if skips_nan:
        index = where(reshape.to(ranks.spoilt, ranks.shape), -1, index)
    return (low, index) if isinstance(axis, int) else ranks.shared(low)


_median_of = api(_median)


@public
def median(
    x: Any = None,
    axis: int | None = None,
    keepdim: bool = False,
    mode: str | None = None,
    *,
    input: Any = None,
    dim: int | None = None,
) -> Any:
    """With PyTorch's argument names comes PyTorch's mode."""
    x, axis, mode = (
        x if input is None else input,
        axis if dim is None else dim,
        mode or ("avg" if input is None and dim is None else "min"),
    )
    need(isinstance(axis, int | None), "axis must be one integer, got {}", axis)
    return _median_of(x, axis, keepdim, mode, False)


@public
def nanmedian(x: Any, axis: Ints | None = None, keepdim: bool = False, mode: str = "avg") -> Any:
    return _median_of(x, axis, keepdim, mode, True)


_ROUNDINGS: dict[str, list[Function]] = {
    "lower": [elementwise.floor],
    "higher": [elementwise.ceil],
    "nearest": [maths.rint],
    "linear": [elementwise.floor, elementwise.ceil],
    "midpoint": [elementwise.floor, elementwise.ceil],
}


def _quantiles(skips_nan: bool) -> Function:
    def quantile(
        x: Value,
        q: Number | Sequence[float],
        axis: Ints | None = None,
        keepdim: bool = False,
        interpolation: str = "linear",
    ) -> Value:
        need_choice(interpolation, _ROUNDINGS, "interpolation")
        need(isinstance(q, int | float | list | tuple | Value), "q must be numbers", error=OperandTypeError)
        shares = q if isinstance(q, Value) else constant(q)
        need(shares.ndim <= 1 and shares.size != 0, "q must be a number or a list of them, got {}", shares)
        need(
            shares.data is None or bool(((shares.data >= 0) & (shares.data <= 1)).all()),
            "q must lie in [0, 1]",
        )
        ranks, found = _Ranks(x, axis, keepdim, skips_nan), []
        for share in movement.unbind(with_rank(cast(shares, working(real(x).dtype)), 1)):
            place = share * cast(ranks.count - 1, share.dtype)
            ends = [ranks.at(way(place))[0] for way in _ROUNDINGS[interpolation]]
            weight = reshape.to(cast(place - elementwise.floor(place), x.dtype), ranks.shape)
            if len(ends) == 2:
                ends = [maths.lerp(ends[0], ends[1], weight if interpolation == "linear" else 0.5)]
            found += ends
        return found[0] if len(found) == 1 else movement.stack(found)

    return api(quantile)


quantile, nanquantile = map(_quantiles, (False, True))


@api
def bincount(x: Value, weights: Value | None = None, minlength: Ints = 0) -> Value:
    if weights is not None and weights.dtype != float32:
        weights = cast(weights, float64)
    return searching.bincount(x, weights, minlength)


def _range(x: Value, low: float, high: float) -> tuple[Value, Value]:
    need(low <= high, "max must not be less than min, got {} and {}", high, low)
    if low == high == 0 and assume(at_least(x.size, 1)):
        return cast(reduce(x, "min"), float64), cast(reduce(x, "max"), float64)
    return constant(low, float64), constant(high, float64)


@constant_api
def histogram(
    input: Value,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    weight: Value | None = None,
    density: bool = False,
) -> Value:
    need(bins >= 1, "bins must be at least 1, got {}", bins)
    # Paddle converts the limits to float32 and then to the input's type, in which it computes each bin index.
    dtype = float32 if input.dtype == float32 else float64
    limits = (0.0, 0.0) if min == max else map(round_to_float32, (min, max))
    low, high = (cast(cast(limit, input.dtype), dtype) for limit in _range(input, *limits))
    low, high = where(equal(low, high), low - 1, low), where(equal(low, high), high + 1, high)
    x = cast(reshape.to(input, (input.size,)), dtype)
    places = elementwise.clip(cast((x - low) * bins / (high - low), int64), 0, bins - 1)
    weights = full_like(places, 1) if weight is None else cast(reshape.to(weight, x.shape), float32)
    counts = searching.tallied(places, where((x >= low) * (x <= high), weights, 0), bins)
    if not density:
        return counts
    fractions = cast(counts, float64) / cast(reduce(counts, "sum"), float64)
    return cast(fractions * bins / cast(high - low, float64), float32)


@constant_api
def histogram_bin_edges(input: Value, bins: int = 100, min: float = 0.0, max: float = 0.0) -> Value:
    low, high = _range(input, min, max)
    margin = cast(equal(low, high), float64) * 0.5
    return linspace(low - margin, high + margin, bins + 1, float_or(None))


@api
def histogramdd(
    x: Value,
    bins: int | list[int] | tuple[Value, ...] = 10,
    ranges: Sequence[float] | None = None,
    density: bool = False,
    weights: Value | None = None,
) -> tuple[Value, list[Value]]:
    """A tuple of bins holds each axis's edges."""
    insist(x.ndim >= 2, "x must have at least 2 axes, got shape {}", x.shape)
    columns = movement.unbind(reshape.to(x, (product(x.shape[:-1]), x.shape[-1])), 1)
    asked: Sequence[Any] = [bins] * len(columns) if isinstance(bins, int) else bins
    insist(len(asked) == len(columns), "bins must have {} entries, got {}", len(columns), len(asked))
    insist(ranges is None or len(ranges) == 2 * len(columns), "ranges must have {} entries", 2 * len(columns))
    cells, edges = full_like(columns[0], 0, int64), []
    amounts = full_like(columns[0], 1) if weights is None else reshape.to(cast(weights, x.dtype), cells.shape)
    for at, (column, given) in enumerate(zip(columns, asked, strict=True)):
        ends = [constant(end) for end in ranges[2 * at :][:2]] if ranges else _range(column, 0, 0)
        edge = given if isinstance(given, Value) else linspace(ends[0], ends[1], given + 1, x.dtype)
        edges.append(edge)
        count, place = sizes(edge.size - 1, int64), searching.searchsorted(edge, column, right=True) - 1
        amounts = where((place >= 0) * (column <= reduce(edge, "max")), amounts, 0)
        cells = cells * count + elementwise.clip(place, 0, count - 1)
    shape = tuple(edge.size - 1 for edge in edges)
    counts = reshape.to(searching.tallied(cells, amounts, product(shape)), shape)
    if density:
        counts = counts / reduce(counts, "sum")
        for at, edge in enumerate(edges):
            counts = counts / along(elementwise.subtract(*_ends(edge, 0)), at, len(edges))
    return counts, edges
