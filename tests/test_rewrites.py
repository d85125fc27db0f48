"""Each rewrite fires where it should, keeps the answer, and does not fire where it would be wrong or wasteful."""

import numpy as np
import pytest

from oarlock.backends.reference import Interpreter
from oarlock.compiler import algebra, batching
from oarlock.ir.graph import constant
from oarlock.ir.rewrite import rewrite
from oarlock.ops import creation, elementwise, indexing, movement, norms, reductions
from oarlock.ops.activations import relu
from oarlock.ops.conv import conv2d
from oarlock.ops.interpolate import upsample
from oarlock.ops.linalg import matmul
from oarlock.ops.reshaping import depth_to_space, reshape, transpose
from tests.graphs import assert_close, model, noise, program, weights

CHANNEL, PIXEL = weights(8, 1, 1), weights(6, 6)


def conv(x, filters=8, size=1, pad=0, **options):
    return conv2d(
        x,
        weights(filters, x.shape[1] // options.get("groups", 1), size, size),
        paddings=(pad, pad),
        **options,
    )


def shared(x, function):
    """Uses x a second time."""
    return movement.concat([reshape(function(x), [-1]), reshape(x, [-1])])


def spread(x):
    return depth_to_space(x, block=(2, 2))


def doubled(x):
    return upsample(x, factors=(2, 2))


def swapped(x):
    return transpose(x, (0, 1, 3, 2))


def total(x):
    return reductions.reduce(x, "sum", (2, 3), keepdim=True)


# For each rule: graphs that it rewrites, and graphs that it leaves alone.
EXAMPLES = {
    algebra.scale_into_weights: (
        [lambda x: (conv(x, size=3, pad=1) + CHANNEL) * CHANNEL, lambda x: 0.3 * matmul(x, PIXEL)],
        [lambda x: conv(x) * PIXEL, lambda x: shared(conv(x), lambda y: y * 2), lambda x: conv(x) * np.inf],
    ),
    algebra.merge_biases: (
        [lambda x: conv(x) + CHANNEL + 2],
        [lambda x: x + 1e8 + -1e8, lambda x: shared(conv(x) + 1, lambda y: y + 2)],
    ),
    algebra.merge_scales: (
        [lambda x: x * CHANNEL * 0.3],
        [lambda x: x * CHANNEL * PIXEL, lambda x: x * 1e14 * 1e14],
    ),
    algebra.input_affine_into_weights: (
        [
            lambda x: conv(x * CHANNEL + CHANNEL, size=3, groups=2),
            lambda x: conv(x * CHANNEL + 0.7, size=3, pad=1, groups=8),
            lambda x: matmul(x + 0.7, PIXEL),
        ],
        [
            lambda x: conv(x + 0.7, size=3, pad=1),
            lambda x: conv(x * 0.0 + 0.7, size=3, pad=1),
            lambda x: conv(x + -1000.0),
            lambda x: conv(x * PIXEL),
        ],
    ),
    algebra.scale_before_rearranging: (
        [lambda x: swapped(matmul(x, PIXEL) + 1) * 0.3],
        [lambda x: swapped(x) * 0.3, lambda x: swapped(matmul(x, PIXEL)) * PIXEL],
    ),
    algebra.scale_after_product: (
        [lambda x: matmul(x * 0.3, x)],
        [lambda x: matmul(x * PIXEL, x), lambda x: matmul(x * 1e-9, x)],
    ),
    algebra.compose_pointwise: (
        [lambda x: conv(conv(x, 32, 3, 1) + weights(32, 1, 1), 4)],
        [lambda x: conv(conv(x, 2)), lambda x: conv(conv(x) + 1, pad=1), lambda x: conv(relu(conv(x, 32)))],
    ),
    algebra.pool_before_widening: (
        [lambda x: total(conv(x, 32) + weights(32, 1, 1)), lambda x: total(conv(x, 16, groups=2))],
        [
            lambda x: total(conv(x, 4)),
            lambda x: total(conv(x, 32, strides=2)),
            lambda x: total(conv(x, 32, 3, 1)),
        ],
    ),
    algebra.elementwise_before_depth_to_space: (
        [lambda x: relu(spread(x) + weights(2, 1, 1)), lambda x: spread(x) * spread(relu(x))],
        [lambda x: spread(x) + weights(12, 12), lambda x: spread(x) + swapped(spread(x))],
    ),
    algebra.pointwise_before_depth_to_space: (
        [lambda x: conv(spread(x), 3), lambda x: conv(spread(x), 4, groups=2)],
        [lambda x: conv(spread(x), 3, 3, 1), lambda x: conv(spread(x), strides=2)],
    ),
    algebra.merge_branches: (
        [
            lambda x: (conv(x) + CHANNEL) + (conv(x, size=3, pad=1) + 2),
            lambda x: conv(x, 4, 5, 4, dilations=2, strides=2) + conv(x, 4, 3, 2, dilations=2, strides=2),
            lambda x: (x * CHANNEL + CHANNEL) + conv(x, size=3, pad=1, groups=2),
            lambda x: conv(x, size=5, pad=2, groups=8) + x * 0.3,
        ],
        [
            lambda x: conv(x) + conv(-x),
            lambda x: conv(x) + conv(x, size=3, pad=1, groups=2),
            lambda x: conv(x, size=3, pad=1) + conv(x, size=3, pad=2, dilations=2),
            lambda x: conv(x, size=3, pad=1) + conv2d(x, weights(8, 8, 3, 3), paddings=(2, 0, 0, 2)),
            lambda x: conv(x, size=3, pad=1) + x * PIXEL,
            lambda x: shared(conv(x), lambda y: y + conv(x, size=3, pad=1)),
        ],
    ),
    algebra.pointwise_before_upsampling: (
        [
            lambda x: conv(doubled(x)),
            lambda x: conv(movement.concat([spread(x), doubled(x), spread(-x), doubled(relu(x))], 1), 5),
        ],
        [
            lambda x: conv(doubled(x), size=3, pad=1),
            lambda x: conv(doubled(x), groups=2),
            lambda x: conv(movement.concat([doubled(x), doubled(-x)], 2)),
            lambda x: conv(movement.concat([doubled(conv(x, 1)), spread(x), spread(-x)], 1)),
        ],
    ),
}


def examples(fires):
    return [
        pytest.param(rule, function, id=f"{rule.__name__}-{index}")
        for rule in [*algebra.RULES, algebra.pointwise_before_upsampling]
        for index, function in enumerate(EXAMPLES[rule][not fires])
    ]


@pytest.mark.parametrize(("rule", "function"), examples(fires=True))
def test_fires_and_keeps_the_answer(rule, function):
    graph, x = program(function, (None, 8, 6, 6)).trace(), noise(2, 8, 6, 6)
    rewritten = rewrite(graph, [rule])
    assert rewritten.outputs != graph.outputs
    assert_close(Interpreter(rewritten).run([x], 1)[0], Interpreter(graph).run([x], 1)[0], 2e-6)


@pytest.mark.parametrize(("rule", "function"), examples(fires=False))
def test_does_not_fire(rule, function):
    graph = program(function, (None, 8, 6, 6)).trace()
    assert rewrite(graph, [rule]).outputs == graph.outputs


@pytest.mark.parametrize(
    ("separable", "function"),
    [
        (True, lambda x: norms.softmax(conv(x) * reductions.mean(x, (2, 3), True), 1)),
        (True, lambda x: transpose(relu(transpose(reshape(x, [0, 2, -1]), (1, 0, 2))), (1, 0, 2))),
        (True, lambda x: matmul(x, swapped(x))),
        (False, lambda x: x - reductions.mean(x, 0)),
        (False, lambda x: norms.softmax(x, 0)),
        (False, lambda x: movement.flip(x, 0)),
        (False, lambda x: movement.concat([x, x])),
        (False, lambda x: x * elementwise.cast(creation.numel(x), "float32")),
        (False, lambda x: transpose(reshape(x, [8, -1, 6, 6]), (1, 0, 2, 3))),
        (False, lambda x: matmul(reshape(x, [0, -1]), reshape(x, [0, -1]), transpose_y=True)),
        (
            False,
            lambda x: indexing.take(x, elementwise.cast(reductions.reduce_max(x, (1, 2, 3)) > 9, "int64")),
        ),
        (False, lambda x: indexing.take(weights(9, 2), creation.iota(length=x.shape[0]))),
        (False, lambda x: constant([1.0])),
    ],
)
def test_a_batch_is_split_only_where_items_do_not_mix(separable, function):
    assert batching.separable(program(function, (None, 8, 6, 6)).trace()) is separable


def test_epilogue_rounds_a_product_before_a_step_function():
    x = np.arange(1000, dtype="float32").reshape(-1, 1)
    compiled = model(lambda x, y: elementwise.floor(matmul(x, y) * 0.1 + 0.3), (None, 1), (1, 1))
    np.testing.assert_array_equal(compiled(x, np.ones((1, 1), "float32")), np.floor(x * 0.1 + 0.3))
