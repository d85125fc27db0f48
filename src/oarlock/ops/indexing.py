"""Operators that read or write where a tensor of indices says."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from oarlock.errors import OutOfRangeError
from oarlock.ir.dtypes import COMPLEX, FLOATS, INDICES, NUMBERS, STORABLE, Array, int64
from oarlock.ir.graph import TensorType, Value
from oarlock.ir.guards import at_least, need
from oarlock.ops.arguments import Ints, need_choice, need_rank, need_type, with_dim, wrap_axis
from oarlock.ops.base import Op
from oarlock.ops.creation import full_like, iota
from oarlock.ops.elementwise import cast, equal, floor_divide, where
from oarlock.ops.movement import narrow
from oarlock.ops.reductions import product_gradient
from oarlock.ops.reshaping import along, expand, reshape, unsqueeze
from oarlock.ops.samples import IMAGE, case, data, index
from oarlock.ops.spelling import Legacy, Pir, spelled


def out_of_range(index: int, size: int) -> str:
    return f"index {index} is out of range for an axis of size {size}"


def _check(index: Array, size: int, wraps: bool) -> None:
    bad = index[(index >= size) | (index < (-size if wraps else 0))]
    if bad.size:
        raise OutOfRangeError(out_of_range(bad[0], size))


def _places(x: Array, index: Array, axis: int) -> tuple[Array, ...]:
    _check(index, x.shape[axis], wraps=True)
    own: list[Array] = list(np.indices(index.shape, sparse=True))
    return (*own[:axis], index, *own[axis + 1 :])


class Take(Op):
    """Whole slices of x, one for each index. With `wraps`, a negative index counts from the end."""

    name = "take"
    spellings = (
        Legacy("index_select", x="X", index="Index", axis="dim"),
        Pir("index_select", "x index"),
        Legacy("gather", x="X", index="Index", axis="Axis axis"),
        Pir("gather", "x index axis"),
    )
    samples = (case(IMAGE, index(7, high=4), 1),)

    def __call__(self, x: Value, index: Value, axis: Ints = 0) -> Value:
        if index.shape[1:] == (1,):
            index = reshape.to(index, index.shape[:1])
        need(index.ndim <= 1, "the index must have at most one axis, got shape {}", index.shape)
        need(x.ndim > 0, "the input must not be 0-D")
        return self.bind(x, index, axis=wrap_axis(axis, x.ndim), wraps=True)

    def infer(self, x: Value, index: Value, *, axis: int, wraps: bool) -> TensorType:
        need_type(index, INDICES, "the index")
        return TensorType(x.shape[:axis] + index.shape + x.shape[axis + 1 :], x.dtype)

    def ref(self, x: Array, index: Array, *, axis: int, wraps: bool) -> Array:
        _check(index, x.shape[axis], wraps)
        return np.take(x, index, axis)

    def on_sizes(self, x: Array, index: Array, *, axis: int, wraps: bool) -> Array | None:
        known = all(isinstance(item, int) for item in index.flat)
        return self.ref(x, index.astype(np.int64), axis=axis, wraps=wraps) if known else None

    def grad(self, g: Value, y: Value, x: Value, index: Value, *, axis: int, wraps: bool) -> Value:
        g = reshape.to(g, with_dim(x.shape, axis, index.size))
        return put_along_axis(full_like(x, 0), expand(along(index, axis, x.ndim), g.shape), g, axis, "add")


class TakeAlongAxis(Op):
    """One element for each index. The result has the index's shape; a negative index counts from the end."""

    name = "take_along_axis"
    spellings = (
        Legacy("take_along_axis", "Result", x="Input", index="Index", axis="Axis"),
        Pir("take_along_axis", "x index"),
    )
    samples = (case(data(3, 4, 2), index(3, 6, 2, high=4, dtype="int32"), 1),)

    def __call__(self, x: Value, index: Value, axis: int) -> Value:
        need(x.ndim > 0, "the input must not be 0-D")
        return self.bind(x, index, axis=wrap_axis(axis, x.ndim))

    def infer(self, x: Value, index: Value, *, axis: int) -> TensorType:
        need_type(index, INDICES, "the index")
        need_rank(index, x.ndim, "the index, like the input,")
        rule = "the index's shape {} may exceed the input's {} only on axis {}"
        for other in set(range(x.ndim)) - {axis}:
            need(at_least(x.shape[other], index.shape[other]), rule, index.shape, x.shape, axis)
        return TensorType(index.shape, x.dtype)

    def ref(self, x: Array, index: Array, *, axis: int) -> Array:
        return x[_places(x, index, axis)]

    def grad(self, g: Value, y: Value, x: Value, index: Value, *, axis: int) -> Value:
        return put_along_axis(full_like(x, 0), index, g, axis, "add")


