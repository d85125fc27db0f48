"""`paddle.linalg` and `paddle.fft`, against real Paddle. Signs that a factorisation leaves open are squared away."""
# ruff: noqa: E501

import numpy as np
import pytest

from oarlock import paddle
from tests import parity

PRELUDE = "L = paddle.linalg; d = lambda *shape, kind='float64': f(*shape, dtype=kind); spd = lambda x: x @ x.mT.conj() + paddle.eye(x.shape[-1], dtype='float64'); "
LINALG = """
    x = d(2, 3, 4); x.norm(), x.norm(1, 1), x.norm(np.inf, -1, True), x.norm('fro', [0, 2]), x.norm(4), L.norm(x, ord=2, dim=[1, 2]), L.vector_norm(x, 0.5, [0, 1])
    x = d(2, 3, 4); [L.matrix_norm(x, p, [2, 0], p == 1) for p in ('fro', 'nuc', 1, -1, 2, -2, np.inf, -np.inf)]
    x = c(5); x.norm(0), x.norm(-np.inf), c(2, dtype='complex64').norm()
    t([0.0, 0.0], grad=True).norm()
    L.matrix_norm(c(2, 2), 3)  # raises
    x = d(2, 3, 3); [L.cond(x, p) for p in (None, -2, 'fro', 'nuc', 1, np.inf)]  # nograd
    x = d(3, 6); L.cov(x), L.cov(x, False, False), L.cov(x, fweights=i(6, low=1), aweights=c(6, low=0, dtype='float64')), L.corrcoef(x), L.cov(x[0])
    x = d(2, 3, 3); L.inv(x), x.inverse(), L.det(x), L.slogdet(x), L.matrix_power(x, 5), L.matrix_power(x, -2), L.matrix_power(x, 0)
    x = d(3, 3, kind='complex128'); L.inv(x), L.det(x)
    L.inv(t([[1.0, 2.0], [2.0, 4.0]]))  # raises
    L.inv(c(2, 3))  # raises
    x = d(2, 3, 3); L.solve(x, d(2, 3, 4)), L.solve(x, d(3)), L.solve(x, d(2, 3)), L.solve(x, d(4, 3), left=False)
    x, y = d(3, 3), d(2, 3, 2); L.triangular_solve(x, y), L.triangular_solve(x, y, False, True), L.triangular_solve(x.detach(), y, unitriangular=True)
    x = spd(d(2, 3, 3)); L.cholesky(x), x.cholesky(True), L.cholesky_solve(d(3, 2), x.cholesky()), L.cholesky_inverse(x[0].cholesky())
    L.cholesky(t([[1.0, 2.0], [2.0, 1.0]]))  # raises
    [(u * u, s, vh * vh) for u, s, vh in map(L.svd, (d(4, 3), d(2, 2, 4)))], L.svdvals(d(3, 3)), [y.shape for y in L.svd(c(4, 2), True)]
    L.qr(d(4, 3)), L.qr(d(2, 2, 4)), L.qr(c(4, 2), 'complete'), L.qr(c(3, 3), 'r')
    w, v = L.eigh(spd(d(3, 3))); w, v * v, L.eigvalsh(c(3, 3), 'U')
    w, v = L.eigh(spd(d(3, 3, kind='complex128'))); w, v.abs()
    x = d(4, 4); w, v = L.eig(x); w, v.abs(), L.eigvals(x.detach())
    L.pinv(d(4, 3)), L.pinv(spd(d(3, 3)), hermitian=True), L.pinv(c(3, 3), 0.5)
    x = c(2, 4, 2) @ c(2, 4); L.matrix_rank(x), L.matrix_rank(x, 3.0), L.matrix_rank(x, rtol=0.9), L.matrix_rank(x @ x.mT, hermitian=True, atol=t([0.1, 99.0]))
    x, y = c(5, 3), c(5, 2); [L.lstsq(x, y, driver=driver) for driver in ('gels', 'gelsd')], L.lstsq(x.T, c(3, 1))[0]
    x = d(2, 4, 3); packed, pivots, info = L.lu(x, get_infos=True); packed, pivots, info, L.lu_unpack(packed, pivots)
    x = c(3, 3); L.lu_solve(c(3, 2), *L.lu(x)), L.lu_solve(c(3, 2), *L.lu(x), 'T')
    x, tau = c(2, 4, 3), c(2, 3); L.householder_product(x, tau), L.ormqr(x, tau, c(2, 3, 2)), L.ormqr(x, tau, c(2, 4, 2), transpose=True)
    L.matrix_exp(d(2, 3, 3) * 2), L.multi_dot([d(3), d(3, 5), d(5, 2), d(2, 4)])
    x = c(6, 5, dtype='float64'); [(u * u, s, v * v) for u, s, v in (L.svd_lowrank(x, 3), L.pca_lowrank(x, 2), L.svd_lowrank(x, 5))]
"""
TRANSFORMS = [
    snippet
    for name, kind in {
        "fft": "complex128",
        "ifft": "float64",
        "rfft": "float32",
        "irfft": "complex64",
        "hfft": "complex128",
        "ihfft": "float64",
    }.items()
    for snippet in (
        f"x = f(3, 4, 5, dtype={kind!r}); paddle.fft.{name}(x), paddle.fft.{name}(x, 7, 1, 'ortho'), paddle.fft.{name}(x, n=4, dim=2)",
        f"x = f(3, 4, 5, dtype={kind!r}); paddle.fft.{name}2(x, norm='forward'), paddle.fft.{name}n(x), paddle.fft.{name}n(x, [4, 3], [2, 0])",
    )
]

