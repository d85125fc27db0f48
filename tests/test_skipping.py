"""Products that skip zeros give the very bits of those that do not."""

import numpy as np
import pytest

from oarlock.backends.common.steps import views_in
from oarlock.backends.cpu import products
from oarlock.backends.cpu.executable import CpuExecutable
from oarlock.backends.cpu.kernels import skipping
from oarlock.ir.graph import constant
from oarlock.ops import activations
from oarlock.ops.conv import conv2d
from oarlock.ops.linalg import matmul
from tests.graphs import check, noise, program, weights


def can_skip(compiled):
    """Only such a product has scratch for a block's partial sums."""
    views = (view for step in compiled.steps for view in views_in(step.kernel))
    return any(view.shape[:1] == (skipping.BLOCK,) and view.ndim == 2 for view in views)


def convolution(filters, size, **options):
    def function(x):
        x = activations.relu(conv2d(x, weights(x.shape[1], 1, 1, 1), groups=x.shape[1]))
        return activations.gelu(
            conv2d(x, weights(filters, x.shape[1], size, size), weights(filters), **options)
        )

    return function


def with_zeros(shape, share):
    x = np.abs(noise(*shape)) * (np.random.default_rng(0).random(shape) >= share)
    return x * np.sign(weights(shape[1], 1, 1, 1).data.reshape(-1, 1, 1))


@pytest.mark.parametrize(
    ("channels", "filters", "size", "options"),
    [
        (64, 128, 1, {}),
        (151, 320, 1, {}),
        (100, 576, 1, {"strides": 2}),
        (70, 256, 3, {"strides": 2, "paddings": (1, 1)}),
    ],
)
def test_convolutions(target, monkeypatch, channels, filters, size, options):
    function, inputs = convolution(filters, size, **options), [(None, channels, None, None)]
    shapes = [(1, channels, 3, 3), (1, channels, 13, 11), (2, channels, 9, 50)]
    feeds = [[with_zeros(shape, share)] for shape in shapes for share in (0, 0.6, 1)]
    feeds[4][0][0, 5, 6, 4] = np.nan
    check(function, inputs, feeds, target)
    sparse = CpuExecutable(program(function, *inputs).trace(), target)
    assert can_skip(sparse) == (target.is_x86 and target.fuses_multiply_add)
    monkeypatch.setattr(products, "_is_rectified", lambda x: False)
    dense = CpuExecutable(program(function, *inputs).trace(), target)
    for arrays in feeds:
        np.testing.assert_array_equal(sparse.run(arrays, 2), dense.run(arrays, 2))


def test_matrix_products(target):
    feeds = [[noise(2, rows, 200) - 0.5] for rows in (1, 24, 333)]
    for depth in (200, None):
        check(lambda x: matmul(activations.relu(x), weights(200, 384)), [(None, None, depth)], feeds, target)


def test_zero_times_an_infinite_weight_is_not_skipped(target):
    weight = noise(64, 128)
    weight[3, 4] = np.inf
    source = program(lambda x: matmul(activations.relu(x), constant(weight)), (50, 64))
    (result,) = CpuExecutable(source.trace(), target).run([np.zeros((50, 64), "float32")], 1)
    assert np.isnan(result[:, 4]).all() and np.isnan(result).sum() == 50
