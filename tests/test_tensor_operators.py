"""The plain tensor operators, saved by real Paddle in both formats and run on cpu.

Paddle's Python can no longer write some in the legacy format. The conformance sweep checks those spellings.
"""

from tests import saving

test_a_saved_operator_matches_paddle = saving.test_of("""
    x = c(5, 21); paddle.cumsum(x, 1), paddle.cumsum(x, 0), paddle.cumsum(i(3, 4)), paddle.cumprod(x, 1)
    x = c(3, 4); x + paddle.uniform(paddle.shape(x)), paddle.randint(0, 9, [7]), paddle.randn([5])
    paddle.meshgrid(c(3), c(4))
    F.one_hot(i(3, 4, high=5), 5)
    paddle.gather_nd(c(4, 5, 3), i(6, 2, high=4))
    put = paddle.static.setitem; put(c(4, 5, 6) * 1, np.s_[1:3, :, ::2], 7), put(c(4, 6) * 1, 0, c(6))
    put = paddle.static.setitem; put(c(4, 5) * 1, np.s_[::-1, 1], c(4)), put(c(4, 5) * 1, np.s_[:, None, 2], c(4, 1))
    x, at, new = c(5, 3), t([1, 4, 1]), c(3, 3); paddle.scatter(x, at, new), paddle.scatter(x, at, new, False)
    paddle.scatter_nd_add(c(4, 5), i(6, 1, high=4), c(6, 5))
    x = c(3, 19); paddle.norm(x, 2, 1), paddle.norm(x, 1, 0, True), paddle.norm(x)
    paddle.einsum('bhid,bhjd->bhij', c(2, 3, 4, 5), c(2, 3, 6, 5)), paddle.einsum('ij->j', c(3, 4))
    x = c(3, 5, 4); paddle.roll(x, [1, -2], [0, 1]), paddle.roll(x, 7)  # pir
    paddle.index_sample(c(3, 5), i(3, 4, high=5))
    x = c(4, 5); paddle.triu(x, 1), paddle.tril(x, -1), paddle.diagonal(x)  # pir
    paddle.diag(c(4, 5), 1), paddle.diag(c(3))
    paddle.real(paddle.fft.rfft(c(3, 8))), paddle.imag(paddle.fft.fftn(c(3, 5)))  # pir
    x, y = i(3, 9, low=-9), i(9); paddle.bitwise_and(x, y), x | y, x ^ y, ~x, ~b(4) & b(4)
    x = t([1.0, np.nan, -np.inf]); paddle.isnan(x), paddle.isinf(x), paddle.isfinite(x)  # pir
    paddle.linspace(0, 1, 7) + c(7), paddle.eye(7) + c(7)
    paddle.masked_fill(c(3, 4), b(4), 2.5)
    x = c(3, 40); paddle.argsort(x), paddle.sort(x, 0, True)
    paddle.broadcast_tensors([c(3, 1), c(4)])
    paddle.index_put(c(4, 5), (i(3, high=4), i(3, high=5)), c(3), True)  # pir
    x = c(3, 2); paddle.repeat_interleave(x, 2, 1), paddle.repeat_interleave(x, t([1, 3]), 1)
    x = c(3, 9); paddle.round(x), paddle.trunc(x), paddle.sign(x), paddle.logsumexp(x, 1), paddle.atan(x)  # pir
""")
