"""Training, control flow and state in static programs."""

import numpy as np
import pytest

import oarlock
from oarlock import paddle
from oarlock.paddle import nn, static
from oarlock.paddle.pir_utils import IrGuard
from tests import parity
from tests.graphs import assert_close, noise

test_control_flow = parity.test_of(
    """
    x = f(3); y = x * 2; [paddle.static.nn.cond(x.sum() > n, lambda: (x * y, y), lambda: (y.exp(), x)) for n in (-9, 9)]
    x = f(2); cond = paddle.static.nn.cond; cond(x[0] < 9, lambda: cond(x[1] > 9, lambda: x, x.tanh) * x, x.exp)
    x = f(2); paddle.static.nn.case([(x[0] > 9, x.exp), (x[0] < 9, x.sin), (x[0] < 8, x.cos)])
    x = f(2); [paddle.static.nn.switch_case(t([n]), {4: x.exp, 1: x.sin, 2: x.cos}) for n in (1, 2, 3)]
    x = c(2); paddle.static.nn.while_loop(lambda n, y: n < 3, lambda n, y: (n + 1, y * x), [t(0), c(2)])
    paddle.static.nn.while_loop(lambda y: y.numel() < 9, lambda y: paddle.concat([y, y + 1]), [c(2)])  # eager
    x, y = c(2), c(2) * 1; paddle.static.nn.cond(x[0] < 9, lambda: (paddle.assign(x, y), None)[1]); y
    total = paddle.zeros([2]); body = lambda n: [(paddle.assign(total + n, total), paddle.increment(n))[1]]; (
        paddle.static.nn.while_loop(lambda n: n < 4, body, [t([0.0]) * 1]), total)
    paddle.static.nn.while_loop(lambda n: n < 1, lambda n: [n + 1, n], [t(0)])  # raises
    paddle.static.nn.switch_case(t([1]), [(1, int), (1, float)])  # raises
    """,
    modes="eager static",
)


@pytest.fixture
def executor():
    with IrGuard(), static.scope_guard(static.Scope()), paddle.utils.unique_name.guard():
        yield static.Executor()


def network():
    paddle.seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Dropout(0.25), nn.Linear(4, 1))


def optimizer(parameters=None):
    return paddle.optimizer.Momentum(0.05, parameters=parameters, grad_clip=nn.ClipGradByGlobalNorm(1.0))


@pytest.fixture(scope="module")
def eager_history():
    net, losses, x = network(), [], paddle.to_tensor(noise(6, 3))
    descent = optimizer(net.parameters())
    for _ in range(4):
        (loss := (net(x) - 1).square().mean()).backward()
        descent.step()
        descent.clear_grad()
        losses.append(loss.item())
    return losses, net.eval()(x).numpy()


def test_a_program_trains_is_tested_saved_and_resumed(eager_history, executor, tmp_path):
    x, main, feed = static.data("x", [None, 3]), static.default_main_program(), {"x": noise(6, 3)}
    y = network()(x)
    loss, tested = (y - 1).square().mean(), main.clone(for_test=True)
    optimizer().minimize(loss)
    executor.run(static.default_startup_program())
    losses = [executor.run(static.CompiledProgram(main), feed, [loss])[0].item() for _ in range(4)]
    assert losses == pytest.approx(eager_history[0], rel=1e-4)
    assert_close(executor.run(tested, feed, [y])[0], eager_history[1])
    static.save_inference_model(tmp_path / "model", x, y, executor)
    assert_close(oarlock.load(tmp_path / "model")(noise(6, 3)), eager_history[1])
    static.save(main, tmp_path / "state")
    resumed = []
    for _ in range(2):
        static.load(main, tmp_path / "state")
        paddle.seed(1)
        resumed.append([executor.run(main, feed, [loss])[0].item() for _ in range(2)])
    assert resumed[0] == resumed[1]
    state = static.load_program_state(tmp_path / "state")
    with pytest.raises(AssertionError, match=r"'linear_0.w_0' must be float32\[3, 4\], got float32\[2\]"):
        static.set_program_state(main, state | {"linear_0.w_0": noise(2)})


