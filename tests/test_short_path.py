"""What eager mode remembers of a call, and how tensors lie in memory, must never show in an answer."""

import gc
import tracemalloc

import numpy as np
import pytest

from oarlock import paddle
from oarlock.backends.cpu.copying import copy_of
from oarlock.backends.cpu.memory import Recycler
from oarlock.errors import OutOfRangeError
from oarlock.ops.elementwise import exp
from oarlock.runtime import routines
from oarlock.runtime.dispatch import apply, apply_in_place
from oarlock.runtime.launch import always_on
from tests.graphs import assert_close, fenced, noise

pytestmark = pytest.mark.interpreter

F = paddle.nn.functional


@pytest.fixture
def impatient(monkeypatch):
    """A small call is compiled from its third run on."""
    monkeypatch.setattr(routines, "WARM_UP", 0)
    yield
    routines.start_cold()


def test_a_call_is_traced_once_for_its_types_and_attributes():
    traces = []

    def scaled(x, factor):
        traces.append(factor)
        return x * factor

    x = paddle.to_tensor(noise(3))
    results = [apply(scaled, (x, factor)).numpy() for factor in (0.0, -0.0, 1, 1.0, True) * 2]
    assert list(map(repr, traces)) == ["0.0", "-0.0", "1", "1.0", "True"]
    assert (np.signbit(results[5]) != np.signbit(results[6])).all()


def test_the_default_type_is_not_remembered():
    x = paddle.arange(3)
    assert paddle.exp(x).dtype == (x * 0.5).dtype == paddle.float32
    paddle.set_default_dtype("float64")
    try:
        assert paddle.exp(x).dtype == (x * 0.5).dtype == paddle.float64
    finally:
        paddle.set_default_dtype("float32")


def test_results_are_never_shared_between_calls():
    for make in (
        lambda: paddle.zeros([3]),
        lambda: paddle.arange(3.0),
        lambda: paddle.ones([3]).reshape([3]),
    ):
        first = make()
        expected = first.numpy()
        first.fill_(7)
        np.testing.assert_array_equal(make().numpy(), expected)


def test_frequent_calls_are_compiled_and_still_check_their_indices(impatient):
    data, places = noise(4, 6), np.arange(24).reshape(4, 6) % 5
    x, index = paddle.to_tensor(data), paddle.to_tensor(places)
    for view, array in [(x, data)] * 4 + [(x.T.clone().T, data), (x[::-1], data[::-1])] * 2:
        found = paddle.take_along_axis(F.softmax(view), index, 1).numpy()
        assert_close(
            found, np.take_along_axis(np.exp(array) / np.exp(array).sum(1, keepdims=True), places, 1)
        )
    assert any(
        routine.launcher for routine in routines.known.values() if routine.call.name == "take_along_axis"
    )
    with pytest.raises(OutOfRangeError, match="take_along_axis"):
        paddle.take_along_axis(x, index + 6, 1)


def test_a_seed_makes_a_program_repeat_itself_to_the_bit(impatient):
    def program():
        paddle.seed(1)
        x = paddle.randn([5, 40])
        return np.array([F.softmax(x).numpy() for _ in range(4)])

    np.testing.assert_array_equal(program(), program())


def test_an_image_that_lies_channels_last_behaves_as_if_contiguous():
    data = noise(8, 16, 24, 24)
    x = paddle.to_tensor(data, stop_gradient=False)
    expected = data.reshape(8, 16, 12, 2, 12, 2).max((3, 5))
    y = F.max_pool2d(x, 2)
    assert not y._held.flags.c_contiguous and y.is_contiguous()
    assert y.numpy().flags.c_contiguous
    y.backward(paddle.ones_like(y))
    assert x.grad.sum().item() == expected.size and x.grad.strides == x.strides
    y = F.max_pool2d(x.detach(), 2)
    y.reshape([-1])[1] = 9
    expected.flat[1] = 9
    np.testing.assert_array_equal(y.numpy(), expected)


def test_an_update_in_place_reads_the_old_elements():
    def turned(x, y):
        return [y * 2, exp(x)]

    a, b = noise(1 << 17), noise(1 << 17, seed=1) / 8
    x, y = paddle.to_tensor(a / 8), paddle.to_tensor(b)
    a, view = a / 8, x[:5]
    for _ in range(3):
        assert apply_in_place(turned, (x, y), (x, y))
        a, b = b * 2, np.exp(a)
    assert_close(x.numpy(), a)
    assert_close(y.numpy(), b)
    assert_close(view.numpy(), a[:5])


