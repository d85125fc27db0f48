"""Products, norms and distances. The factorisations are in `paddle.linalg`, which is imported on first use."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from oarlock.ir.dims import product, symbols_of
from oarlock.ir.dtypes import int64
from oarlock.ir.graph import Value, constant
from oarlock.ir.guards import assume, need, premises, same
from oarlock.ops import contraction, elementwise, linalg, movement, reductions, selection
from oarlock.ops.arguments import (
    NeedsInputs,
    fixed,
    ints,
    need_choice,
    need_rank,
    need_type,
    wrap_axes,
    wrap_axis,
)
from oarlock.ops.complexes import conj, magnitude
from oarlock.ops.elementwise import where
from oarlock.ops.indexing import take
from oarlock.ops.reductions import reduce
from oarlock.ops.reshaping import along, expand, reshape, unsqueeze, with_rank
from oarlock.paddle.api import Function, api, insist, public
from oarlock.paddle.tensor.creation import to_tensor
from oarlock.paddle.tensor.promotion import promoted
from oarlock.runtime.dispatch import apply, is_tensor

matmul = api(linalg.matmul)


def at(x: Any, y: Any) -> Any:
    """`x @ y`. The right side takes the left's type, and an array takes the tensor's."""
    dtype = (x if is_tensor(x) else y).dtype
    x, y = (side if is_tensor(side) else to_tensor(side, dtype) for side in (x, y))
    return matmul(x, y if y.dtype == dtype else y.astype(dtype))


@api
def mm(input: Value, mat2: Value) -> Value:
    return linalg.matmul(input, mat2)


@api
def bmm(x: Value, y: Value) -> Value:
    need_rank(x, 3, "x")
    need_rank(y, 3, "y")
    need(same(x.shape[0], y.shape[0]), "shapes {} and {} must have equal batches", x.shape, y.shape)
    return linalg.matmul(x, y)


@api
def mv(x: Value, vec: Value) -> Value:
    need_rank(x, 2, "x")
    need_rank(vec, 1, "vec")
    return linalg.matmul(x, vec)


def _added(input: Value, product: Value, beta: float, alpha: float) -> Value:
    base = expand(input, product.shape)
    return product * alpha + base * beta if beta else product * alpha


@api
def addmm(input: Value, x: Value, y: Value, beta: float = 1.0, alpha: float = 1.0) -> Value:
    need(x.ndim == y.ndim == 2 and input.ndim in (1, 2), "x and y must have 2 axes, and input 1 or 2")
    return _added(input, linalg.matmul(x, y), beta, alpha)


@api
def baddbmm(input: Value, x: Value, y: Value, beta: float = 1.0, alpha: float = 1.0) -> Value:
    need(input.ndim in (2, 3), "input must have 2 or 3 axes, got shape {}", input.shape)
    return _added(input, bmm(x, y), beta, alpha)


@api
def dot(x: Value, y: Value) -> Value:
    need_type(y, [x.dtype], "y, like x,")
    for fits in (x.ndim == y.ndim in (1, 2), *map(same, x.shape, y.shape)):
        need(fits, "shapes {} and {} must be equal, with 1 or 2 axes", x.shape, y.shape)
    return reduce(x * y, "sum", -1)


@api
def vecdot(x: Value, y: Value, axis: int = -1) -> Value:
    return reductions.reduce_sum(conj(x) * y, axis)


@api
def inner(x: Value, y: Value) -> Value:
    if 1 in (x.size, y.size):
        return x * y
    rows = reshape.to(y, (product(y.shape[:-1]), y.shape[-1]))
    return reshape.to(linalg.matmul(x, rows, transpose_y=True), x.shape[:-1] + y.shape[:-1])


@api
def outer(x: Value, y: Value) -> Value:
    return elementwise.multiply(*promoted(along(x, 0, 2), along(y, 1, 2)))


ger = outer


@api
def kron(x: Value, y: Value) -> Value:
    need_type(y, [x.dtype], "y, like x,")
    x, y = with_rank(x, y.ndim), with_rank(y, x.ndim)
    blocks = unsqueeze(x, range(1, 2 * x.ndim, 2)) * unsqueeze(y, range(0, 2 * y.ndim, 2))
    return reshape.to(blocks, tuple(a * b for a, b in zip(x.shape, y.shape, strict=True)))


@api
def cross(x: Value, y: Value, axis: int | None = 9) -> Value:
    """An axis of 9 means the first of size 3."""
    x, y = selection.broadcast_tensors(promoted(x, y))
    if axis is None or axis == 9:
        known = premises()
        if not (known.evaluate or known.sketching) and symbols_of(x.shape[: (*x.shape, 3).index(3)]):
            raise NeedsInputs("with no axis given, cross depends on whether a varying size is 3")
        threes = (at for at, size in enumerate(x.shape) if assume(same(size, 3), likely=False))
        axis = next(threes, x.ndim)
        need(axis < x.ndim, "shape {} has no axis of size 3", x.shape)
    need(same(x.shape[wrap_axis(axis, x.ndim)], 3), "axis {} of shape {} must have size 3", axis, x.shape)
    return selection.roll(x * selection.roll(y, -1, axis) - selection.roll(x, -1, axis) * y, -1, axis)


@api
def trace(x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return reduce(selection.diagonal(x, offset, axis1, axis2), "sum", -1)


@public
def einsum(equation: str, *operands: Any) -> Any:
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    input_labels, _, output_labels = str(equation).replace(" ", "").partition("->")
    return apply(contraction.einsum, (operands, equation), views=input_labels == output_labels)


@api
def tensordot(x: Value, y: Value, axes: Any = 2) -> Value:
    """Where one list of axes is the shorter, it goes on as the other does."""
    if isinstance(axes, int):
        insist(axes >= 0, "axes must not be negative, got {}", axes)
        axes = [range(x.ndim - axes, x.ndim), range(axes)]
    elif isinstance(axes, Value):
        axes = movement.unbind(axes) if axes.ndim == 2 else [axes]
    elif not axes or isinstance(axes[0], int):
        axes = [axes]
    left, right = ints(axes[0]), ints(axes[1]) if len(axes) > 1 else ()
    left, right = wrap_axes(left + right[len(left) :], x.ndim), wrap_axes(right + left[len(right) :], y.ndim)
    for a, b in zip(left, right, strict=True):
        fits = 1 in (x.shape[a], y.shape[b]) or same(x.shape[a], y.shape[b])
        insist(fits, "axis {} of shape {} does not match axis {} of shape {}", a, x.shape, b, y.shape)
    first = [chr(ord("a") + axis) for axis in range(x.ndim)]
    second = [
        first[left[right.index(axis)]] if axis in right else chr(ord("A") + axis) for axis in range(y.ndim)
    ]
    kept = [label for label in first + second if (label in first) != (label in second)]
    return contraction.einsum([x, y], f"{''.join(first)},{''.join(second)}->{''.join(kept)}")


@api
def dist(x: Value, y: Value, p: float = 2) -> Value:
    return reductions.vector_norm(x - y, p)


@api
def cdist(
    x: Value, y: Value, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Value:
    modes = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")
    need_choice(compute_mode, modes, "compute_mode")
    insist(min(x.ndim, y.ndim) >= 2 and p >= 0, "x and y need at least 2 axes, and p must not be negative")
    insist(same(x.shape[-1], y.shape[-1]), "shapes {} and {} must end alike", x.shape, y.shape)
    few = all(isinstance(size, int) and size <= 25 for size in (x.shape[-2], y.shape[-2]))
    if p != 2 or compute_mode == modes[2] or (compute_mode == modes[0] and few):
        return reductions.vector_norm(unsqueeze(x, -2) - unsqueeze(y, -3), p, -1)
    own, other = (reduce(side * side, "sum", -1, True) for side in (x, y))
    squares = linalg.matmul(x, y, transpose_y=True) * -2 + linalg.swap_last(other) + own
    return where(squares > 0, elementwise.sqrt(where(squares > 0, squares, 1)), squares * 0)


@api
def pdist(x: Value, p: float = 2.0) -> Value:
    insist(x.ndim == 2, "x must have 2 axes, got shape {}", x.shape)
    first, second = (take(x, constant(rows, int64)) for rows in np.triu_indices(fixed(x.shape[0]), 1))
    return reductions.vector_norm(first - second, p, -1)


@api
def renorm(x: Value, p: float, axis: int, max_norm: float) -> Value:
    others = movement.without(tuple(range(x.ndim)), [wrap_axis(axis, x.ndim)])
    norms = reductions.vector_norm(x, p, others, True) if others else magnitude(x)
    return x * (max_norm / where(norms > max_norm, norms, max_norm))


def _later(module: str, name: str) -> Function:
    def later(*args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module(f"oarlock.paddle.{module}"), name)(*args, **kwargs)

    later.is_public = True  # type: ignore[attr-defined]
    return later


_IN_LINALG = """
    norm inverse cholesky cholesky_inverse cholesky_solve cond corrcoef cov eig eigvals eigvalsh householder_product
    lstsq lu lu_unpack matrix_power multi_dot ormqr pca_lowrank pinv qr slogdet solve svd_lowrank
"""
globals().update((name, _later("linalg", name)) for name in _IN_LINALG.split())
stft, istft, softmax = _later("signal", "stft"), _later("signal", "istft"), _later("compat", "softmax")
