"""`to_static` guards the Python state that a function reads, and replays its writes or runs it eagerly."""

import contextlib
import datetime
import enum
import functools
import gc
import logging
import sys
import time
import types
import warnings

import pytest

from oarlock import paddle
from oarlock.errors import FallbackWarning
from oarlock.paddle import nn
from oarlock.paddle.jit import to_static
from oarlock.paddle.vision import models
from tests import fuzz_to_static

pytestmark = [pytest.mark.interpreter, pytest.mark.filterwarnings("error::oarlock.errors.FallbackWarning")]


def create_vector(factor=1.0, stop_gradient=True):
    return paddle.to_tensor([factor, 2 * factor], stop_gradient=stop_gradient)


def test_random_stateful_functions_match_eager_mode():
    replay_counts = [fuzz_to_static.check_program(seed) for seed in range(60)]
    assert sum(count > 0 for count in replay_counts) >= 30
    assert sum(replay_counts) >= 60 * fuzz_to_static.CALL_COUNT * 0.4


def test_reassigned_attribute_is_replayed_without_changing_the_old_tensor():
    class Difference(nn.Layer):
        def forward(self, x):
            previous, self.previous = self.previous, x
            self.total = self.total + x
            return x - previous

    layer, initial_total = to_static(Difference()), paddle.zeros([2])
    layer.previous, layer.total = paddle.zeros([2]), initial_total
    inputs = [create_vector(factor) for factor in (1.0, 3.0, 7.0)]
    assert [layer(x).tolist() for x in inputs] == [[1, 2], [2, 4], [4, 8]]
    assert [x.tolist() for x in (*inputs, initial_total)] == [[1, 2], [3, 6], [7, 14], [0, 0]]
    assert layer.previous is inputs[-1] and layer.total.tolist() == [11, 22]
    assert layer.forward.get_traced_count() == 1


def test_unused_state_does_not_invalidate_a_trace():
    layer = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    layer.step, layer.history, layer.logger = 0, [], logging.getLogger(__name__)
    to_static(layer)
    for _ in range(3):
        layer(create_vector())
        layer.step += 1
        layer.history.append(layer.step)
    assert layer.forward.get_traced_count() == 1


def test_returned_view_shares_memory_with_the_argument():
    function, x = to_static(lambda x: (x[1:], x.detach(), x)), create_vector()
    view, detached, same = function(x)
    x[1] = 9
    assert (view.tolist(), detached.tolist()) == ([9], [1, 9]) and same is x


def test_independent_outputs_have_separate_backward_passes():
    first, second = create_vector(stop_gradient=False), create_vector(stop_gradient=False)
    doubled, tripled = to_static(lambda a, b: (a * 2, b * 3))(first, second)
    doubled.sum().backward()
    assert first.grad.tolist() == [2, 2] and second.grad is None
    tripled.sum().backward()
    assert second.grad.tolist() == [3, 3]


def test_write_to_a_tensor_that_only_another_output_needs_is_allowed():
    x, factor = create_vector(stop_gradient=False), create_vector()
    doubled, _ = to_static(lambda x: (x * 2, x * factor))(x)
    factor.scale_(3)
    doubled.sum().backward()
    assert x.grad.tolist() == [2, 2]


def test_state_of_a_context_manager_decorator_is_guarded():
    settings = types.SimpleNamespace(factor=1, requested_factor=2)

    @contextlib.contextmanager
    def override_factor():
        previous, settings.factor = settings.factor, settings.requested_factor
        yield
        settings.factor = previous

    function = to_static(override_factor()(lambda x: x * settings.factor))
    for settings.requested_factor in (2, 3):
        assert function(create_vector())[0].item() == settings.requested_factor and settings.factor == 1


def test_state_that_only_native_code_reads_is_guarded():
    class Preset(enum.Enum):
        DEFAULT = [1]  # noqa: RUF012

    settings, defaults = types.SimpleNamespace(mode=0), types.SimpleNamespace(mode=0)
    function = to_static(lambda x: x * (settings == defaults) + Preset.DEFAULT.value[0])
    assert function(create_vector()).tolist() == [2, 3]
    settings.mode = 1
    assert function(create_vector()).tolist() == [1, 1]
    Preset.DEFAULT.value[0] = 5
    assert function(create_vector()).tolist() == [5, 5]


def test_function_level_import_is_guarded(monkeypatch):
    settings = types.ModuleType("traced_settings")
    monkeypatch.setitem(sys.modules, "traced_settings", settings)

    @to_static
    def scale(x):
        from traced_settings import factor

        return x * factor

    for settings.factor in (2, 3):
        assert scale(create_vector()).tolist() == [settings.factor, 2 * settings.factor]