def test_a_loop_that_grows_is_saved(executor, tmp_path):
    x = static.data("x", [None])
    _, grown = static.nn.while_loop(
        lambda n, y: n < 2, lambda n, y: [n + 1, paddle.concat([y, y * 2])], [paddle.zeros([], "int64"), x]
    )
    static.save_inference_model(tmp_path / "model", x, grown, executor)
    assert oarlock.load(tmp_path / "model")(np.float32([1])).tolist() == [1, 2, 2, 4]


def test_the_moving_average(executor):
    weight = static.create_parameter([], "float32", default_initializer=nn.initializer.Constant(0))
    paddle.assign(weight + 1, weight)
    (average := static.ExponentialMovingAverage(0.5)).update()
    executor.run(static.default_startup_program())
    for _ in range(2):
        executor.run()
    held = static.global_scope().find_var(weight.name)
    with average.apply(executor):
        assert np.array(held) == pytest.approx((1 * 0.25 + 2 * 0.5) / 0.75)
    assert np.array(held) == 2


def test_steps_that_call_python(executor, capsys):
    x = static.data("x", [2])
    x.stop_gradient = False
    out = static.default_main_program().current_block().create_var("out", [2], "float32")
    seen = static.Print(x, first_n=1, message="seen", print_phase="forward")
    y = static.py_func(np.exp, seen, out, lambda y, g: y * g, [seen])
    with pytest.raises(NotImplementedError, match="Print cannot be exported"):
        static.save_inference_model("unwritten", x, y, executor)
    steered = static.nn.static_pylayer(lambda v: v * 2, [x], lambda g: g * 7)
    static.nn.control_flow.Assert(x[0] < 5, [x])
    found = executor.run(feed={"x": [0, 1]}, fetch_list=[y, *static.gradients(steered + y, x)])
    assert_close(np.array(found), np.float32([np.exp([0, 1]), np.exp([0, 1]) + 7]))
    with pytest.raises(ValueError, match=r"is false, with \[\[6.0, 1.0\]\]"):
        executor.run(feed={"x": [6, 1]})
    assert capsys.readouterr().out.count("message: seen") == 1


def test_layers_as_functions_and_auc(executor):
    image, label = static.data("image", [None, 2, 4, 4]), static.data("label", [None], "int64")
    features = static.nn.layer_norm(static.nn.batch_norm(static.nn.conv2d(image, 3, 3), "relu"))
    scores = static.nn.fc(
        [features, static.nn.embedding(label, [2, 5])], 2, activation="softmax", name="last"
    )
    shapes = {x.name: x.shape for x in static.default_main_program().all_parameters()}
    assert [shapes[name] for name in ("conv2d_0.w_0", "last.w_0", "last.w_1")] == [
        [3, 2, 3, 3],
        [12, 2],
        [5, 2],
    ]
    executor.run(static.default_startup_program())
    feed = {"image": noise(9, 2, 4, 4), "label": np.arange(9) % 2}
    found, area = executor.run(feed=feed, fetch_list=[scores, static.auc(scores, label, "ROC", 2**20)[0]])
    assert area == pytest.approx((found[1::2, 1, None] > found[::2, 1]).mean())


def test_an_operator_by_its_legacy_name(executor):
    from oarlock.paddle.framework import LayerHelper

    helper, x = LayerHelper("top"), static.data("x", [None, 3])
    best, where = map(helper.create_variable_for_type_inference, ("float32", "int64"))
    helper.append_op("top_k_v2", {"X": x}, {"Out": best, "Indices": [where]}, {"k": 2})
    assert [y.tolist() for y in executor.run(feed={"x": [[1, 5, 3]]}, fetch_list=[best, where])] == [
        [[5, 3]],
        [[1, 2]],
    ]
