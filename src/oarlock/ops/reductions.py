"""Sums, means and extremes over axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.ir.dims import product
from oarlock.ir.dtypes import COMPLEX, FLOATS, NUMBERS, Array, bool_, int32, int64, uint8, working
from oarlock.ir.graph import TensorType, Value
from oarlock.ir.guards import Guard, assume, at_least, expect, need, same
from oarlock.ops.arguments import Ints, dtype_or, need_type, one_dim, round_to_float32, wrap_axes
from oarlock.ops.base import Op, sizes
from oarlock.ops.complexes import magnitude
from oarlock.ops.elementwise import absolute, cast, equal, exp, log, not_equal, pow_scalar, sqrt, where
from oarlock.ops.maths import detach, isfinite
from oarlock.ops.reshaping import reshape
from oarlock.ops.samples import case, data
from oarlock.ops.spelling import Legacy, Pir, spelled
from oarlock.ops.steering import with_slope


class Reduce(Op):
    """The reduced axes stay, with size 1. `kind` is sum, prod, max or min."""

    name = "reduce"

    def __call__(
        self,
        x: Value,
        kind: str,
        axis: Ints = (),
        keepdim: bool = False,
        every: bool = False,
    ) -> Value:
        """Naming no axis means all of them."""
        axes = reduced_axes(x, axis, every)
        y = self.bind(x, kind=kind, axes=axes) if axes else x
        return y if keepdim else reshape.to(y, tuple(n for i, n in enumerate(x.shape) if i not in axes))

    def infer(self, x: Value, *, kind: str, axes: tuple[int, ...]) -> TensorType:
        need_type(x, NUMBERS | COMPLEX if kind in ("sum", "prod") else NUMBERS, "the input")
        for axis in axes if kind in ("max", "min") else ():
            need(
                at_least(x.shape[axis], 1), "axis {} of shape {} is empty and has no {}", axis, x.shape, kind
            )
        return TensorType(tuple(1 if i in axes else size for i, size in enumerate(x.shape)), x.dtype)

    def ref(self, x: Array, *, kind: str, axes: tuple[int, ...]) -> Any:
        wide = x.astype(np.float64) if kind == "sum" and x.dtype in FLOATS else x
        return getattr(wide, kind)(axes, keepdims=True)

    def grad(self, g: Value, y: Value, x: Value, *, kind: str, axes: tuple[int, ...]) -> Value:
        def count(flags: Value) -> Value:
            return self.bind(cast(flags, working(x.dtype)), kind="sum", axes=axes)

        if kind == "sum":
            return g
        if kind == "prod":
            return product_gradient(g, x, lambda x: self.bind(x, kind=kind, axes=axes), count)
        return where(equal(x, y), g / count(equal(x, y)), 0)


def product_gradient(
    g: Value, x: Value, product_of: Callable[[Value], Value], count: Callable[[Value], Value]
) -> Value:
    """g times the product of the other factors, without dividing by a factor of zero."""
    zero = equal(x, 0)
    safe, zeros = where(zero, 1, x), count(zero)
    return where(equal(zeros, cast(zero, zeros.dtype)), g * product_of(safe) / safe, 0)


reduce = Reduce()


def reduced_axes(x: Value, axis: Ints, every: bool) -> tuple[int, ...]:
    named = () if every else wrap_axes(axis, x.ndim)
    return tuple(index for index in range(x.ndim) if index in named or not named)


def _spellings(name: str) -> tuple[Legacy, Pir]:
    legacy = Legacy(f"reduce_{name}", x="X", axis="dim", keepdim="keep_dim", dtype="out_dtype")
    return legacy, Pir(name, "x" if name in ("all", "any") else "x axis")


@spelled(*_spellings("sum"), samples=[case(data(3, 4, 5), [0, -1], True), case(data(3, 4), [1])])
def reduce_sum(
    x: Value, axis: Ints = (), keepdim: bool = False, reduce_all: bool = False, dtype: object = None
) -> Value:
    element = dtype_or(dtype, int64 if x.dtype in (bool_, int32) else x.dtype)
    return reduce(cast(x, element), "sum", axis, keepdim, reduce_all)


@spelled(
    *_spellings("mean"),
    Legacy("mean", x="X"),
    Pir("mean_all"),
    samples=[case(data(3, 4, 5), [0, -1], True), case(data(3, 4), [1])],
)
def mean(x: Value, axis: Ints = (), keepdim: bool = False, reduce_all: bool = False) -> Value:
    wide = working(x.dtype)
    count = product(x.shape[index] for index in reduced_axes(x, axis, reduce_all))
    total = reduce(cast(x, wide), "sum", axis, keepdim, reduce_all)
    return cast(total / cast(sizes(count, int64), wide), x.dtype)


@spelled(*_spellings("prod"), samples=[case(data(3, 4), [1])])
def reduce_prod(x: Value, axis: Ints = (), keepdim: bool = False, reduce_all: bool = False) -> Value:
    return reduce(x, "prod", axis, keepdim, reduce_all)


@spelled(*_spellings("max"), samples=[case(data(3, 4, 5), [0, -1], True), case(data(3, 4), [1])])
def reduce_max(x: Value, axis: Ints = (), keepdim: bool = False, reduce_all: bool = False) -> Value:
    return reduce(x, "max", axis, keepdim, reduce_all)


@spelled(*_spellings("min"), samples=[case(data(3, 4, 5), [0, -1], True), case(data(3, 4), [1])])
def reduce_min(x: Value, axis: Ints = (), keepdim: bool = False, reduce_all: bool = False) -> Value:
    return reduce(x, "min", axis, keepdim, reduce_all)


@spelled(*_spellings("any"), samples=[case(data(9, 2, low=-1, high=2), [1])])
def reduce_any(x: Value, axis: Ints = (), keepdim: bool = False, reduce_all: bool = False) -> Value:
    return reduce_sum(cast(x, bool_), axis, keepdim, reduce_all) > 0


@spelled(*_spellings("all"), samples=[case(data(9, 2, low=-1, high=2), [1])])
def reduce_all(x: Value, axis: Ints = (), keepdim: bool = False, reduce_all: bool = False) -> Value:
    return cast(reduce(cast(cast(x, bool_), uint8), "prod", axis, keepdim, reduce_all), bool_)


def always(condition: Value) -> bool:
    """Whether it holds for every element. A stage ends here, so that the answer can shape the graph."""
    return assume(_everywhere(condition))


def _everywhere(condition: Value) -> Guard | bool:
    return same(one_dim(cast(reduce_all(condition), int64), "the answer"), 1)


def need_all(condition: Value, message: str) -> None:
    need(_everywhere(condition), message)


@spelled(Legacy("logsumexp", x="X"), Pir("logsumexp"), samples=[case(data(3, 4, 5), [0, -1])])
def logsumexp(x: Value, axis: Ints = (), keepdim: bool = False, reduce_all: bool = False) -> Value:
    need_type(x, FLOATS, "the input")
    if not all(expect(at_least(x.shape[at], 1)) for at in reduced_axes(x, axis, reduce_all)):
        return log(reduce(x, "sum", axis, keepdim, reduce_all))
    wide = cast(x, working(x.dtype))
    top = detach(reduce(wide, "max", axis, True, reduce_all))
    top = where(isfinite(top), top, 0)
    total = log(reduce(exp(wide - top), "sum", axis, keepdim, reduce_all))
    return cast(total + reshape.to(top, total.shape), x.dtype)


def vector_norm(x: Value, order: float, axis: Ints = (), keepdim: bool = False) -> Value:
    """Where the norm is 0, so is its gradient."""
    x = magnitude(x) if x.dtype in COMPLEX else x
    need_type(x, FLOATS, "the input")
    wide = cast(x, working(x.dtype))
    if math.isinf(order):
        size = reduce(absolute(x), "max" if order > 0 else "min", axis, keepdim=True)
        # Each of several equal extremes gets the whole gradient.
        size = with_slope(size, absolute(x), cast(equal(absolute(x), size), x.dtype))
        return reduce(size, "sum", axis, keepdim)
    if order in (0, 1):
        terms = absolute(wide) if order else cast(not_equal(x, 0), wide.dtype)
        return cast(reduce(terms, "sum", axis, keepdim), x.dtype)
    total = reduce(wide * wide if order == 2 else pow_scalar(absolute(wide), order), "sum", axis, keepdim)
    safe = where(equal(total, 0), 1, total)
    root = sqrt(safe) if order == 2 else pow_scalar(safe, 1 / round_to_float32(order))
    return cast(where(equal(total, 0), 0 if order > 0 else math.inf, root), x.dtype)


@spelled(
    Legacy("p_norm", x="X"),
    Pir("p_norm", inert="epsilon"),
    samples=[case(data(3, 11), 2.0, 1), case(data(3, 4), 3.0, 0, True)],
)
def p_norm(
    x: Value, porder: float = 2.0, axis: int = -1, keepdim: bool = False, asvector: bool = False
) -> Value:
    return vector_norm(x, porder, () if asvector else axis, keepdim)


@spelled(
    Legacy("frobenius_norm", x="X", axis="dim"),
    Pir("frobenius_norm", "x axis"),
    samples=[case(data(3, 4, 5), [1, 2])],
)
def frobenius_norm(x: Value, axis: Ints = (), keep_dim: bool = False, reduce_all: bool = False) -> Value:
    return vector_norm(x, 2, () if reduce_all else axis, keep_dim)
