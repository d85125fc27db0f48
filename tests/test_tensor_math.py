"""Arithmetic, logic, reductions and searches, against real Paddle."""
# ruff: noqa: E501

import pytest

from tests import parity

BOTH = "eager static"
UNARY = """
    abs sin cos tan sinh cosh tanh asinh atan exp expm1 erf sigmoid square neg negative positive floor ceil round trunc
    frac sign sgn sinc stanh rad2deg deg2rad angle i0 i0e i1 i1e lgamma gammaln digamma conj isnan isinf isfinite signbit
"""
ON_POSITIVE = "sqrt rsqrt reciprocal log log2 log10 log1p"
ON_UNIT = "asin acos atanh erfinv logit"
BINARY = """
    add subtract multiply divide floor_divide remainder mod floor_mod maximum minimum fmax fmin atan2 logaddexp hypot
    copysign heaviside sub mul div true_divide
"""
COMPARISONS = "equal not_equal less_than less_equal greater_than greater_equal less greater eq ne lt le gt ge"
REDUCTIONS = "sum prod mean max min amax amin logsumexp var std nansum nanmean"
ODD = "t([0.0, -0.0, 0.5, -1.5, 2.5, 1e-6, -30.0, 1e30, np.inf, -np.inf, np.nan])"

test_functions = parity.test_of(
    [f"paddle.{name}(f(3, 4))" for name in UNARY.split()]
    + [f"pos(3, 4).{name}(), paddle.{name}(i(3, low=1))" for name in ON_POSITIVE.split()]
    + [f"paddle.{name}(f(3, 4, low=0.05, high=0.95, dtype='float64'))" for name in ON_UNIT.split()]
    + [f"paddle.{name}(f(2, 1, 4), f(3, 4))" for name in BINARY.split()]
    + [f"paddle.{name}(i(3, 4, high=3), i(4, high=3))" for name in COMPARISONS.split()]
    + [
        f"x = f(2, 3, 4); x.{name}(), x.{name}(1), x.{name}([0, -1], keepdim=True)"
        for name in REDUCTIONS.split()
    ],
    BOTH,
)

FORMULAS = "log1p expm1 atan asin acos sinh cosh asinh acosh atanh round trunc sign signbit"

test_formulas = parity.test_of(
    [f"paddle.{name}({ODD}).unbind()" for name in FORMULAS.split()]
    + [
        "x = c(50, low=-1, high=1, dtype='float64'); x.atan(), (x * 9).atan(), x.asin(), x.erfinv(), x.expm1()  # tol=1e-14",
        "x = t([0.0, -0.0, 1.0, -2.0, np.inf, -np.inf]); paddle.atan2(x[:, None], x[None])",
        "x = f(5, 37); x.cumsum(0), x.cumprod(1), x.T.cumsum(1), x.logcumsumexp(0), x.cummax(1), x.cummin(0)",
    ],
    "compiled",
)

