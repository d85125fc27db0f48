"""The largest elements of an axis, and how often a label is among them."""

from __future__ import annotations

import numpy as np

from oarlock.ir.dims import Dim, maximum
from oarlock.ir.dtypes import FLOATS, INDICES, NUMBERS, Array, float32, int32, int64
from oarlock.ir.graph import TensorType, Value
from oarlock.ir.guards import at_least, need, same
from oarlock.ops.arguments import Ints, dtype_or, need_rank, need_type, one_dim, with_dim, wrap_axis
from oarlock.ops.base import Op, sizes
from oarlock.ops.creation import full_like
from oarlock.ops.elementwise import cast, equal
from oarlock.ops.indexing import put_along_axis
from oarlock.ops.reductions import reduce_any, reduce_sum
from oarlock.ops.reshaping import reshape, with_rank
from oarlock.ops.samples import IMAGE, case, data, index
from oarlock.ops.spelling import Legacy, Pir, spelled


class TopK(Op):
    """Values and indices, best first. NaN counts as the largest, and among ties the lowest index wins."""

    name = "top_k"
    spellings = (
        Legacy("top_k_v2 top_k", "Out Indices", x="X", k="K k"),
        Pir("topk", "x k", inert="sorted"),
    )
    samples = (
        case(data(3, 9, low=-127, high=127), 4),
        case(data(5, 3, low=-120, high=120), 2, 0, False),
    )

    def __call__(self, x: Value, k: Ints = 1, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
        need(not isinstance(k, int) or k > 0, "k must be positive, got {}", k)
        values, indices = self.bind_all(
            with_rank(x, 1), k=one_dim(k, "k"), axis=wrap_axis(axis, x.ndim), largest=bool(largest)
        )
        return (values, indices) if x.ndim else (x, reshape.to(indices, ()))

    def infer(self, x: Value, *, k: Dim, axis: int, largest: bool) -> list[TensorType]:
        need_type(x, NUMBERS, "the input")
        for fits in (at_least(k, 0), at_least(x.shape[axis], k)):
            need(fits, "k must lie in [0, {}], the size of axis {}, got {}", x.shape[axis], axis, k)
        shape = with_dim(x.shape, axis, k)
        return [TensorType(shape, x.dtype), TensorType(shape, int64)]

    def ref(self, x: Array, *, k: int, axis: int, largest: bool) -> list[Array]:
        if largest:
            # Sorting the reversed axis and reversing the answer keeps ties in index order.
            order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
        else:
            order = np.argsort(x, axis, kind="stable")
        best = order.take(np.arange(k), axis)
        return [np.take_along_axis(x, best, axis), best]

    def grad(self, g: list[Value], y: list[Value], x: Value, *, k: Dim, axis: int, largest: bool) -> Value:
        return put_along_axis(full_like(x, 0), y[1], g[0], axis)


top_k = TopK()


def _position(x: Value, axis: Ints, keepdims: bool, flatten: bool, dtype: object, largest: bool) -> Value:
    element = dtype_or(dtype, int64)
    need(element in INDICES, "the result's type must be int32 or int64, got {}", element)
    size = x.size if flatten or x.ndim == 0 else x.shape[wrap_axis(axis, x.ndim)]
    need(at_least(size, 1), "shape {} has no element to choose", x.shape)
    if element == int32:
        need(at_least(2**31, size), "a position among {} elements does not fit in int32", size)
    if flatten or x.ndim == 0:
        found = top_k(reshape.to(x, (x.size,)), largest=largest)[1]
        return cast(reshape.to(found, (1,) * x.ndim if keepdims else ()), element)
    along = wrap_axis(axis, x.ndim)
    found = top_k(x, axis=along, largest=largest)[1]
    return cast(found if keepdims else reshape.to(found, x.shape[:along] + x.shape[along + 1 :]), element)


@spelled(Legacy("arg_max", x="X"), Pir("argmax", "x axis"), samples=[case(IMAGE, 1)])
def argmax(
    x: Value, axis: Ints = 0, keepdims: bool = False, flatten: bool = False, dtype: object = None
) -> Value:
    return _position(x, axis, keepdims, flatten, dtype, largest=True)


@spelled(Legacy("arg_min", x="X"), Pir("argmin", "x axis"), samples=[case(IMAGE, -1, True)])
def argmin(
    x: Value, axis: Ints = 0, keepdims: bool = False, flatten: bool = False, dtype: object = None
) -> Value:
    return _position(x, axis, keepdims, flatten, dtype, largest=False)


@spelled(
    Legacy("accuracy", "Accuracy Correct Total", x="Out", indices="Indices", label="Label"),
    Pir("accuracy", "x indices label"),
    samples=[case(data(9, 2), index(9, 2, high=3), index(9, 1, high=3))],
)
def accuracy(x: Value, indices: Value, label: Value) -> tuple[Value, Value, Value]:
    """The share of rows whose indices hold the label, their number, and the number of rows."""
    need_type(x, FLOATS, "the scores")
    need_rank(indices, 2, "the indices")
    need_type(indices, INDICES, "the indices")
    need_type(label, INDICES, "the label")
    rows = indices.shape[0]
    need(
        same(label.size, rows), "there must be one label for each of {} rows, got shape {}", rows, label.shape
    )
    found = reduce_any(equal(cast(indices, int64), cast(reshape.to(label, (rows, 1)), int64)), axis=1)
    correct = reduce_sum(found)
    share = cast(correct, float32) / cast(sizes(maximum(rows, 1), int64), float32)
    return share, cast(correct, int32), sizes(rows, int32)


@spelled(
    Legacy("argsort", "Out Indices", x="X"),
    Pir("argsort", inert="stable"),
    samples=[case(data(3, 9, low=-127, high=127), -1, True)],
)
def argsort(x: Value, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    """The sorted values and their indices. Ties always keep their order."""
    line, along = with_rank(x, 1), wrap_axis(axis, x.ndim)
    values, indices = top_k.bind_all(line, k=line.shape[along], axis=along, largest=bool(descending))
    return reshape.to(values, x.shape), reshape.to(indices, x.shape)
