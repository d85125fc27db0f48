"""The openvino place on special values, and every compiled place on arithmetic that feeds a step function."""

import operator
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from oarlock.errors import FallbackWarning
from oarlock.ir.graph import constant
from oarlock.ops import activations
from oarlock.ops import elementwise as e
from oarlock.ops.conv import conv2d
from oarlock.ops.linalg import matmul
from oarlock.ops.norms import softmax
from oarlock.ops.pool import pool2d
from oarlock.ops.ranking import argmax, top_k
from oarlock.ops.reductions import mean, reduce
from tests.conftest import need_place
from tests.graphs import model, program, weights

INF = np.inf
INTEGERS = np.arange(-500, 500, dtype="float32").reshape(-1, 4)
ROWS = np.float32([[1, 2, 3, 4], [-1, 2, -3, 4], [-1, -2, -3, -4], [0, -0.0, 0, 0], [88.5, 1e-20, 100, 100]])
IDENTITY = constant(np.eye(4, dtype="float32"))


def run_model(function, x, place="openvino", is_dynamic=False):
    shape = (None, *x.shape[1:]) if is_dynamic else x.shape
    return model(function, shape, place=need_place(place))(x)


def assert_matches_reference(function, x, is_dynamic=False):
    expected = run_model(function, x, "reference")
    assert_allclose(run_model(function, x, is_dynamic=is_dynamic), expected, rtol=1e-5, atol=1e-27)


def mask_negative(x):
    return e.where(x < 0, -INF, x)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("place", ["openvino", "cpu"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 41 / 41,
        lambda x: x * (x + 0.5) / (x + 0.5),
        lambda x: x * 0.1 * 10,
        lambda x: (x + 3) * 0.1,
    ],
)
@pytest.mark.parametrize("has_layer", [False, True])
def test_arithmetic_before_floor_is_evaluated_as_written(function, place, is_dynamic, has_layer):
    def compute(x):
        return e.floor(function(matmul(x, IDENTITY) if has_layer else x))

    assert_array_equal(run_model(compute, INTEGERS, place, is_dynamic), np.floor(function(INTEGERS)))


@pytest.mark.parametrize("place", ["openvino", "cpu"])
@pytest.mark.parametrize("function", [lambda x: x * 0.1 + 0.3, lambda x: x * 0.37 + 12582912.0 - 12582912.0])
def test_multiply_add_before_floor_is_not_contracted(function, place):
    assert_array_equal(
        run_model(lambda x: e.floor(function(x)), INTEGERS, place), np.floor(function(INTEGERS))
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / 41,
        lambda x: e.cast(x / 41, "int64"),
        lambda x: e.equal(x / 41, 1),
        lambda x: matmul(e.floor(matmul(x, IDENTITY) / 41), IDENTITY),
        lambda x: e.floor(matmul(x / 41, IDENTITY)),
    ],
)
def test_division_is_exact_on_multiples(function):
    assert_array_equal(run_model(function, INTEGERS * 41), run_model(function, INTEGERS * 41, "reference"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: reduce(mask_negative(x), "max", 1),
        lambda x: reduce(-mask_negative(x), "min", 1),
        lambda x: argmax(mask_negative(x), 1),
        lambda x: top_k(mask_negative(x), 3)[1],
        lambda x: softmax(x + constant(np.float32([0, -INF, 0, -INF]))),
        lambda x: e.log(softmax(x + constant(np.float32([0, -INF, 0, 0])))),
        lambda x: 1 / -x,
        lambda x: e.power(mask_negative(x), -0.5),
        e.exp,
        e.erf,
    ],
)
def test_special_values_match_reference_without_fallback(function, is_dynamic):
    assert_matches_reference(function, ROWS, is_dynamic)


@pytest.mark.parametrize(
    "source", [e.sqrt, lambda x: x / x, lambda x: e.exp(x) * 0, lambda x: x * 1e37 - INF]
)
@pytest.mark.parametrize(
    "consumer",
    [
        activations.relu,
        e.exp,
        softmax,
        lambda x: e.minimum(x, 1),
        lambda x: reduce(x, "max", 1),
        lambda x: argmax(x, 1),
        lambda x: activations.relu(matmul(x, IDENTITY)),
    ],
)
def test_internal_nan_falls_back_to_cpu(source, consumer):
    with pytest.warns(FallbackWarning, match="this run is on cpu"):
        assert_matches_reference(lambda x: consumer(source(x)), ROWS)