test_arithmetic = parity.test_of(
    """
    x = pos(3); x + 1, 2 - x, x * 3, 2 / x, x // 0.3, 3 % x, x ** 2, x ** 0.5, x ** -1.5, 2 ** x, x ** x, -x, +x, abs(x)
    x = i(4, low=1, dtype='int32'); x + 1, x * 2.5, x / 2, x / x, x // 3, x % 3, x ** 2, x ** 0.5, 2 ** x, x > 2.5
    x = b(4); x + 1, x * 2.0, x & b(4), x | x, x ^ b(4), ~x, x == True
    x = i(6, low=-9); x & i(6), 5 | x, x << 2, x >> 1, 1 << abs(x), x.bitwise_right_shift(t([1]), False), x.bitwise_not()
    c(3) + c(3, dtype='float64'), c(3) * c(dtype='float64'), i(3) + c(), i(3, dtype='int32') - i(), c() + c(dtype='float64')
    c(3, dtype='float16') * c(3), i(3) + c(3, dtype='complex64'), c(3) * 1j, c(3) + np.float64(2), c(3) + np.ones(3)
    np.ones(3, 'float32') * c(3)
    i(3) + c(3)  # raises
    i(3) < i(3, dtype='int32')  # raises
    c(3) + [1, 2, 3]  # raises
    paddle.add(c(3), c(4))  # raises
    paddle.tanh(arr(3))  # raises
    paddle.add(input=f(3), other=f(3), alpha=2), paddle.subtract(f(3), f(3), alpha=0.5)
    [paddle.divide(x * 5, y, rounding_mode=m) for x, y in [(c(5), c(5)), (i(5, low=-9), i(5, low=1))] for m in ('trunc', 'floor')]
    paddle.divide(c(3), c(3), rounding_mode='up')  # raises
    paddle.pow(pos(3), 2.5), paddle.pow(i(3), 2), paddle.pow(pos(3), exponent=f(3))
    paddle.pow(c(3), 'a')  # raises
    paddle.scale(f(3), 2.0, 1.0, False), paddle.scale(f(3), t([3.0]), act='relu'), paddle.scale(i(3), 2.0)
    x = f(9); x.clip(-1, 1), x.clip(min=t([0.5])), paddle.clamp(x, max=0), i(9).clip(2, 5), i(9).clip(2.5)
    x = c(4) * 100; x.round(1), x.round(-1), t([0.5, 1.5, 2.5, -0.5]).round(), i(3).round(), i(3).floor()
    paddle.lerp(f(3), f(2, 3), 0.3), paddle.lerp(f(3), f(3), c(3))
    paddle.logit(f(9), 0.2), paddle.acosh(pos(3, low=1.1)), paddle.polygamma(pos(4), 1), paddle.polygamma(f(4), 2)
    paddle.multigammaln(pos(3) + 2, 3), paddle.i0(c(5, dtype='float64') * 20), paddle.i1e(c(5, dtype='float64') * 40)
    paddle.gammainc(c(5, low=0.1, high=9), pos(5, high=9)), paddle.gammaincc(c(5, low=0.1, high=99), c(5, low=1, high=99))
    x = t([1.0, np.nan, np.inf, -np.inf]); x.nan_to_num(), x.nan_to_num(1, 2, 3), x.isposinf(), x.isneginf(), x.isreal()
    x, y = t([1.0, np.nan, np.nan]), t([np.nan, 2.0, np.nan]); paddle.fmax(x, y), paddle.fmin(x, y), paddle.maximum(x, y)
    paddle.frexp(t([0.0, 1.0, -6.0, 0.3])), paddle.ldexp(f(3), i(3)), paddle.nextafter(c(3), c(3)), paddle.atan2(i(3), i(3))  # tol=1e-6
    x, y = i(9, low=-30, high=30), i(9, high=30); paddle.gcd(x, y), paddle.lcm(x, y)
    paddle.add_n([f(3), f(3)]), paddle.add_n(f(2)), paddle.increment(c(1), 2.0)
    x, y = b(2, 3), b(3); paddle.logical_and(x, y), paddle.logical_or(x, y), paddle.logical_xor(x, y), c(3).logical_not()
    x = t([1.0, np.nan, np.inf]); x.isclose(x + 1e-6), x.isclose(x, equal_nan=True), x.allclose(x), c(3).allclose(c(3), atol=9.0)
    x = i(3); paddle.equal_all(x, x), paddle.equal_all(x, i(3)), paddle.equal_all(x, i(4)), paddle.is_empty(x)
    x = c(2); paddle.is_floating_point(x), paddle.is_integer(x), x.is_complex(), paddle.is_tensor(x), paddle.is_tensor(1)
    """,
    BOTH,
)

test_complex = parity.test_of(
    """
    z = f(3, dtype='complex64'); z * f(3, dtype='complex64'), z / f(3), z + 1j, z.conj(), z.real(), z.imag(), z.abs(), z.angle()
    z = f(3, dtype='complex128'); z.astype('complex64').exp(), z.log(), z.sqrt(), z.tanh(), z.sin(), z ** 2, z.sum(), z.mean(), z.cumsum()  # tol=1e-6
    paddle.complex(f(3), f(2, 3)), paddle.polar(pos(3), f(3)), paddle.as_complex(f(3, 2)), f(3, dtype='complex64').as_real()
    f(2, 3, dtype='complex64') @ f(3, 2, dtype='complex64'), f(3).astype('complex64'), f(3, dtype='complex64').astype('float32')
    z = c(3, dtype='complex64'); z.sgn(), z == z, z[::-1], paddle.concat([z, z]), z.isnan(), z.isreal()
    """,
    "eager static compiled",
)

