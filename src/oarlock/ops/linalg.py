"""Matrix products."""

from __future__ import annotations

from typing import Any

from oarlock.ir.dims import product
from oarlock.ir.dtypes import INDICES, INEXACT, Array
from oarlock.ir.graph import TensorType, Value
from oarlock.ir.guards import need, same
from oarlock.ops.arguments import need_type
from oarlock.ops.base import Op
from oarlock.ops.elementwise import scale
from oarlock.ops.reshaping import (
    broadcast_shapes,
    common_shape,
    flatten_to_matrix,
    reshape,
    transpose,
    unsqueeze,
)
from oarlock.ops.samples import case, data
from oarlock.ops.spelling import Legacy, Pir, spelled


def swap_last(x: Value) -> Value:
    return transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


class Matmul(Op):
    """[..., M, K] times [..., K, N]. The right side has the left's rank, or is one matrix for all."""

    name = "matmul"
    spellings = (
        Legacy("matmul_v2 bmm", x="X", y="Y", transpose_x="trans_x", transpose_y="trans_y"),
        Pir("matmul bmm", "x y"),
    )
    samples = (
        case(data(2, 3, 4), data(4, 5)),
        case(data(2, 3, 4, 3), data(2, 3, 5, 4), True, True),
    )

    def __call__(self, x: Value, y: Value, transpose_x: bool = False, transpose_y: bool = False) -> Value:
        need(min(x.ndim, y.ndim) > 0, "the inputs must not be 0-D, got shapes {} and {}", x.shape, y.shape)
        left = unsqueeze(x, 0) if x.ndim == 1 else swap_last(x) if transpose_x else x
        right = unsqueeze(y, 1) if y.ndim == 1 else swap_last(y) if transpose_y else y
        if right.ndim > 2:
            batches = broadcast_shapes(left.shape[:-2], right.shape[:-2])
            left = reshape.to(left, batches[0] + left.shape[-2:])
            right = reshape.to(right, batches[1] + right.shape[-2:])
        out = self.bind(left, right)
        *batch, rows, columns = out.shape
        return reshape.to(out, (*batch, *[rows] * (x.ndim > 1), *[columns] * (y.ndim > 1)))

    def infer(self, x: Value, y: Value) -> TensorType:
        need_type(x, INEXACT | INDICES, "the left input")
        need_type(y, [x.dtype], "the right input, like the left,")
        need(same(x.shape[-1], y.shape[-2]), "the inner sizes of {} and {} must be equal", x.shape, y.shape)
        batch = x.shape[:-2] if y.ndim == 2 else common_shape(x.shape[:-2], y.shape[:-2])
        return TensorType((*batch, x.shape[-2], y.shape[-1]), x.dtype)

    def ref(self, x: Array, y: Array) -> Any:
        return x @ y

    def grad(self, g: Value, z: Value, x: Value, y: Value) -> list[Value]:
        if y.ndim == 2:
            rows, upstream = (flatten_to_matrix(value, value.ndim - 1) for value in (x, g))
            return [self.bind(g, swap_last(y)), self.bind(swap_last(rows), upstream)]
        return [self.bind(g, swap_last(y)), self.bind(swap_last(x), g)]


matmul = Matmul()


@spelled(
    Legacy("matmul", x="X", y="Y", transpose_x="transpose_X", transpose_y="transpose_Y"),
    samples=[case(data(3, 4), data(5, 4), transpose_y=True, alpha=2.0)],
)
def scaled_matmul(
    x: Value, y: Value, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0
) -> Value:
    return scale(matmul(x, y, transpose_x, transpose_y), alpha)


@spelled(Legacy("mul", x="X", y="Y"), samples=[case(data(3, 2, 2), data(4, 5))])
def flattened_matmul(x: Value, y: Value, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Value:
    left = reshape.to(x, (*x.shape[:x_num_col_dims], product(x.shape[x_num_col_dims:])))
    out = matmul(left, flatten_to_matrix(y, y_num_col_dims))
    return reshape.to(out, x.shape[:x_num_col_dims] + y.shape[y_num_col_dims:])
