"""`to_static` does what eager mode does, which other tests hold to Paddle."""

import copy
import threading

import numpy as np
import pytest

from oarlock import paddle
from oarlock.errors import FallbackWarning
from oarlock.paddle import nn
from oarlock.paddle.jit import to_static
from oarlock.paddle.nn import functional as F
from oarlock.runtime.capturing import Capture
from oarlock.runtime.static import Mode
from tests.graphs import assert_close, noise

pytestmark = [pytest.mark.interpreter, pytest.mark.filterwarnings("error::oarlock.errors.FallbackWarning")]


def leaf(*shape):
    return paddle.to_tensor(noise(*shape), stop_gradient=False)


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2D(2, 4, 3, padding=1), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(2)
        )
        self.head, self.unused, self.gain = nn.Linear(16, 3), nn.Linear(1, 1), 1.0

    def forward(self, x):
        return self.head(F.dropout(self.body(x).flatten(1), 0.3, training=self.training)) * self.gain


def history(net):
    paddle.seed(3)
    seen, x, labels = [], paddle.to_tensor(noise(5, 2, 4, 4)), paddle.to_tensor([0, 1, 2, 1, 0])
    for step in range(5):
        net.gain = 1.0 if step < 4 else 2.0
        net.train(step != 2)
        F.cross_entropy(scores := net(x), labels).backward()
        for weight in net.parameters():
            if weight.grad is not None:
                weight.set_value(weight - 0.1 * weight.grad)
        net.clear_gradients()
        seen += [scores.numpy(), net.body[1]._variance.numpy()]
    assert net.unused.weight.grad is None
    return seen


def test_training_follows_eager_mode_through_dropout_buffers_and_modes():
    twin = copy.deepcopy(net := Net())
    for got, wanted in zip(history(to_static(twin)), history(net), strict=True):
        assert_close(got, wanted)
    assert twin.forward.get_traced_count() == 3


def scaled_in_place(x):
    y = x * 2
    y.add_(x)
    y[0] = 1
    return y


def partly_stopped(x):
    with paddle.no_grad():
        gain = x.abs()
    y = x.exp()
    z = y + 1
    y.stop_gradient = True
    return x * gain * x.detach() + y * z


@pytest.mark.parametrize(
    "function",
    [
        scaled_in_place,
        partly_stopped,
        lambda x: x * 2 if isinstance(x, paddle.Tensor) and len(x) == x.shape[0] == 2 else x,
        lambda x: x * int(paddle.shape(x)[1]) if paddle.ones([1]) > 0 else x,
        lambda x: F.layer_norm(x, 3) @ F.softmax(x).T,
    ],
)
def test_values_and_gradients(function):
    found = []
    for each in (function, to_static(function)):
        y = each(x := leaf(2, 3))
        y.square().sum().backward()
        found.append((y.numpy(), x.grad.numpy()))
    for wanted, got in zip(*found, strict=True):
        assert_close(got, wanted)


def written_through_a_view(x):
    y = x * 1
    y.reshape([-1]).add_(paddle.ones([2]))
    return y


def written_through_a_diagonal(x):
    y = x.tile([2, 1])
    y.diagonal().zero_()
    return y


def halved_until_small(x):
    while x.abs().sum() > 1:
        x = x / 2
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.sum() > 0 else x - 1,
        lambda x: x * x.max().item(),
        lambda x: x.add_(x) * 1,
        written_through_a_view,
        written_through_a_diagonal,
        halved_until_small,
    ],
)
def test_what_one_program_cannot_do_runs_eagerly(function):
    compiled = to_static(function)
    with pytest.warns(FallbackWarning, match="runs .* eagerly"):
        for values in ([3.0, 4.0], [-9.0, 1.0]):
            x, same = paddle.to_tensor(values), paddle.to_tensor(values)
            assert (compiled(x).tolist(), x.tolist()) == (function(same).tolist(), same.tolist())


def test_python_state_is_never_stale():
    class Counting(nn.Layer):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    one, counting = paddle.ones([1]), to_static(Counting())
    with pytest.warns(FallbackWarning, match="assigns to an attribute"):
        assert [counting(one).item() for _ in range(3)] == [1, 2, 3]
    gain, shift = paddle.ones([1]), 0
    scaled = to_static(lambda x: x * float(gain) + shift)
    assert scaled(one).item() == 1
    gain.set_value(np.float32([5]))
    assert scaled(one).item() == 5
    shift = 2
    assert scaled(one).item() == 7


def test_nests_and_unused_outputs():
    @to_static
    def parts(pair, *, scale):
        return {"sum": pair[0] + pair[1], "both": (pair[0] * scale, None, pair[1].argmax())}

    a, b = leaf(3), leaf(3)
    result = parts([a, b], scale=3)
    result["both"][0].sum().backward(retain_graph=True)
    assert a.grad.tolist() == [3] * 3 and result["both"][1] is None and result["both"][2].stop_gradient
    result["sum"].sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([4] * 3, [1] * 3)
    with pytest.raises(RuntimeError, match="retain_graph"):
        result["sum"].sum().backward()


def test_in_place_write_before_backward_is_an_error():
    y = (layer := to_static(nn.Linear(2, 2)))(leaf(1, 2))
    with paddle.no_grad():
        layer.weight.scale_(2)
    with pytest.raises(RuntimeError, match="changed in place"):
        y.sum().backward()


def test_backward_after_an_optimizer_step_matches_eager_mode():
    paddle.seed(0)
    original = nn.Sequential(
        nn.Linear(3, 4), nn.LeakyReLU(0.2), nn.BatchNorm1D(4), nn.GELU(), nn.Linear(4, 1), nn.Sigmoid()
    )
    gradients = []
    for layer in (copy.deepcopy(original), to_static(original)):
        y = layer(x := leaf(5, 3))
        y.square().sum().backward(retain_graph=True)
        paddle.optimizer.SGD(2.0, layer.parameters()).step()
        x.clear_grad()
        y.sum().backward()
        gradients.append(x.grad.numpy())
    assert_close(gradients[1], gradients[0])


def test_a_copy_has_its_own_weights_and_rollback_restores_the_function():
    layer, x = to_static(nn.Linear(2, 1)), paddle.ones([1, 2])
    before, twin = layer(x).item(), copy.deepcopy(layer)
    twin.bias.set_value(np.float32([4]))
    assert (layer(x).item(), twin(x).item()) == pytest.approx((before, before + 4))
    layer.forward.rollback()
    assert not hasattr(layer.forward, "rollback")


def test_other_threads_stay_eager_while_one_traces():
    seen = []

    with Mode.captured_by(Capture()):
        worker = threading.Thread(target=lambda: seen.append((paddle.ones([1]) + 1).tolist()))
        worker.start()
        worker.join()
    assert seen == [[2]]


def test_a_layer_that_fills_a_cache_is_compiled_from_its_second_call():
    class Caching(nn.Layer):
        def __init__(self):
            super().__init__()
            self.table = None

        def forward(self, x):
            if self.table is None:
                self.table = paddle.arange(2.0)
            return x + self.table

    layer = to_static(Caching())
    assert [layer(paddle.ones([2])).tolist() for _ in range(3)] == [[1, 2]] * 3
    assert layer.forward.get_traced_count() == 1