class PutAlongAxis(Op):
    """x, with each value assigned to or combined into the place that its index names, in order."""

    name = "put_along_axis"
    spellings = (
        Legacy(
            "put_along_axis",
            "Result",
            x="Input",
            index="Index",
            values="Value",
            axis="Axis",
            reduce="Reduce",
            include_self="Include_self",
        ),
        Pir("put_along_axis", "x index values"),
    )
    samples = (
        *(
            case(data(3, 4), index(3, 5, high=4), data(3, 5), 1, kind)
            for kind in ("assign", "add", "mul", "amax")
        ),
        case(data(4, 3), index(5, 3, high=4), data(5, 3), 0, "mean", False),
    )

    def __call__(
        self,
        x: Value,
        index: Value,
        values: Value,
        axis: int,
        reduce: str = "assign",
        include_self: bool = True,
    ) -> Value:
        """Values beyond the index's shape are left out."""
        need(x.ndim > 0, "the input must not be 0-D")
        need_choice(reduce, ("assign", "add", "mul", "multiply", "mean", "amax", "amin"), "reduce")
        need_rank(values, index.ndim, "the values, like the index,")
        for other, size in enumerate(index.shape):
            need(
                at_least(values.shape[other], size),
                "values {} must cover index {}",
                values.shape,
                index.shape,
            )
            values = narrow(values, other, 0, size)
        put = partial(self.bind, axis=wrap_axis(axis, x.ndim))
        kind = {"multiply": "mul", "mean": "add"}.get(reduce, reduce)

        def combined(base: Value, values: Value) -> Value:
            if not include_self and kind != "assign":
                neutral = {"add": 0, "mul": 1, "amax": -math.inf, "amin": math.inf}[kind]
                if x.dtype not in FLOATS and kind in ("amax", "amin"):
                    base = put(base, index, values, kind="assign")
                else:
                    base = put(base, index, full_like(values, neutral), kind="assign")
            return put(base, index, values, kind=kind)

        total = combined(x, values)
        if reduce != "mean":
            return total
        count = combined(full_like(x, 1), full_like(values, 1))
        return total / count if x.dtype in FLOATS else floor_divide(total, count)

    def infer(self, x: Value, index: Value, values: Value, *, axis: int, kind: str) -> TensorType:
        take_along_axis.infer(x, index, axis=axis)
        need_type(x, STORABLE if kind == "assign" else NUMBERS | COMPLEX, "the input")
        need_type(values, [x.dtype], "the values, like the input,")
        return x.type

    def ref(self, x: Array, index: Array, values: Array, *, axis: int, kind: str) -> Array:
        result, places = x.copy(), _places(x, index, axis)
        if kind == "assign":
            result[places] = values
        else:
            {"add": np.add, "mul": np.multiply, "amax": np.maximum, "amin": np.minimum}[kind].at(
                result, places, values
            )
        return result

    def grad(
        self, g: Value, y: Value, x: Value, index: Value, values: Value, *, axis: int, kind: str
    ) -> list[Value | None]:
        def put(base: Value, values: Value, kind: str) -> Value:
            return self.bind(base, index, cast(values, base.dtype), axis=axis, kind=kind)

        def taken(source: Value) -> Value:
            return take_along_axis.bind(source, index, axis=axis)

        if kind == "add":
            return [g, None, taken(g)]
        if kind == "assign":
            # Of several values for one place, only the last counts.
            order = expand(along(iota(length=index.shape[axis]), axis, x.ndim), index.shape)
            last = equal(taken(put(full_like(x, 0, int64), order, kind)), order)
            return [put(g, full_like(values, 0), kind), None, where(last, taken(g), 0)]
        if kind == "mul":
            for_values = product_gradient(
                taken(g),
                values,
                lambda safe: taken(put(x, safe, kind)),
                lambda zero: taken(put(full_like(x, 0), zero, "add")),
            )
            return [put(g, values, kind), None, for_values]
        kept, won = equal(x, y), equal(values, taken(y))
        share = g / put(cast(kept, x.dtype), won, "add")
        return [where(kept, share, 0), None, where(won, taken(share), 0)]


take, take_along_axis, put_along_axis = Take(), TakeAlongAxis(), PutAlongAxis()


@spelled(
    Legacy("lookup_table_v2", x="Ids", weight="W"),
    Pir("embedding", "x weight", inert="sparse"),
    samples=[case(index(2, 5, high=4), data(4, 3), 1)],
)
def embedding(x: Value, weight: Value, padding_idx: int = -1) -> Value:
    need_rank(weight, 2, "the table")
    if padding_idx == -1:
        return take.bind(weight, x, axis=0, wraps=False)
    return where(unsqueeze(equal(x, padding_idx), -1), 0, take.bind(weight, x, axis=0, wraps=False))