def test_scales_are_not_merged_before_floor_divide_on_cpu():
    with pytest.warns(FallbackWarning, match="floor_divide"):
        assert_array_equal(
            run_model(lambda x: e.floor_divide(x * 0.1 * 10, 1), INTEGERS), INTEGERS * 0.1 * 10 // 1
        )


def test_elementwise_chain_after_consecutive_matmuls_compiles():
    """OpenVINO 2026 crashes on this graph if the barriers read a shared model input."""
    assert_matches_reference(
        lambda x: activations.softplus(matmul(matmul(e.maximum(x, 1), IDENTITY), IDENTITY)), ROWS
    )


@pytest.mark.parametrize(
    "producer",
    [
        lambda x: reduce(x, "sum", 1, keepdim=True),
        lambda x: conv2d(x, constant(np.ones((4, 4, 1, 1), "float32"))),
        lambda x: matmul(x, IDENTITY),
    ],
)
@pytest.mark.parametrize("function", [lambda y: 1 / y, lambda y: 41 / y, lambda y: y / 41, lambda y: 3 - y])
def test_exact_arithmetic_after_fusible_node_keeps_operand_order(producer, function):
    x = np.arange(1, 129, dtype="float32").reshape(2, 4, 4, 4)
    results = (run_model(lambda x: function(producer(x)), x, place) for place in ("openvino", "reference"))
    assert_array_equal(*results)


def test_long_elementwise_chain_compiles():
    def compute(x):
        for index in range(2, 20):
            x = e.where(x > index, x / index + 0.1 * index, x * 1.5)
        return x

    assert_matches_reference(compute, INTEGERS)


def test_softmax_of_fully_masked_row_is_nan():
    with pytest.warns(FallbackWarning):
        assert np.isnan(run_model(lambda x: softmax(mask_negative(x)), ROWS)[2]).all()


def test_infinite_input_after_ordinary_input_adds_checks():
    bridge = model(lambda x: reduce(x, "max", 1), (None, 4), place=need_place("openvino"))
    assert_array_equal(bridge(ROWS), ROWS.max(1))
    assert_array_equal(bridge(np.full((5, 4), -INF, "float32")), [-INF] * 5)


def test_ordinary_layers_have_no_checks_or_barriers():
    need_place("openvino")
    from oarlock.backends.openvino.translation import Translation

    def compute(x):
        for activation in (activations.relu, activations.hardswish, activations.mish, activations.leaky_relu):
            x = activation(conv2d(x, weights(4, 4, 1, 1)) * 0.5 + 1) / 6
            x = x * e.sigmoid(conv2d(mean(x, (2, 3), keepdim=True), weights(4, 4, 1, 1)))
        x = pool2d(x * e.rsqrt(mean(x * x, 1, keepdim=True) + 1e-6), 2)
        return softmax(conv2d(x, weights(4, 4, 1, 1)), 1)

    translation = Translation(program(compute, (None, 4, None, None)).trace(), None, ())
    assert not translation.doubts
    assert "PRelu" not in {node.get_type_name() for node in translation.model.get_ops()}


UNARY_OPS = [
    *(e.sqrt, e.absolute, e.floor, e.ceil, activations.relu, operator.neg, mask_negative),
    lambda x: e.clip(x, -2, 3),
    lambda x: reduce(x, "max", 1, keepdim=True),
    lambda x: reduce(x, "min", 0, keepdim=True),
    lambda x: e.cast(top_k(x, 1)[1], "float32"),
]
BINARY_OPS = [
    e.add,
    e.subtract,
    e.multiply,
    e.divide,
    e.maximum,
    e.minimum,
    lambda x, y: e.where(x >= y, x, y * 2),
]
SPECIAL_VALUES = [0, 1, -1, 0.1, 41, -3, 82, 1e10, INF, -INF]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.randoms(use_true_random=True))
def test_random_expression_matches_numpy(random):
    x = np.float32(random.choices(SPECIAL_VALUES[: random.choice([7, 10])], k=16)).reshape(4, 4)
    steps = [
        (
            random.choice(UNARY_OPS + BINARY_OPS * 2),
            random.randint(0, index),
            random.choice([None] * 5 + SPECIAL_VALUES),
        )
        for index in range(random.randint(1, 6))
    ]

    def compute(x):
        values = [x]
        for op, index, scalar in steps:
            operand = values[index] if scalar is None else e.like(scalar, x)
            values.append(op(values[-1]) if op in UNARY_OPS else op(values[-1], operand))
        return values[-1]

    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        result = run_model(compute, x, is_dynamic=random.random() < 0.5)
    assert_array_equal(result, run_model(compute, x, "reference"))
