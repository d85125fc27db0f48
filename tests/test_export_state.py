"""`jit.save` keeps a function's tensor state, and refuses what a saved model could not repeat."""

import contextlib
import time

import numpy as np
import pytest

from oarlock import paddle
from oarlock.errors import UnsupportedError
from oarlock.paddle import nn
from oarlock.paddle.static import InputSpec

pytestmark = pytest.mark.interpreter

INPUTS = [[1.0, 2.0], [-3.0, 1.0], [4.0, 4.0]]


class StatefulLayer(nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.function, self.total, self.cache = function, paddle.zeros([2]), None
        self.call_count, self.history, self.table = 0, [], {"total": paddle.zeros([2])}

    def forward(self, x):
        return self.function(self, x)


def accumulate(layer, x):
    layer.total = layer.total + x
    return layer.total


def accumulate_in_place(layer, x):
    previous = layer.total * 1
    layer.total.add_(x)
    return previous


def delay(layer, x):
    previous, layer.table["total"] = layer.table["total"], x
    return previous


def accumulate_positive(layer, x):
    if x.sum() > 0:
        layer.total = layer.total + x
    return layer.total * 2


def fill_cache(layer, x):
    if layer.cache is None:
        layer.cache = paddle.arange(2.0)
    layer.call_count += 1
    layer.history.append(x)
    return x + layer.cache


@pytest.mark.parametrize(
    "function", [accumulate, accumulate_in_place, delay, accumulate_positive, fill_cache]
)
def test_saved_model_matches_eager_mode_over_several_calls(function, tmp_path):
    layer = StatefulLayer(function)
    paddle.jit.save(layer, tmp_path / "model", [InputSpec([2])])
    assert (layer.total.tolist(), layer.cache, layer.call_count, layer.history) == ([0, 0], None, 0, [])
    config = paddle.inference.Config(str(tmp_path / "model.json"), str(tmp_path / "model.pdiparams"))
    predictor = paddle.inference.create_predictor(config)
    for x in map(paddle.to_tensor, INPUTS):
        assert predictor.run([x])[0].tolist() == layer(x).tolist()


def require_positive_sum(layer, x):
    assert x.sum() > 0
    return x * 2


def reject_negative_sum(layer, x):
    if x.sum() < 0:
        raise AssertionError
    return x * 2


@pytest.mark.parametrize("function", [require_positive_sum, reject_negative_sum])
def test_saved_model_fails_where_the_function_fails_an_assert(function, tmp_path):
    paddle.jit.save(StatefulLayer(function), tmp_path / "model", [InputSpec([2])])
    model = paddle.jit.load(tmp_path / "model")
    assert model(paddle.to_tensor([1.0, 2.0])).tolist() == [2, 4]
    with pytest.raises(ValueError, match="assert"):
        model(paddle.to_tensor([-3.0, 1.0]))


def scale_by_call_count(layer, x):
    layer.call_count += 1
    return x * layer.call_count


def warm_up(layer, x):
    layer.call_count += 1
    return x * 2 if layer.call_count > 10 else x


def sum_history(layer, x):
    layer.history.append(x)
    return sum(layer.history)


def keep_first_input(layer, x):
    layer.cache = x if layer.cache is None else layer.cache
    return layer.cache * 2


def grow_state(layer, x):
    layer.total = paddle.concat([layer.total, x])
    return layer.total.sum()


def catch_everything(layer, x):
    try:
        return x / float(x.max())
    except BaseException:
        return x


def suppress_errors(layer, x):
    with contextlib.suppress(Exception):
        x = x / x.numpy().max()
    return x


@pytest.mark.parametrize(
    "function",
    [
        scale_by_call_count,
        warm_up,
        sum_history,
        keep_first_input,
        grow_state,
        lambda layer, x: x + np.random.rand(),
        lambda layer, x: x + time.perf_counter_ns(),
    ],
)
def test_result_that_depends_on_python_state_is_refused(function, tmp_path):
    with pytest.raises(UnsupportedError, match="changes from call to call"):
        paddle.jit.save(StatefulLayer(function), tmp_path / "model", [InputSpec([2])])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("function", [catch_everything, suppress_errors])
def test_handler_of_a_tracing_error_is_not_exported(function, tmp_path):
    with pytest.raises(TypeError, match="Python cannot read it"):
        paddle.jit.save(StatefulLayer(function), tmp_path / "model", [InputSpec([2])])
    assert not list(tmp_path.iterdir())
