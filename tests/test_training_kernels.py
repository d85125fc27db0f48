"""The kernels of training, between guard pages, against the decompositions that define them."""

from functools import partial

import numpy as np
import pytest

from oarlock.codegen.target import available_levels
from oarlock.ops.autodiff import pull_back
from oarlock.ops.conv import conv2d
from oarlock.ops.movement import concat, narrow
from oarlock.ops.norms import batch_normalized
from oarlock.ops.pool import pool2d
from oarlock.ops.reshaping import transpose
from tests.graphs import check, noise, target_named

WIDE, NARROW = target_named("wide"), target_named(available_levels()[-2:][0])


def with_gradients(function):
    """The result, and the gradients that its square sends to the inputs."""

    def all_of(*inputs):
        y = function(*inputs)
        return [y, *pull_back(lambda *xs: [function(*xs)], inputs, [y], [y], range(len(inputs)))]

    return all_of


def kernels(function, declared, shapes, others, target, dtype="float32", tolerance=2e-5):
    feeds = [[noise(*each, dtype=dtype) for each in (shape, *others)] for shape in shapes]
    inputs = [(shape, dtype) for shape in (declared, *others)]
    return set(check(with_gradients(function), inputs, feeds, target, len(inputs) + 1, tolerance))


@pytest.mark.parametrize(
    ("channels", "filters", "window", "options", "target"),
    [
        (80, 20, (3, 3), {"paddings": [1, 1]}, WIDE),
        (21, 19, (3, 2), {"paddings": [2, 0, 1, 1], "strides": [2, 3], "dilations": [1, 2]}, NARROW),
        (10, 36, (1, 1), {"strides": 2, "groups": 2}, WIDE),
        (3, 20, (5, 5), {"paddings": [2, 2], "strides": 2}, WIDE),
    ],
)
def test_convolution(channels, filters, window, options, target):
    shapes = [
        (n, channels, *size) for n, *size in [(9, 2, 2), (2, 11, 23), (0, 3, 3), (1, 4, 170), (17, 1, 1)]
    ]
    weight = (filters, channels // options.get("groups", 1), *window)
    found = kernels(partial(conv2d, **options), (None, channels, None, None), shapes, [weight], target)
    assert {"Sweep", "Correlate"} <= found


@pytest.mark.parametrize("target", [WIDE, NARROW])
def test_large_images_go_by_winograd(target):
    function, shapes = partial(conv2d, paddings=[1, 1, 0, 2]), [(3, 27, 21, 18), (2, 27, 6, 9)]
    found = kernels(function, shapes[0], shapes[:1], [(41, 27, 3, 3)], target)
    assert {"EvaluateFilter", "Winograd"} <= found and "Sweep" not in found
    assert "Winograd" not in kernels(function, shapes[1], shapes[1:], [(41, 27, 3, 3)], target)


def test_formulas_share_a_pass_only_over_the_same_elements():
    def shared(x, y):
        return [z := x * y, z + x]

    def shifted(x, y):
        return narrow(concat([y + 1, x * y]), 0, 1499, 1500) + x

    feeds = [[noise(1500), noise(1500, seed=1)]]
    assert check(shared, [(1500,)] * 2, feeds, WIDE, 2) == ["Together"]
    assert "Together" not in check(shifted, [(1500,)] * 2, feeds, WIDE)[-1:]


@pytest.mark.parametrize(("size", "stride", "swept"), [(1, 1, False), (2, 2, True)])
def test_taps_that_only_meet_padding_are_left_out(size, stride, swept):
    shape, function = (5, 24, size, size), partial(conv2d, strides=stride, paddings=[1, 1])
    assert ("Sweep" in kernels(function, shape, [shape], [(20, 24, 3, 3)], NARROW)) == swept


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float16", 4e-3)])
def test_other_types(dtype, tolerance):
    shape, function = (3, 9, 5, 4), partial(conv2d, paddings=[1, 1])
    assert "Correlate" in kernels(function, shape, [shape], [(10, 9, 3, 3)], WIDE, dtype, tolerance)


def test_depthwise():
    function = partial(conv2d, strides=2, paddings=[1, 2], dilations=[1, 2], groups=70)
    found = kernels(function, (None, 70, None, None), [(3, 70, 9, 8), (1, 70, 2, 2)], [(70, 1, 3, 3)], WIDE)
    assert {"CorrelateDepthwise", "SpreadDepthwise"} <= found


@pytest.mark.parametrize(
    "options",
    [
        {"strides": 2, "paddings": [1, 1], "ceil_mode": True},
        {"strides": [2, 1], "paddings": [1, 1], "pooling_type": "avg", "exclusive": False},
        {"adaptive": True, "pooling_type": "avg"},
    ],
)
def test_pooling(options):
    function = with_gradients(partial(pool2d, kernel_size=3, **options))
    # Rounded, so that windows have ties.
    feeds = [[np.round(noise(*shape))] for shape in [(2, 37, 7, 8), (3, 5, 4, 4)]]
    assert "Unpool" in check(function, [(None,) * 4], feeds, NARROW, 2)


def test_batch_norm():
    def function(x, scale, bias):
        return batch_normalized(x, scale, bias, 1e-5, "NCHW")[0] * x

    kernels(function, (None, 20, None, None), [(3, 20, 5, 4), (9, 20, 2, 1)], [(20,), (20,)], WIDE)


@pytest.mark.parametrize("target", [WIDE, NARROW])
def test_transposing(target):
    feeds = [[noise(*shape)] for shape in [(2, 70, 530), (3, 16, 32), (1, 1, 5), (2, 0, 4)]]
    assert check(partial(transpose, perm=(0, 2, 1)), [(None,) * 3], feeds, target) == ["Transposing"]
