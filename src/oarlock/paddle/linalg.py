"""`paddle.linalg`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ir.dims import maximum, minimum
from oarlock.ir.dtypes import COMPLEX, float32, float64, int32, int64
from oarlock.ir.graph import Value
from oarlock.ir.guards import assume, at_least, need, same
from oarlock.ops import elementwise, factorizations, movement, reductions, selection
from oarlock.ops.arguments import Ints, Number, fixed, ints, need_choice, need_rank, need_type, wrap_axes
from oarlock.ops.base import sizes
from oarlock.ops.complexes import conj, imag, join, magnitude, real
from oarlock.ops.contraction import multiply_matrix_chain
from oarlock.ops.creation import full, iota
from oarlock.ops.elementwise import cast, equal, where
from oarlock.ops.factorizations import adjoint, chain, identity_like, need_matrices
from oarlock.ops.indexing import take_along_axis
from oarlock.ops.linalg import matmul as product
from oarlock.ops.linalg import swap_last
from oarlock.ops.movement import narrow
from oarlock.ops.precision import rounded_once
from oarlock.ops.reductions import reduce
from oarlock.ops.reshaping import along, expand, squeeze, unsqueeze, with_rank
from oarlock.ops.selection import tril, triu
from oarlock.paddle.api import api, insist, public
from oarlock.paddle.missing import lazily
from oarlock.paddle.tensor import FUNCTIONS
from oarlock.paddle.tensor.creation import to_tensor
from oarlock.paddle.tensor.random import randn
from oarlock.runtime.dispatch import apply, is_tensor

globals().update(
    {name: FUNCTIONS[name] for name in ("cross", "diagonal", "matmul", "matrix_transpose", "vecdot")}
)
__getattr__ = lazily(__name__)

inv = inverse = api(factorizations.inverse)


@api
def vector_norm(
    x: Value, p: float = 2.0, axis: Ints | None = None, keepdim: bool = False, *, dtype: object = None
) -> Value:
    need(isinstance(p, int | float), "p must be a number, got {!r}", p)
    return reductions.vector_norm(
        x if dtype is None else cast(x, dtype), p, () if axis is None else axis, keepdim
    )


@api
def svdvals(x: Value) -> Value:
    values: Value = factorizations.svd(x, full=False)[1]
    return values


@api
def matrix_norm(
    x: Value, p: float | str = "fro", axis: Sequence[int] = (-2, -1), keepdim: bool = False
) -> Value:
    need(isinstance(axis, list | tuple) and len(axis) == 2, "axis must name 2 axes, got {}", axis)
    need(
        p in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf),
        "p must be fro, nuc, ±1, ±2 or ±inf, got {}",
        p,
    )
    if p == "fro":
        return reductions.vector_norm(x, 2, axis, keepdim)
    matrices = selection.moved_last(x, *(axes := wrap_axes(axis, x.ndim)))
    if isinstance(p, str) or abs(p) == 2:
        terms = svdvals(matrices)
    else:
        terms = reduce(magnitude(matrices), "sum", -2 if abs(p) == 1 else -1)
    norms = reduce(terms, "sum" if isinstance(p, str) else "max" if p > 0 else "min", -1)
    return unsqueeze(norms, sorted(axes)) if keepdim else norms


@api
def norm(
    x: Value,
    p: float | str | None = None,
    axis: Any = None,
    keepdim: bool = False,
    *,
    dtype: object = None,
) -> Any:
    x, axes = x if dtype is None else cast(x, dtype), () if axis is None else ints(axis)
    if len(axes) == 2 or (isinstance(p, str) and (p != "fro" or len(axes) > 2)):
        return matrix_norm(x, 2 if p is None else p, axes or tuple(range(x.ndim)), keepdim)
    return vector_norm(x, 2 if p in (None, "fro") else p, axes, keepdim)


@api
def cond(x: Value, p: float | str | None = None) -> Any:
    if p in (None, 2, -2):
        largest, least = (reduce(svdvals(x), kind, -1) for kind in ("max", "min"))
        return least / largest if p == -2 else largest / least
    return matrix_norm(x, p) * matrix_norm(factorizations.inverse(x), p)


@api
@rounded_once
def cov(
    x: Value,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: Value | None = None,
    aweights: Value | None = None,
) -> Value:
    need(x.ndim in (1, 2), "x must have 1 or 2 axes, got shape {}", x.shape)
    rows = with_rank(x, 2)
    rows = rows if rowvar or rows.shape[0] == 1 else swap_last(rows)
    weights = full(rows.shape[1:], 1, x.dtype)
    for given in (given for given in (fweights, aweights) if given is not None):
        need(given.ndim == 1 and same(given.size, weights.size), "each observation needs one weight")
        reductions.need_all(given >= 0, "weights must not be negative")
        weights = weights * cast(given, x.dtype)
    if fweights is not None:
        reductions.need_all(
            equal(cast(cast(fweights, int64), fweights.dtype), fweights), "fweights must be whole"
        )
    total = reduce(weights, "sum")
    lost: Number = 1 if aweights is None else reduce(weights * cast(aweights, x.dtype), "sum") / total
    centred = rows - reduce(rows * weights, "sum", 1, True) / total
    freedom = elementwise.clip(real(total - lost if ddof else total), 0)
    return squeeze(product(centred, adjoint(centred * weights)) / freedom)


@api
@rounded_once
def corrcoef(x: Value, rowvar: bool = True) -> Value:
    spread: Value = cov(x, rowvar)
    if spread.ndim == 0:
        return spread / spread
    deviations = elementwise.sqrt(real(selection.diagonal(spread)))
    ratios = spread / unsqueeze(deviations, 1) / deviations
    parts = [elementwise.clip(part(ratios), -1, 1) for part in (real, imag)]
    return join(*parts) if x.dtype in COMPLEX else parts[0]


@api
def det(x: Value) -> Any:
    return factorizations.det(x)


@api
def slogdet(x: Value) -> Value:
    return movement.stack([cast(part, x.dtype) for part in factorizations.slogdet(x)])


@api
def cholesky(x: Value, upper: bool = False) -> Any:
    insist(
        x.ndim >= 2 and same(x.shape[-1], x.shape[-2]), "the matrices must be square, got shape {}", x.shape
    )
    return adjoint(factorizations.cholesky(adjoint(x))) if upper else factorizations.cholesky(x)


@api
def solve(x: Value, y: Value, left: bool = True) -> Value:
    if not left:
        need(y.ndim > 1, "from the right, y must have at least 2 axes, got shape {}", y.shape)
        return swap_last(factorizations.solve(swap_last(x), swap_last(y)))
    if y.ndim == 1 or (y.ndim == x.ndim - 1 and all(map(assume, map(same, y.shape[::-1], x.shape[-2::-1])))):
        return squeeze(factorizations.solve(x, unsqueeze(y, -1)), -1)
    return factorizations.solve(x, y)


@api
def triangular_solve(
    x: Value, y: Value, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Value:
    need_matrices(x, square=True)
    half = triu(x, int(unitriangular)) if upper else tril(x, -int(unitriangular))
    half = half + identity_like(x) if unitriangular else half
    return factorizations.solve(swap_last(half) if transpose else half, y)


@api
def cholesky_solve(x: Value, y: Value, upper: bool = False) -> Value:
    need_matrices(y, square=True)
    lower = adjoint(triu(y)) if upper else tril(y)
    return factorizations.solve(adjoint(lower), factorizations.solve(lower, x))


@api
def cholesky_inverse(x: Value, upper: bool = False) -> Value:
    need_rank(x, 2, "x")
    need_matrices(x, square=True)
    return factorizations.inverse(product(x, x, upper, not upper))


@api
def svd(x: Value, full_matrices: bool = False) -> Any:
    return tuple(factorizations.svd(x, full=bool(full_matrices)))


@api
def qr(x: Value, mode: str = "reduced") -> Any:
    need_choice(mode, ("reduced", "complete", "r"), "mode")
    q, r = factorizations.qr(x, mode="reduced" if mode == "r" else mode)
    return r if mode == "r" else (q, r)


@api
def eig(x: Value) -> Any:
    return tuple(factorizations.eig(x))


@api
def eigvals(x: Value) -> Any:
    return factorizations.eig(x)[0]


@api
def eigh(x: Value, UPLO: str = "L") -> Any:
    need_choice(UPLO, ("L", "U"), "UPLO")
    return tuple(factorizations.eigh(x, side=UPLO))


@api
def eigvalsh(x: Value, UPLO: str = "L") -> Any:
    return eigh(x, UPLO)[0]


def _largest(values: Value) -> Value:
    return reduce(movement.pad_axis(values, values.ndim - 1, 1, 0), "max", -1, True)


@api
def pinv(x: Value, rcond: Number = 1e-15, hermitian: bool = False) -> Value:
    if hermitian:
        s, u = eigh(x)
        vh = adjoint(u)
    else:
        u, s, vh = svd(x)
    kept = magnitude(s) > _largest(magnitude(s)) * rcond
    return product(adjoint(vh) * unsqueeze(where(kept, 1 / where(kept, s, 1), 0), -2), adjoint(u))


@api
def matrix_rank(
    x: Value,
    tol: Number | None = None,
    hermitian: bool = False,
    atol: Number | None = None,
    rtol: Number | None = None,
) -> Value:
    need(tol is None or (atol is None and rtol is None), "give either tol, or atol and rtol")
    values = magnitude(eigvalsh(x)) if hermitian else svdvals(x)
    absolute, relative = (
        unsqueeze(cast(limit, values.dtype), -1)
        if isinstance(limit, Value)
        else elementwise.like(limit or 0, values)
        for limit in (atol if tol is None else tol, rtol)
    )
    if tol is None and rtol is None:
        usual = cast(sizes(maximum(*x.shape[-2:]), int64), values.dtype) * float(np.finfo(values.dtype).eps)
        relative = where(absolute > 0, 0, usual)
    return reductions.reduce_sum(values > elementwise.maximum(absolute, relative * _largest(values)), -1)


@api
def lstsq(x: Value, y: Value, rcond: float | None = None, driver: str | None = None) -> tuple[Value, ...]:
    """Every driver solves through the singular values. It decides only which results are empty."""
    need_choice(driver := driver or "gelsy", ("gels", "gelsy", "gelsd", "gelss"), "driver")
    need_type(x, [float32, float64], "x")
    need_matrices(y)
    values, (rows, columns) = svdvals(x), x.shape[-2:]
    share = (
        (1e-7 if x.dtype == float32 else 1e-15) * fixed(maximum(rows, columns)) if rcond is None else rcond
    )
    solution, nothing = product(pinv(x, share), y), full([0], 0, x.dtype)
    rank = reductions.reduce_sum(values > _largest(values) * share, -1)
    tall = driver != "gelsy" and assume(at_least(rows, columns + 1))
    reported = tall and (driver == "gels" or reductions.always(equal(rank, sizes(columns, int64))))
    residuals = reduce(elementwise.square(product(x, solution) - y), "sum", -2) if reported else nothing
    return (
        solution,
        residuals,
        cast(nothing, int64) if driver == "gels" else cast(rank, int32),
        nothing if driver in ("gels", "gelsy") else values,
    )


def _rows_in(x: Value, order: Value) -> Value:
    return take_along_axis(x, expand(unsqueeze(order, -1), x.shape), -2)


@api
def lu(x: Value, pivot: bool = True, get_infos: bool = False) -> tuple[Value, ...]:
    need(pivot, "as in Paddle on the CPU, pivot must be True")
    swaps, info = factorizations.pivots(x)
    packed = factorizations.eliminated(_rows_in(x, factorizations.row_order(swaps, x.shape[-2])))
    return (packed, swaps, info) if get_infos else (packed, swaps)


@api
def lu_unpack(
    x: Value, y: Value, unpack_ludata: bool = True, unpack_pivots: bool = True
) -> tuple[Value, ...]:
    """What is not asked for is empty."""
    need_matrices(x)
    need(y.ndim > 0, "the pivots must not be 0-D")
    rows, rank, nothing = x.shape[-2], minimum(*x.shape[-2:]), full([0], 0, x.dtype)
    order = unsqueeze(factorizations.row_order(y, rows), -2)
    lower, upper = (
        narrow(tril(x, -1) + identity_like(x), x.ndim - 1, 0, rank),
        narrow(triu(x), x.ndim - 2, 0, rank),
    )
    permutation = cast(equal(along(iota(length=rows), 0, 2), order), x.dtype)
    return permutation if unpack_pivots else nothing, *(
        (lower, upper) if unpack_ludata else (nothing, nothing)
    )


@api
def lu_solve(b: Value, lu: Value, pivots: Value, trans: str = "N") -> Value:
    need_matrices(lu, square=True)
    need(
        pivots.ndim > 0 and same(pivots.shape[-1], lu.shape[-1]),
        "each row needs a pivot, got {}",
        pivots.shape,
    )
    matrices = chain(*lu_unpack(lu, pivots))
    return factorizations.solve(matrices if trans == "N" else swap_last(matrices), b)


@api
def householder_product(x: Value, tau: Value) -> Value:
    insist(x.dtype == tau.dtype and x.ndim == tau.ndim + 1 >= 2, "tau must have x's type, and one axis less")
    for fits in (
        at_least(*x.shape[-2:]),
        at_least(x.shape[-1], tau.shape[-1]),
        *map(same, x.shape, tau.shape[:-1]),
    ):
        insist(
            fits, "x must be tall, with a column for each factor; got shapes {} and {}", x.shape, tau.shape
        )
    return factorizations.reflected(x, tau, expand(identity_like(x), x.shape))


@api
def ormqr(x: Value, tau: Value, y: Value, left: bool = True, transpose: bool = False) -> Value:
    q = householder_product(x, tau)
    insist(y.dtype == x.dtype and y.ndim == x.ndim, "y must have the type and the number of axes of x")
    q = swap_last(q) if transpose else q
    first, second = (q, y) if left else (y, q)
    insist(
        same(first.shape[-1], second.shape[-2]), "shapes {} and {} do not multiply", first.shape, second.shape
    )
    return product(first, second)


@api
def matrix_power(x: Value, n: int) -> Value:
    need_matrices(x, square=True)
    if n == 0:
        return expand(identity_like(x), x.shape)
    total = x = x if n > 0 else factorizations.inverse(x)
    for bit in f"{abs(n):b}"[1:]:
        total = chain(total, total, *[x] * int(bit))
    return total


@public
def matrix_exp(x: Any) -> Any:
    x = x if is_tensor(x) else to_tensor(x)
    return x.exp() if x.ndim == 0 else apply(factorizations.exponential, (x,))


@api
def multi_dot(x: Sequence[Value]) -> Value:
    need(len(x) > 1, "there must be at least 2 matrices")
    need(
        {x[0].ndim, x[-1].ndim} <= {1, 2} and all(m.ndim == 2 for m in x[1:-1]), "only an end may be a vector"
    )
    return multiply_matrix_chain(x)


@api
def _sketched(x: Value, probe: Value, niter: int, wide: bool) -> tuple[Value, ...]:
    """Halko's randomised method: the probe finds a basis, and the small matrix in that basis is factorised."""
    tall = swap_last(x) if wide else x
    basis = qr(product(tall, probe))[0]
    for _ in range(niter):
        basis = qr(product(tall, qr(product(adjoint(tall), basis))[0]))[0]
    u, s, vh = svd(product(x, conj(basis)) if wide else product(adjoint(basis), x))
    return (u, s, product(basis, adjoint(vh))) if wide else (product(basis, u), s, adjoint(vh))


@public
def svd_lowrank(x: Any, q: int | None = None, niter: int = 2, M: Any = None) -> Any:
    need(is_tensor(x) and x.ndim >= 2, "x must be a tensor with at least 2 axes")
    rows, columns = x.shape[-2:]
    rank = min(6, rows, columns) if q is None else q
    need(
        0 <= rank <= min(rows, columns) and niter >= 0,
        "q must lie in [0, {}], and niter from 0",
        min(rows, columns),
    )
    wide = rows < columns or columns > rank
    return _sketched(
        x if M is None else x - M, randn([rows if wide else columns, rank], x.dtype), niter, wide
    )


@public
def pca_lowrank(x: Any, q: int | None = None, center: bool = True, niter: int = 2) -> Any:
    need(is_tensor(x) and x.ndim >= 2, "x must be a tensor with at least 2 axes")
    return svd_lowrank(x, q, niter, x.mean(-2, True) if center else None)