def test_memory_stays_bounded_when_every_call_is_new(monkeypatch):
    monkeypatch.setattr(routines, "REMEMBERED_ROUTINES", 16)
    routines.forget_calls()
    tracemalloc.start()
    for size in range(300):
        paddle.arange(1500 + size * 50).sum()
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1 << 20 and len(routines.known) <= 16


@pytest.mark.parametrize(
    "index", [np.s_[:, :, 40:], np.s_[:, :3], np.s_[::2], np.s_[::-1], np.s_[:, 1:, 1:], np.s_[..., ::2]]
)
def test_copies_of_large_slices(index):
    whole = fenced((2000, 5, 100), np.float32, at_end=True)
    whole[...] = noise(*whole.shape)
    np.testing.assert_array_equal(copy_of(whole[index]), whole[index])


def test_memory_is_recycled_only_when_no_view_is_left():
    make = Recycler(1024, 1 << 20).array
    view = make((64, 64), np.dtype("float32"))[3:].T
    address = view.base.ctypes.data
    other = make((64, 64), np.dtype("float32"))
    assert other.ctypes.data != address
    del view
    assert make((4000,), np.dtype("int32")).ctypes.data == address


def random_network(seed):
    """Gradients of a few layers, on two batches of other sizes, with views and writes between them."""
    random = np.random.default_rng(seed)
    pick = lambda *options: options[random.integers(len(options))]  # noqa: E731
    channels, found = pick(3, 8, 26, 32), []
    width, window, stride, pad = pick(8, 26, 32), pick(1, 2, 3, 3), pick(1, 1, 2), pick(0, 1, 2)
    groups, dilation = pick(1, 1, 1, 2, channels), pick(1, 1, 2)
    groups, width = (1, width) if channels % groups else (groups, channels if groups == channels else width)
    between = pick(
        lambda y: F.avg_pool2d(y, 2, ceil_mode=True),
        lambda y: F.max_pool2d(y, 3, 2, 1),
        lambda y: y.transpose([0, 1, 3, 2]) * 2,
        lambda y: paddle.concat([y[:, 2:], y[:, :2].tanh()], 1),
        lambda y: (y + 1).scale_(0.5),
    )
    for shape in [(pick(1, 3, 9), channels, pick(5, 12, 24), pick(5, 6, 20)) for _ in range(2)]:
        shapes = shape, (width, channels // groups, window, window), (width,), (width, width, 3, 3)
        x, first, scale, second = leaves = [
            paddle.to_tensor(noise(*s) / 4, stop_gradient=False) for s in shapes
        ]
        y = F.conv2d(x, first, None, stride, pad, dilation, groups)
        y = F.batch_norm(y, paddle.zeros([width]), paddle.ones([width]), scale, scale, training=True)
        y = F.conv2d(between(y), second, padding=1).tanh()
        found += [y, *paddle.grad(y, leaves, paddle.to_tensor(noise(*y.shape)))]
    return [tensor.numpy() for tensor in found]


@pytest.mark.parametrize("seed", range(3))
def test_compiled_calls_agree_with_the_references(seed):
    with always_on("reference"):
        expected = random_network(seed)
    with always_on("cpu"):
        for _ in range(2):
            for result, answer in zip(random_network(seed), expected, strict=True):
                assert_close(result, answer, 2e-4)


def test_a_large_default_gradient_is_a_tensor_like_any_other():
    values = np.random.default_rng(0).standard_normal((2, 16, 48, 50), np.float32)
    x = paddle.to_tensor(values, stop_gradient=False)
    for _ in range(3):
        np.testing.assert_allclose(paddle.grad(x.tanh(), x)[0].numpy(), 1 - np.tanh(values) ** 2, atol=1e-6)
    y = x + 1
    y.register_hook(lambda gradient: gradient.scale_(2.0))
    y.backward()
    (x + 1).backward()
    x.grad[0] += 1
    np.testing.assert_array_equal(x.grad.numpy()[:, 3, 4, 5], [4, 3])
    (ones,) = paddle.grad(x + 1, x)
    ones[1, 2, 3, 4] = 0
    assert ones.sum() == values.size - 1