test_reductions = parity.test_of(
    """
    x = t([[1.0, 3.0, 3.0], [2.0, 2.0, 0.0]], grad=True); x.max(1), x.amax(1), x.min(), x.amin(0)
    x = i(3, 4, dtype='int32'); x.sum(), x.sum(0, 'float64'), x.prod(0), x.mean(1), x.max(), x.cumsum(), b(5).sum()
    x = f(2, 3); paddle.sum(input=x, dim=1, keepdim=True), x.sum(1, True), x.mean(dim=0, dtype='float64'), x.prod(dtype='float64')
    x = f(); x.sum(), x.mean(0), x.max(-1), x.cumsum(), x.argmax(), x.sort(), x.logsumexp()
    x = c(0, 3); x.sum(0), x.prod(0), x.sum(), x.mean(1), x.cumsum(0), x.any(), x.all(0)
    paddle.max(c(2, 3), dim=1)  # raises
    paddle.sum(c(2, 3), 2)  # raises
    x = i(3, 4, high=2); x.any(1), x.all(0, keepdim=True), x.count_nonzero(), x.count_nonzero([0])
    x = f(3, 4); x.var(1, False), x.var(0, correction=2), x.std(unbiased=False)
    paddle.var(c(3), unbiased=True, correction=2)  # raises
    x = t([[1.0, np.nan, 2.0], [np.nan, np.nan, 5.0]], grad=True); x.nansum(1), x.nanmean(1), x.nanmedian(1), x.nanquantile(0.3, 1)
    x = f(3, 4); x.cumsum(1), x.cumsum(dtype='float64'), x.cumprod(0), x.logcumsumexp(1), x.logcumsumexp()
    t([[2.0, 0.0, 3.0, 0.0], [1.0, 2.0, 0.0, 4.0]], grad=True).cumprod(1)
    x = f(3, 4); x.cummax(1), x.cummin(dtype='int32'), i(9, high=3).cummax(0), t([1.0, np.nan, 3.0, np.nan]).cummin()
    x = f(3, 4); x.diff(), x.diff(2, 0), x.diff(prepend=f(3, 1), append=f(3, 2)), b(5).diff()
    y = f(3, 4); paddle.trapezoid(y), paddle.trapezoid(y, f(4)), paddle.cumulative_trapezoid(y, dx=2.0, axis=0)
    paddle.reduce_as(f(2, 3, 4), c(3, 1))
    x = f(3, 4); x.median(), x.median(1, True), x.median(0, mode='min'), paddle.median(x, dim=1), i(4).median()
    x = t([[1.0, np.nan, 2.0], [7.0, 4.0, 5.0]]); x.median(1), x.median(1, mode='min'), x.quantile(0.5, 1), x.nanmedian(1, mode='min')
    x = f(3, 4, 5); x.quantile(0.3), x.quantile([0.1, 0.9], [0, 2], True), x.quantile(t(0.5), -1)
    x = f(3, 6); [x.quantile(0.35, 1, interpolation=way) for way in ('lower', 'higher', 'nearest', 'midpoint')]
    x = t([[1.0, 2, 2, 3], [4, 4, 4, 1]], grad=True); x.median(1), x.nanmedian(1), x.median(mode='min')
    paddle.quantile(c(3), 1.5)  # raises
    x = i(9, high=5); x.bincount(), x.bincount(c(9), 8), x.bincount(i(9))
    x = c(40); x.histogram(5), x.histogram(4, -1, 1), x.histogram(3, weight=c(40), density=True), i(9).histogram(3), x.histogram_bin_edges(4)
    x = c(30, 2); paddle.histogramdd(x, 3), paddle.histogramdd(x, [2, 3], [-1, 1, -2, 2], True, c(30, low=0))
    """,
    BOTH,
)

