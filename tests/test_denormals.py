"""Eager calls and static programs keep denormal numbers. A saved model flushes them, as Paddle's predictor does."""

import numpy as np
import pytest

from oarlock import paddle
from tests.graphs import model

DENORMAL = np.float32(1e-40)
LARGE_SIZE = 1 << 20


def compute_results(x):
    return [x * 2, x / x, x > 0, paddle.log(x), paddle.sqrt(x)]


def assert_denormals_kept(results, size):
    x = np.full(size, DENORMAL)
    for result, expected in zip(results, [x * 2, x / x, x > 0, np.log(x), np.sqrt(x)], strict=True):
        np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-6)


@pytest.mark.parametrize("size", [4, LARGE_SIZE])
@pytest.mark.parametrize(
    "function", [compute_results, paddle.jit.to_static(compute_results)], ids=["eager", "jit"]
)
def test_dynamic_mode_keeps_denormals(function, size):
    for _ in range(2):
        assert_denormals_kept(function(paddle.to_tensor(np.full(size, DENORMAL))), size)


def test_static_program_keeps_denormals():
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program()):
            outputs = compute_results(paddle.static.data("x", [None]))
            results = paddle.static.Executor().run(
                feed={"x": np.full(LARGE_SIZE, DENORMAL)}, fetch_list=outputs
            )
    finally:
        paddle.disable_static()
    assert_denormals_kept(results, LARGE_SIZE)


def test_worker_threads_follow_the_mode_of_each_run():
    x, saved_model = np.full(LARGE_SIZE, DENORMAL), model(lambda x: x * 2, (None,))
    for _ in range(5):
        np.testing.assert_array_equal(saved_model(x), 0)
        np.testing.assert_array_equal((paddle.to_tensor(x) * 2).numpy(), x * 2)
