"""Solving and factorising, through NumPy's LAPACK. These have no kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.errors import OperatorError
from oarlock.ir.dims import Dim, Shape, minimum
from oarlock.ir.dtypes import COMPLEX, Array, Types, int32, int64
from oarlock.ir.graph import TensorType, Value
from oarlock.ir.guards import assume, at_least, need, same
from oarlock.ops.arguments import fixed, need_type
from oarlock.ops.base import Op, listed
from oarlock.ops.complexes import conj, real
from oarlock.ops.creation import eye, full_like, iota, positions
from oarlock.ops.elementwise import cast, equal, where
from oarlock.ops.indexing import take_along_axis
from oarlock.ops.linalg import matmul, swap_last
from oarlock.ops.movement import concat, narrow
from oarlock.ops.reshaping import broadcast_shapes, common_shape, expand, unsqueeze
from oarlock.ops.samples import case, data
from oarlock.ops.selection import diag_embed, diagonal, tril
from oarlock.ops.spelling import Legacy, Pir, spelled

LAPACK = Types("float32", "float64") | COMPLEX


def need_matrices(x: Value, square: bool = False) -> None:
    need_type(x, LAPACK, "the input")
    need(x.ndim >= 2, "the input must have at least 2 axes, got shape {}", x.shape)
    need(not square or same(x.shape[-1], x.shape[-2]), "the matrices must be square, got shape {}", x.shape)


def adjoint(x: Value) -> Value:
    return conj(swap_last(x))


def identity_like(x: Value) -> Value:
    return eye(x.shape[-2], x.shape[-1], x.dtype)


def chain(first: Value, *others: Value) -> Value:
    for other in others:
        first = matmul(first, other)
    return first


class Lapack(Op):
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        results: Callable[..., Sequence[tuple[Shape, str]]],
        rule: Callable[..., Any] | None = None,
        square: bool = True,
    ) -> None:
        """`results` takes the inputs' last two sizes. For each result it gives the sizes after the batch, and a type:
        `same`, `real`, `complex` or a name. `rule` is like `grad`, but on gradients as users see them."""
        self.name, self.function, self.results, self.rule, self.square = name, function, results, rule, square
        super().__init__()

    def __call__(self, *inputs: Value, **attrs: Any) -> Any:
        results = self.bind_all(*inputs, **attrs)
        return results[0] if len(results) == 1 else results

    def infer(self, x: Value, *others: Value, **attrs: Any) -> list[TensorType]:
        need_matrices(x, self.square)
        kinds = {
            "same": x.dtype,
            "real": np.finfo(x.dtype).dtype,
            "complex": np.promote_types(x.dtype, "complex64"),
        }
        sizes = [size for matrix in (x, *others) for size in matrix.shape[-2:]]
        return [
            TensorType(x.shape[:-2] + shape, np.dtype(kinds.get(kind, kind)))
            for shape, kind in self.results(*sizes, **attrs)
        ]

    def ref(self, *arrays: Array, **attrs: Any) -> Any:
        try:
            results = self.function(*arrays, **attrs)
        except np.linalg.LinAlgError as error:
            raise OperatorError(f"{self.name} failed: {str(error).lower()}") from None
        return list(results) if isinstance(results, tuple) else results

    def grad(self, g: Any, y: Any, *inputs: Value, **attrs: Any) -> list[Value]:
        if self.rule is None:
            return []
        upstream = conj(g) if isinstance(g, Value) else list(map(conj, g))
        return list(map(conj, listed(self.rule(upstream, y, *inputs, **attrs))))


def solve(a: Value, b: Value) -> Value:
    """Both are matrices, and their batches broadcast."""
    need_matrices(a, square=True)
    need_matrices(b)
    need_type(b, [a.dtype], "the right side, like the matrices,")
    need(same(a.shape[-1], b.shape[-2]), "shapes {} and {} must have as many rows", a.shape, b.shape)
    batch = common_shape(*broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    return _solve.bind(*(expand(side, batch + side.shape[-2:]) for side in (a, b)))


def _solve_rule(g: Value, x: Value, a: Value, b: Value) -> list[Value]:
    for_b = solve(adjoint(a), g)
    return [-matmul(for_b, adjoint(x)), for_b]


@spelled(Legacy("inverse", "Output", x="Input"), Pir("inverse"), samples=[case(data(2, 2))])
def inverse(x: Value) -> Value:
    need_matrices(x, square=True)
    return solve(x, identity_like(x))


def _spread(x: Value) -> Value:
    return unsqueeze(x, [-1, -1])


def _det_rule(g: Value, y: Value, x: Value) -> Value:
    """As in Paddle, a singular matrix gets zeros."""
    return _spread(g * conj(y)) * adjoint(inverse(where(_spread(equal(y, 0)), identity_like(x), x)))


def _cholesky_rule(g: Value, lower: Value, x: Value) -> Value:
    inner, back = tril(matmul(adjoint(lower), g)), inverse(lower)
    return chain(adjoint(back), (inner + adjoint(tril(inner, -1))) * 0.5, back)


def _gaps(values: Value) -> Value:
    """1 / (values[j] - values[i]), with zeros on the diagonal and between equal values."""
    gaps = unsqueeze(values, -2) - unsqueeze(values, -1)
    return where(equal(gaps, 0), 0, 1 / where(equal(gaps, 0), 1, gaps))


def _eigh_rule(g: list[Value], y: list[Value], x: Value, side: str) -> Value:
    values, vectors = y
    turns = matmul(adjoint(vectors), g[1])
    return chain(vectors, (turns - adjoint(turns)) * 0.5 * _gaps(values) + diag_embed(g[0]), adjoint(vectors))


def _eig_rule(g: list[Value], y: list[Value], x: Value) -> Value:
    values, vectors = y
    turns = matmul(adjoint(vectors), g[1])
    turns = turns - matmul(adjoint(vectors), vectors * unsqueeze(real(diagonal(turns, 0, -2, -1)), -2))
    return solve(adjoint(vectors), matmul(turns * conj(_gaps(values)) + diag_embed(g[0]), adjoint(vectors)))


def _svd_rule(g: list[Value], y: list[Value], x: Value, full: bool) -> Value:
    """Of full matrices, only the vectors that belong to a singular value have gradients."""
    s, last = y[1], x.ndim - 1
    u, gu, v, gv = (narrow(side, last, 0, s.shape[-1]) for side in (y[0], g[0], adjoint(y[2]), adjoint(g[2])))
    left, right, row = matmul(adjoint(u), gu), matmul(adjoint(v), gv), unsqueeze(s, -2)
    over = where(equal(row, 0), 0, 1 / where(equal(row, 0), 1, row))
    skews = (left - adjoint(left)) * row + swap_last(row) * (right - adjoint(right))
    core = skews * _gaps(s * s) + diag_embed(g[1]) + (left - conj(left)) * identity_like(left) * over * 0.5
    outside_u, outside_v = (gu - matmul(u, left)) * over, (gv - matmul(v, right)) * over
    return matmul(matmul(u, core) + outside_u, adjoint(v)) + matmul(u, adjoint(outside_v))


def _qr_rule(g: list[Value], y: list[Value], x: Value, mode: str) -> Value:
    (gq, gr), (q, r), (rows, columns), last = g, y, x.shape[-2:], x.ndim - 1
    if not assume(at_least(rows, columns)):
        # The columns past the square are only turned by q.
        square, g_square = (narrow(side, last, 0, rows) for side in (r, gr))
        g_rest = narrow(gr, last, rows, columns - rows)
        gq = gq + matmul(narrow(x, last, rows, columns - rows), adjoint(g_rest))
        return concat([_qr_rule([gq, g_square], [q, square], square, mode), matmul(q, g_rest)], last)
    need(same(q.shape[-1], columns), "a tall matrix has no gradient in mode 'complete'")
    inner = matmul(r, adjoint(gr)) - matmul(adjoint(gq), q)
    mirrored = tril(inner, -1) + adjoint(tril(inner, -1)) + real(inner) * real(identity_like(inner))
    return adjoint(solve(r, adjoint(gq + matmul(q, mirrored))))


def _pivots(x: Array) -> tuple[Array, Array]:
    """Elimination with partial pivoting. It gives the row swaps, from 1, and the first zero pivot."""
    *batch, rows, columns = x.shape
    work, each = x.reshape(int(np.prod(batch)), rows, columns).copy(), np.arange(int(np.prod(batch)))
    swaps, zero = np.zeros((len(work), min(rows, columns)), int32), np.zeros(len(work), int32)
    for step in range(min(rows, columns)):
        below = work[:, step:, step]
        swaps[:, step] = best = step + (np.abs(below.real) + np.abs(below.imag)).argmax(1)
        work[each, best], work[each, step] = work[each, step], work[each, best]
        pivot = work[:, step, step]
        zero[(pivot == 0) & (zero == 0)] = step + 1
        factors = work[:, step + 1 :, step] / np.where(pivot == 0, 1, pivot)[:, None]
        work[:, step + 1 :, step:] -= factors[..., None] * work[:, None, step, step:]
    return (swaps + 1).reshape(*batch, min(rows, columns)), zero.reshape(batch)


def _exponential(x: Array) -> Array:
    """A Taylor series of the matrix halved until it is small, and then squared as often."""
    wide = x.astype(np.promote_types(x.dtype, "float64"))
    halvings = np.maximum(
        np.frexp(np.abs(wide).sum(-1, keepdims=True).max(-2, keepdims=True, initial=0))[1], 0
    )
    small, total = wide * np.ldexp(1.0, -halvings), np.eye(x.shape[-1])
    for order in range(18, 0, -1):
        total = np.eye(x.shape[-1]) + small @ total / order
    for done in range(halvings.max(initial=0)):
        total = np.where(done < halvings, total @ total, total)
    return total


def _exponential_rule(g: Value, y: Value, x: Value) -> Value:
    size, back = x.shape[-1], adjoint(x)
    blocks = exponential.bind(concat([concat([back, g], -1), concat([full_like(x, 0), back], -1)], -2))
    return narrow(narrow(blocks, x.ndim - 2, 0, size), x.ndim - 1, size, size)


def _svd_results(m: Dim, n: Dim, full: bool) -> list[tuple[Shape, str]]:
    k = minimum(m, n)
    return [((m, m if full else k), "same"), ((k,), "real"), ((n if full else k, n), "same")]


def _qr_results(m: Dim, n: Dim, mode: str) -> list[tuple[Shape, str]]:
    k = m if mode == "complete" else minimum(m, n)
    return [((m, k), "same"), ((k, n), "same")]


def _slogdet_rule(g: list[Value], y: list[Value], x: Value) -> Value:
    return _spread(g[1]) * adjoint(inverse(x))


_solve = Lapack("solve", np.linalg.solve, lambda m, n, rows, columns: [((n, columns), "same")], _solve_rule)
det = Lapack("det", np.linalg.det, lambda m, n: [((), "same")], _det_rule)
slogdet = Lapack("slogdet", np.linalg.slogdet, lambda m, n: [((), "same"), ((), "real")], _slogdet_rule)
cholesky = Lapack("cholesky", np.linalg.cholesky, lambda m, n: [((m, n), "same")], _cholesky_rule)
eig = Lapack("eig", np.linalg.eig, lambda m, n: [((n,), "complex"), ((m, n), "complex")], _eig_rule)
eigh = Lapack(
    "eigh",
    lambda x, side: np.linalg.eigh(x, side),
    lambda m, n, side: [((n,), "real"), ((m, n), "same")],
    _eigh_rule,
)
svd = Lapack("svd", lambda x, full: np.linalg.svd(x, full), _svd_results, _svd_rule, square=False)
qr = Lapack("qr", np.linalg.qr, _qr_results, _qr_rule, square=False)
pivots = Lapack("pivots", _pivots, lambda m, n: [((minimum(m, n),), "int32"), ((), "int32")], square=False)
exponential: Lapack = Lapack("matrix_exp", _exponential, lambda m, n: [((m, n), "same")], _exponential_rule)


def row_order(swaps: Value, rows: Dim) -> Value:
    """Which row stands at each place after the swaps."""
    places = iota(length=rows)
    order = expand(places, (*swaps.shape[:-1], rows))
    for step in range(fixed(swaps.shape[-1])):
        other = cast(narrow(swaps, swaps.ndim - 1, step, 1), int64) - 1
        order = take_along_axis(
            order, where(equal(places, step), other, where(equal(places, other), step, places)), -1
        )
    return order


def eliminated(x: Value) -> Value:
    """Both triangles of x = LU in one matrix, with no pivoting."""
    rows, columns = (positions(x, axis) for axis in (x.ndim - 2, x.ndim - 1))
    for step in range(fixed(minimum(*x.shape[-2:]))):
        row = narrow(x, x.ndim - 2, step, 1)
        pivot = narrow(row, x.ndim - 1, step, 1)
        factors = narrow(x, x.ndim - 1, step, 1) / where(equal(pivot, 0), 1, pivot)
        x = where(
            (rows > step) * (columns >= step), where(equal(columns, step), factors, x - factors * row), x
        )
    return x


def reflected(vectors: Value, factors: Value, x: Value) -> Value:
    """x after the Householder reflections that a QR factorisation leaves, the last first."""
    vectors = tril(vectors, -1) + identity_like(vectors)
    for step in reversed(range(fixed(factors.shape[-1]))):
        vector, factor = (narrow(side, side.ndim - 1, step, 1) for side in (vectors, unsqueeze(factors, -2)))
        x = x - factor * vector * matmul(adjoint(vector), x)
    return x
