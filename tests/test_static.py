"""Static programs."""

import numpy as np
import pytest

import oarlock
from benchmarks.workloads import make_input, paddle_files
from oarlock import paddle
from oarlock.paddle import static
from oarlock.paddle.nn import functional as F
from oarlock.paddle.pir_utils import IrGuard
from tests.conftest import DIGITS
from tests.graphs import assert_close, noise


@pytest.fixture(autouse=True)
def fresh_programs():
    with IrGuard(), static.scope_guard(static.Scope()):
        yield


def run(feed, *fetch, program=None):
    return static.Executor(paddle.CPUPlace()).run(program, feed=feed, fetch_list=list(fetch))


def test_shapes_are_known_as_the_program_is_built():
    x = static.data("x", [None, 6])
    y = paddle.concat([x, x], 1).reshape([0, 3, -1])
    assert (y.shape, y.dtype) == ([-1, 3, 4], paddle.float32)
    with pytest.raises(ValueError, match=r"split: axis 1 has size 6, which does not divide by num 4"):
        paddle.split(x, 4, 1)
    with pytest.raises(ValueError, match="cannot branch"):
        bool(x > 0)


def test_only_what_is_fetched_is_needed(compilations):
    x, other = static.data("x", [None, 2]), static.data("other", [1])
    y, z = paddle.scale(x, 2, name="doubled"), other + 1
    np.testing.assert_array_equal(run({"x": noise(3, 2)}, y.name)[0], 2 * noise(3, 2))
    compilations.clear()
    assert run({"x": [[1, 2]]}, y)[0].tolist() == [[2, 4]] and compilations == []
    with pytest.raises(ValueError, match=r"needs \['other'\]"):
        run({"x": noise(3, 2)}, z)
    # Paddle checks a feed's type, and not its shape.
    assert [result.shape for result in run({"x": noise(5)}, y, x.size)] == [(5,), ()]
    with pytest.raises(ValueError, match=r"'x' must be float32\[\?, 2\], got type float64"):
        run({"x": np.ones((3, 2))}, y)


def test_gradients():
    x, frozen = static.data("x", [None, 3], "float64"), static.data("frozen", [3], "float64")
    x.stop_gradient = False
    first, none = static.gradients((x**3 * frozen).sum(), [x, frozen])
    (second,) = static.gradients(first, x)
    a, b = noise(4, 3, dtype="float64"), noise(3, dtype="float64")
    found = run({"x": a, "frozen": b}, first, second)
    assert none is None
    np.testing.assert_allclose(found, [3 * a * a * b, 6 * a * b])


def test_append_backward_trains_a_line():
    x, target = static.data("x", [None, 2]), static.data("target", [None, 1])
    weight = static.create_parameter([2, 1], "float32")
    bias = static.create_parameter([1], "float32", is_bias=True)
    pairs = static.append_backward(paddle.mean((F.linear(x, weight, bias) - target) ** 2))
    feed = {"x": noise(50, 2), "target": noise(50, 2) @ np.float32([[2], [-1]]) + 3}
    with pytest.raises(ValueError, match="startup program"):
        run(feed, pairs[0][1])
    run({}, program=static.default_startup_program())
    for _ in range(100):
        for (parameter, _), gradient in zip(
            pairs, run(feed, *(f"{p.name}@GRAD" for p, _ in pairs)), strict=True
        ):
            held = static.global_scope().find_var(parameter.name).get_tensor()
            held.set(np.array(held) - 0.2 * gradient, paddle.CPUPlace())
    np.testing.assert_allclose(np.concatenate(run({}, weight, bias), None), [2, -1, 3], atol=1e-3)


def test_load_a_pir_model(digits):
    program, names, fetched = static.load_inference_model(DIGITS, static.Executor())
    feed = {"image": noise(5, 1, 8, 8), "label": np.ones((5, 1), np.int64)}
    assert names == ["image", "label"] and fetched[0].shape == [-1, 10]
    for result, expected in zip(run(feed, *fetched, program=program), digits(**feed), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_load_a_legacy_model_and_differentiate_it():
    prefix = paddle_files("ocr_cls")[0].with_suffix("")
    program, (name,), (scores,) = static.load_inference_model(prefix, static.Executor())
    with static.program_guard(program):
        program.global_block().var(name).stop_gradient = False
        (gradient,) = static.gradients(paddle.log(scores[:, 0]).sum(), program.var(name))
    x, model = make_input("ocr_cls", (1, 3, 48, 64)) + noise(1, 3, 48, 64) / 4, oarlock.load(prefix)
    result, slope = run({name: x}, scores, gradient, program=program)
    assert_close(result, model(x))
    step = slope / np.linalg.norm(slope) * 2e-3
    rise = np.log(model(x + step)[0, 0]) - np.log(model(x - step)[0, 0])
    assert rise == pytest.approx(2 * (slope * step).sum(), rel=0.05)