@pytest.mark.parametrize(
    "read_clock",
    [
        lambda: time.perf_counter_ns(),
        functools.partial(time.time_ns),
        lambda: datetime.datetime.now().timestamp(),
    ],
)
def test_clock_is_read_in_each_call(read_clock):
    function = to_static(lambda x: (x + 1, read_clock()))
    with pytest.warns(FallbackWarning, match="neither guard nor replay"):
        first = function(create_vector())[1]
    time.sleep(0.02)
    assert function(create_vector())[1] > first


def test_side_effects_of_an_abandoned_trace_happen_once(capsys, caplog, tmp_path):
    events = []

    @to_static
    def function(x):
        events.append("start")
        try:
            with paddle.no_grad(), contextlib.suppress(BaseException):
                x = x / float(x.max())
        except BaseException:
            print("handler")
        finally:
            print("cleanup")
            logging.getLogger(__name__).warning("logged")
            with open(tmp_path / "log", "a") as file:
                file.write("written")
        return x

    with pytest.warns(FallbackWarning, match="Python cannot read it"):
        assert function(create_vector()).tolist() == [0.5, 1]
    assert (events, capsys.readouterr().out, caplog.messages) == (["start"], "cleanup\n", ["logged"])
    assert (tmp_path / "log").read_text() == "written"
    assert paddle.is_grad_enabled() and gc.isenabled() and sys.exc_info() == (None, None, None)


def test_previous_trace_function_is_restored():
    def trace_nothing(frame, event, argument):
        return None

    previous = sys.gettrace()
    sys.settrace(trace_nothing)
    try:
        with pytest.warns(FallbackWarning):
            to_static(lambda x: print())(create_vector())
        assert sys.gettrace() is trace_nothing
    finally:
        sys.settrace(previous)


def test_handler_catches_an_error_that_depends_on_data():
    @to_static
    def look_up(table, index):
        try:
            return paddle.gather(table, index)
        except (IndexError, ValueError):
            return table[:1] * 0

    results = [look_up(create_vector(), paddle.to_tensor([index])).tolist() for index in (1, 5, 0)]
    assert results == [[2], [0], [1]] and look_up.get_traced_count() == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * hasattr(x, "grad"),
        lambda x: x * (type(x) is paddle.Tensor),
        lambda x: x * len(str(x)),
        lambda x: x * getattr(x, "factor", 0),
    ],
)
def test_traced_code_cannot_tell_a_variable_from_a_tensor(function):
    x = create_vector()
    x.factor = 3
    with pytest.warns(FallbackWarning):
        assert to_static(function)(x).tolist() == function(x).tolist()


def test_training_step_inside_the_function_updates_once_per_call():
    weight = paddle.create_parameter([2], "float32", default_initializer=nn.initializer.Constant(0))
    optimizer = paddle.optimizer.SGD(1.0, [weight])

    @to_static
    def train_step(x):
        optimizer.clear_grad()
        (weight * x).sum().backward()
        optimizer.step()

    with pytest.warns(FallbackWarning):
        for _ in range(3):
            train_step(create_vector())
    assert weight.tolist() == [-3, -6]


def test_assignment_in_an_untaken_branch_is_not_replayed():
    state = {"value": create_vector()}

    @to_static
    def function(x):
        paddle.static.nn.cond(x.sum() > 0, lambda: state.update(value=x * 2))

    with pytest.warns(FallbackWarning, match="cond"):
        function(create_vector(-1.0))
    assert state["value"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("create_layer", "shape"),
    [
        (models.LeNet, [2, 1, 28, 28]),
        (lambda: nn.Sequential(models.resnet.BasicBlock(2, 2), nn.Dropout2D(0.1)), [2, 2, 4, 4]),
        (lambda: nn.TransformerEncoderLayer(4, 2, 4), [1, 2, 4]),
        (lambda: nn.utils.weight_norm(nn.Linear(2, 2)), [1, 2]),
        (lambda: nn.Sequential(nn.utils.spectral_norm(nn.Linear(2, 2))), [1, 2]),
    ],
)
def test_training_stays_compiled_and_skips_python(create_layer, shape, monkeypatch):
    layer = to_static(create_layer())
    optimizer = paddle.optimizer.Adam(paddle.optimizer.lr.StepDecay(0.01, 1), parameters=layer.parameters())

    def train_step():
        layer(paddle.rand(shape)).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        optimizer._learning_rate.step()

    train_step()
    train_step()
    monkeypatch.setattr(layer.forward, "dygraph_function", None)
    with warnings.catch_warnings(action="error"):
        for _ in range(3):
            train_step()
    assert layer.forward.get_traced_count() == 1


@pytest.mark.parametrize("convert", [lambda x: x.float(), lambda x: x.to("float32"), lambda x: x.type_as(x)])
def test_conversion_to_the_same_dtype_aliases_as_in_eager_mode(convert):
    def increment_alias(x):
        y = x * 1
        convert(y).add_(x)
        return y

    x = paddle.ones([2])
    assert paddle.jit.to_static(increment_alias)(x).tolist() == increment_alias(x).tolist() == [2, 2]
