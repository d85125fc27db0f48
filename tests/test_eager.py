"""Eager tensors: aliasing, writes in place, and gradients."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from oarlock import paddle
from oarlock.paddle.nn import functional as F
from tests.graphs import noise

T = paddle.to_tensor
SIZES = pytest.mark.parametrize("rows", [3, 20_000], ids=["numpy", "compiled"])


def leaf(data):
    return T(data, stop_gradient=False)


def test_types():
    assert [T(x).dtype for x in (1, 1.5, True, np.float64(1), np.uint16([0]))] == [
        *(paddle.int64, paddle.float32, paddle.bool, paddle.float64, paddle.bfloat16)
    ]
    whole = T([1, 2], "int32")
    assert [x.dtype for x in (whole + 1, whole * 0.5, whole / whole, whole > 1, whole.sum())] == [
        *(paddle.int32, paddle.float32, paddle.float32, paddle.bool, paddle.int64)
    ]
    assert (np.float32([1, 2]) - T([1.0, 1.0])).tolist() == [0, 1]
    assert paddle.assign(np.float64([1 + 2.0**-40, 1e100])).tolist() == [1 + 2.0**-40, 1e100]


@SIZES
@pytest.mark.parametrize(
    ("shares", "function"),
    [
        (True, lambda x: x.reshape([-1])),
        (True, lambda x: x[1:, ::2]),
        (True, lambda x: x.transpose([1, 0])),
        (True, lambda x: x.flatten()),
        (True, lambda x: x.unsqueeze(0)),
        (True, lambda x: x.unbind(1)[2]),
        (True, lambda x: x.detach()),
        (False, lambda x: x.split(2, 1)[0]),
        (False, lambda x: x.split(1)[0]),
        (False, lambda x: x.chunk(2, 1)[1]),
        (False, lambda x: x.cast("float32")),
        (False, lambda x: x[[0, 1]]),
        (False, lambda x: x.T.reshape([-1])),
    ],
)
def test_what_shares_storage(rows, shares, function):
    x = paddle.zeros([rows, 4])
    function(x).add_(T(1.0))
    assert bool(x.numpy().any()) is shares


def test_arrays_are_copied_in_and_out():
    source = np.ones(3, np.float32)
    x = T(source)
    source[0] = x.numpy()[1] = np.asarray(x)[2] = 5
    copy.deepcopy(x).zero_()
    assert x.tolist() == [1, 1, 1]


@settings(max_examples=150)
@given(
    basic_indices((4, 3, 5), allow_newaxis=True)
    | st.sampled_from([([0, 2], 1), (..., [4, 4]), noise(4, 3) > 0])
)
def test_subscripts_agree_with_numpy(index):
    array = noise(4, 3, 5)
    x = leaf(array)
    np.testing.assert_array_equal(x[index].numpy(), array[index])
    y, counts = x * 1, np.zeros_like(array)
    y[index] = 7
    (y.sum() + x[index].sum()).backward()
    array[index] = 7
    np.add.at(counts.reshape(-1), np.arange(60).reshape(4, 3, 5)[index], 1)
    np.testing.assert_array_equal(y.numpy(), array)
    np.testing.assert_array_equal(x.grad.numpy(), counts + (array != 7))


@SIZES
def test_backward_adds_up(rows):
    array = noise(rows, 4)
    x = leaf(array)
    for _ in range(2):
        (x * x + paddle.exp(x)).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), 2 * (2 * array + np.exp(array)), rtol=1e-5, atol=1e-5)
    x.clear_grad()
    assert not x.grad.numpy().any()


def test_a_graph_is_freed_unless_retained():
    y = (leaf([2.0]) ** 2).sum()
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


def test_higher_derivatives():
    x = leaf(np.float64([0.5, -1]))
    (first,) = paddle.grad(paddle.tanh(x), x, create_graph=True)
    (second,) = paddle.grad(first, x)
    t = np.tanh(x.numpy())
    np.testing.assert_allclose(second.numpy(), -2 * t * (1 - t * t))
    assert x.grad is None


def test_what_stops_a_gradient():
    x, unused = leaf([2.0]), leaf([1.0])
    with paddle.no_grad():
        frozen = x * x
    stopped = x * 3
    stopped.stop_gradient = True
    y = x * frozen * stopped * x.detach() * paddle.no_grad()(lambda: x + 1)()
    assert [g and g.item() for g in paddle.grad(y, [x, unused], allow_unused=True)] == [4 * 6 * 2 * 3, None]
    with pytest.raises(ValueError, match="input 0 is not used"):
        paddle.grad(x * 2, unused)


def test_an_intermediate_can_keep_its_gradient():
    middle = leaf([2.0]) * 3
    middle.retain_grads()
    (middle * middle).backward()
    assert middle.grad.item() == 12


def test_changing_a_saved_tensor_is_an_error():
    x = leaf([1.0, 2.0]) * 1
    square, total = x * x, x + 1
    x.reshape([2, 1])[0] = 5
    total.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="changed in place"):
        square.backward()


def test_a_leaf_changes_only_under_no_grad():
    x = leaf([1.0, 2.0])
    for change in (lambda: x.add_(x), lambda: x.__setitem__(0, 2.0), lambda: x.unsqueeze_(0)):
        with pytest.raises(ValueError, match="leaf"):
            change()
    with paddle.no_grad():
        x.subtract_(x * 0.5)
    assert (x.tolist(), x.is_leaf, x.stop_gradient) == ([0.5, 1], True, False)


def test_gradients_follow_writes_through_views():
    x, w = leaf([[1.0, 2.0], [3.0, 4.0]]), leaf([10.0, 20.0])
    y = x * 1
    column = y.T[1]
    y[0].multiply_(w)
    (column * T([1.0, 2.0])).sum().backward()
    assert column.tolist() == [40, 4]
    assert (x.grad.tolist(), w.grad.tolist()) == ([[0, 20], [0, 2]], [0, 2])


def test_gradients_at_awkward_points():
    def slopes(function, *arrays):
        xs = [leaf(array) for array in arrays]
        return [g.tolist() for g in paddle.grad(function(*xs), xs)]

    assert slopes(paddle.prod, [0.0, 2.0, 3.0]) == [[6, 0, 0]]
    assert slopes(paddle.pow, [0.0, 0.0], [0.0, 2.0])[0] == [0, 0]
    # These are Paddle's choices.
    assert slopes(paddle.maximum, [1.0], [1.0]) == [[0.5], [0.5]]
    assert slopes(paddle.max, [1.0, 2.0, 2.0]) == [[0, 0.5, 0.5]]
    assert slopes(lambda x: paddle.clip(x, 0, 1) + 2 * F.relu(x), [0.0, 1.0, 2.0]) == [[1, 3, 2]]


def test_a_large_result_is_never_overwritten():
    x = T(noise(600, 600))
    kept = (x + 1)[5]
    for _ in range(3):
        x * 2
    np.testing.assert_array_equal(kept.numpy(), noise(600, 600)[5] + 1)


def test_a_new_number_or_shape_compiles_nothing(compilations):
    T(noise(300, 300)) * 0.3
    compilations.clear()
    np.testing.assert_array_equal((T(noise(500, 401)) * 0.7).numpy(), noise(500, 401) * np.float32(0.7))
    assert compilations == []
