"""Attributes that Paddle declares as `float` reach its kernels rounded to float32, whatever the input's type."""

from tests import parity

FLOAT64_CALLS = """
    F.elu(x, 0.3), F.celu(x, 0.3), F.selu(x), F.selu(x, 1.1, 1.3), F.rrelu(x, 0.1, 0.3, training=False)
    F.hardsigmoid(x), F.hardsigmoid(x, 0.3, 0.4), F.hardtanh(x, -0.3, 0.7), F.softshrink(x, 0.3)
    F.hardshrink(t([0.3, -0.3, 0.1], "float64"), 0.3), F.thresholded_relu(x, 0.3, 0.1)
    F.leaky_relu(x, 0.1), F.softplus(x, 0.3, 0.1), F.group_norm(x, 2, 0.3), F.pad(x, [1] * 4, value=0.3)
    paddle.linalg.norm(x, 1.3, 1), paddle.linalg.vector_norm(x, 3), paddle.dist(x, p, 3)
    paddle.increment(x.sum(), 0.3), paddle.diag(x[0, 0, 0], padding_value=0.3), paddle.trapezoid(x, dx=0.3)
    F.batch_norm(x, x[0, :, 0, 0], p[0, :, 0, 0], epsilon=0.3), F.instance_norm(x, eps=0.3)
    m, v = x[0, :, 0, 0] * 2, p[0, :, 0, 0] * 2; F.batch_norm(x, m, v, None, None, True, 0.3, 0.3), m, v
    F.layer_norm(x / 100, 4, epsilon=3e-4), F.local_response_norm(x, 3, 0.3, 0.7, 1.1)
    F.label_smooth(p, epsilon=0.3), F.smooth_l1_loss(x, p, delta=0.3), F.sigmoid_focal_loss(x, p, gamma=1.3)
    paddle.uniform([3], "float64", 0.1, 0.7), paddle.tensor.random.gaussian([3], 0.1, 0.3, dtype="float64")
    x.clone().exponential_(0.3)
    paddle.vision.ops.prior_box(x, p, [2.3], [4.1], [1.3], flip=True, steps=[0.3, 0.7], offset=0.3)
"""
FLOAT64_INPUTS = (
    'x, p = c(2, 4, 4, 4, dtype="float64"), c(2, 4, 4, 4, low=0.05, high=0.95, dtype="float64"); '
)

test_float64_result_matches_paddle = parity.test_of(
    [f"{FLOAT64_INPUTS}{call}  # tol=1e-13" for call in parity.snippets_in(FLOAT64_CALLS)]
)

test_truncated_index_matches_paddle = parity.test_of("""
    [F.temporal_shift(c(2, n, 1, 1), 2, r) for n in (20, 50, 100, 180) for r in (0.35, 0.29, 0.15, 0.45, 0.07)]
    [paddle.histogram(t(np.arange(11) / 10, d), n, 0.1, 0.7) for d in ("float32", "float64") for n in (3, 6)]
    paddle.histogram(t(np.arange(101) / 100, "float32"), 100, 0, 1), paddle.histogram(c(20), 4, 1, 1)
    paddle.histogram(i(40), 3, 0.5, 7.5)
""")