test_searches = parity.test_of(
    """
    x = f(3, 5); x.argmax(), x.argmin(1, True), x.argmax(dim=0, dtype='int32'), x.argsort(), x.argsort(0, True), x.sort(descending=True), x.msort()
    x = i(20, high=3); x.argsort(stable=True), x.argsort(descending=True, stable=True)
    x = f(3, 5); x.topk(2), x.topk(1, 0, False).indices, x.kthvalue(2), x.kthvalue(3, 0, True)
    paddle.topk(c(3), 4)  # raises
    x = i(4, 9, high=4); x.mode(), x.mode(0, True)
    x = i(3, 4, high=2); x.nonzero(), x.nonzero(as_tuple=True), paddle.where(x > 0), x.argwhere()
    x = f(3, 4); paddle.masked_select(x, x > 0)
    k = b(3, 4); paddle.where(k, f(4), f(3, 1)), paddle.where(k, f(4), 0.5), paddle.where(k, 1, 2), paddle.where(k, 1.0, c(4, dtype='float64'))
    paddle.where(b(3), c(3))  # raises
    paddle.where(i(3), c(3), c(3))  # raises
    s = i(2, 7).sort(); paddle.searchsorted(s, i(2, 5)), paddle.searchsorted(s[0], i(2, 2), True, True), paddle.bucketize(c(4) * 5, s[0])
    paddle.isin(i(3, 4), i(5)), paddle.isin(i(3), i(2, 2), invert=True)
    x = i(3, 6, high=3); x.unique(), x.unique(True, True, True, dtype='int32'), x.unique(return_counts=True, axis=1)
    x = i(2, 9, high=2); x.unique_consecutive(), x.unique_consecutive(True, True), x.unique_consecutive(True, True, 1)
    paddle.index_sample(f(3, 5), i(3, 4, high=5))
    C, x = paddle.compat, f(3, 4); C.max(x), C.max(x, 1).values, C.min(x, dim=0, keepdim=True), C.max(x, f(4)), C.sort(x, 0), C.split(x, 3, 1)
    C, x = paddle.compat, c(3, 3); C.median(x, 1), C.nanmedian(x), C.slogdet(x), C.unique(i(9), return_counts=True), paddle.softmax(x), x.softmax(0)
    c(2, 0).unique(return_counts=True), c(0, 3).unique_consecutive(True, axis=1)
    paddle.index_sample(c(1, 3), t([[3]]))  # raises
    """,
    BOTH,
)

test_random = parity.test_of(
    """
    paddle.rand([2, 3]), paddle.rand(700, 2), paddle.uniform([3], 'float64', -1, 2), paddle.uniform([3], seed=5), paddle.uniform([2])
    paddle.randn([5]), paddle.randn([999], 'float64'), paddle.standard_normal([2]), paddle.normal(1.0, 3.0, [4]), paddle.rand([1])
    paddle.randint(5), paddle.randint(-5, 1000, [9], 'int32'), paddle.randint_like(c(4), 9), paddle.rand_like(c(2)), paddle.randn_like(c(2))
    paddle.randperm(10), paddle.randperm(11, 'int32'), paddle.randperm(1), paddle.randperm(2), paddle.randperm(500)
    paddle.normal(f(3), 2.0), paddle.normal(1.0, pos(3)), paddle.log_normal(shape=[3]), paddle.bernoulli(c(20, low=0, high=1))
    p = c(2, 6, low=0); paddle.multinomial(p, 9, True), paddle.multinomial(p, 3)
    paddle.multinomial(t([0.0, 1.0]), 2)  # raises
    paddle.randint(3, 3)  # raises
    paddle.rand([2], 'complex64'), paddle.randn([2], 'complex64'), paddle.rand([3], 'float16')  # random
    x = c(5, low=1); paddle.poisson(x), paddle.standard_gamma(x), paddle.binomial(i(5), x / 2)  # random
    c(3).uniform_(1, 2), c(3).normal_(1, 2), c(3).exponential_(2), c(9).bernoulli_(0.3), c(3).log_normal_(), c(3).geometric_(0.3), c(3).cauchy_()  # eager
    c(3).random_(), i(3).random_(2, 5)  # eager, random
    s = paddle.get_rng_state(); a = paddle.rand([3]); paddle.set_rng_state(s); a, paddle.rand([3])  # eager
    """,
    BOTH,
)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_floats_follow_float32(dtype):
    """Paddle's CPU lacks most of these, so the measure is our own float32, which the tables above check."""
    for snippet in test_functions.snippets:
        if "float64" in snippet or "i(3" in snippet.replace("i(3, low=1)", ""):
            continue
        narrow = f"f0, pos0 = f, pos; f, pos = (lambda *s, m=m: m(*s).astype({dtype!r}).astype(T) for m in (f0, pos0))"
        got, wanted = (
            parity.ours(
                f"T = {kind!r}  # nograd\n{narrow}\n[{snippet}]".replace(
                    "\n[x = f(2, 3, 4); ", "\nx = f(2, 3, 4)\n["
                ),
                "eager",
            )
            for kind in (dtype, "float32")
        )
        for ours, wide in zip(got["result"], wanted["result"], strict=True):
            assert ours.dtype in (dtype, "bool") or "i(3" in snippet, snippet
            parity.compare(snippet, ours, wide._replace(dtype=ours.dtype), ["tol=3e-2"])