test_linalg = parity.test_of([PRELUDE + snippet for snippet in parity.snippets_in(LINALG)], "eager static")
test_fft = parity.test_of(
    [
        *TRANSFORMS,
        "paddle.fft.fftfreq(5, 0.5), paddle.fft.rfftfreq(6, dtype='float64'), paddle.fft.fft(i(4))",
        "x = f(2, 12); paddle.fft.irfft(paddle.fft.rfft(x) * 2), paddle.fft.fft2(x).real()  # compiled",
        "paddle.fft.fft(c(4), 0)  # raises",
        "paddle.fft.fft(c(4), norm='none')  # raises",
        "paddle.fft.fft2(c(4))  # raises",
        "paddle.fft.rfft(c(4, dtype='complex64'))  # raises",
    ],
    "eager static",
)
test_signal = parity.test_of(
    """
    x = f(2, 9); paddle.signal.frame(x, 4, 2), paddle.signal.frame(x.T, 3, 3, 0)
    x = f(3, 4, 2); paddle.signal.overlap_add(x, 2), paddle.signal.overlap_add(x, 1, 0)
    x = f(2, 20); paddle.signal.stft(x, 8), x[0].stft(8, 3, 5, c(5), pad_mode='constant', normalized=True, onesided=False)
    z = c(2, 20).stft(8, window=(w := paddle.hann_window(8))); z.istft(8, window=w), paddle.signal.istft(z[0], 8, length=9)
    [getattr(paddle, name + '_window')(6, periodic) for name in ('hann', 'hamming', 'bartlett', 'blackman', 'kaiser') for periodic in (True, False)]
    paddle.signal.stft(c(4), 8)  # raises
    """,
    "eager static",
)

L = paddle.linalg
BEYOND_PADDLE = {
    "eigh of a batch": lambda x: L.eigh(x + x.mT)[1] ** 2,
    "unit triangle": lambda x: L.triangular_solve(x, x, unitriangular=True),
    "complex svd": lambda x: (lambda u, s, vh: u @ vh * s[:, None])(
        *L.svd(paddle.complex(x, x.sin()))
    ).as_real(),
    "complex qr": lambda x: L.qr(paddle.complex(x, x.sin()))[0].as_real(),
    "householder": lambda x: L.householder_product(x, x[:, 0]),
    "lu_solve": lambda x: L.lu_solve(x.cos(), *L.lu(x)),
    "diagonals": lambda x: paddle.diag_embed(x.diagonal_scatter(x[:, 0] * 2, 0, 1, 2), 1),
    "windows": lambda x: x.unfold(2, 2, 1),
    "bessel": lambda x: x.i1() + paddle.gammainc(paddle.full_like(x, 40.0), x + 40),
}


@pytest.mark.parametrize("name", BEYOND_PADDLE)
def test_a_gradient_that_paddle_lacks_or_gets_wrong_matches_differences(name):
    point, step = np.random.default_rng(0).normal(size=(2, 2, 3, 3))

    def loss(x):
        y = BEYOND_PADDLE[name](x).flatten()
        return (y * paddle.arange(y.size, dtype="float64").cos()).sum()

    (gradient,) = paddle.grad(loss(x := paddle.to_tensor(point, stop_gradient=False)), x)
    above, below = (loss(paddle.to_tensor(point + side * step)).item() for side in (1e-6, -1e-6))
    assert (gradient.numpy() * step).sum() == pytest.approx((above - below) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
@pytest.mark.parametrize("axes", [None, 0, (1,)])
def test_shifts_match_numpy(name, axes):
    """Paddle's fail with NumPy 2.4."""
    x = np.arange(12).reshape(3, 4)
    assert (
        getattr(paddle.fft, name)(paddle.to_tensor(x), axes).tolist()
        == getattr(np.fft, name)(x, axes).tolist()
    )
