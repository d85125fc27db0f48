"""The places beyond the host: the same answers, the same errors, and nothing run elsewhere unannounced."""

import multiprocessing
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock
from benchmarks import workloads
from oarlock import backends, paddle
from oarlock.backends.partition import no_fallback
from oarlock.errors import FallbackWarning, UnsupportedError
from oarlock.ir.graph import constant
from oarlock.ops import activations
from oarlock.ops import elementwise as e
from oarlock.ops.conv import conv2d
from oarlock.ops.creation import iota
from oarlock.ops.indexing import put_along_axis, take
from oarlock.ops.linalg import matmul
from oarlock.ops.movement import concat, flip
from oarlock.ops.norms import softmax, standardize
from oarlock.ops.pool import pool2d
from oarlock.ops.ranking import top_k
from oarlock.ops.reductions import reduce_max, reduce_sum
from oarlock.ops.reshaping import reshape, transpose
from tests.conftest import DIGITS, ROOT, need_place
from tests.graphs import assert_close, model, noise, weights
from tests.test_cli import OARLOCK

TYPES = ["float32", "float64", "float16"]


@pytest.fixture(params=["xpu", "arm", "openvino", "gpu"])
def place(request):
    if request.param == "gpu" and (reason := backends.missing("gpu")):
        pytest.skip(reason)
    with no_fallback():
        yield need_place(request.param)


def every_kernel(dtype):
    """A function that takes each kind of kernel, its inputs, and its number of results."""

    def filters(*shape):
        return e.cast(weights(*shape), dtype)

    def function(x, index):
        lines, size = reshape(x, [0, 6, -1]), e.absolute(x) + 1
        spread = reshape.to(index, (1, 1, index.shape[0]))
        return (
            activations.gelu(conv2d(x, filters(11, 6, 3, 2), strides=(2, 1), paddings=(1, 1))),
            activations.hardswish(
                conv2d(x, filters(6, 1, 3, 3), groups=6, padding_algorithm="SAME", strides=2)
            ),
            conv2d(x, filters(10, 3, 1, 1), groups=2),
            pool2d(x, 3, 2, (1, 1)),
            pool2d(x, (2, 3), adaptive=True, pooling_type="avg"),
            softmax(matmul(lines, lines, transpose_y=True) * 0.01),
            standardize(lines, epsilon=1e-5),
            reduce_sum(x, (2, 3)),
            reduce_max(x, 1),
            e.log(size) + e.sin(x) * e.erf(x) + e.power(size, e.tanh(x)) + e.sqrt(size),
            concat([flip(x, 3), transpose(transpose(x, (0, 1, 3, 2)) * 2, (0, 1, 3, 2))], 1),
            top_k(lines, 2, 1)[1],
            take(x, index, 1),
            put_along_axis.bind(lines, spread, e.cast(spread, dtype), axis=1, kind="add"),
            e.floor_divide(index * 7 - 9, 4) + e.remainder(iota(length=index.shape[0]), -3),
        )

    return function, [((None, 6, None, None), dtype), ((None,), "int64")], 15


@pytest.mark.parametrize("dtype", TYPES)
def test_every_kernel(place, dtype):
    if place == "openvino" and dtype != "float32":
        pytest.skip("the bridge computes in float32 alone")
    function, inputs, results = every_kernel(dtype)
    ours, reference = (model(function, *inputs, results=results, place=name) for name in (place, "reference"))
    for shape in (1, 6, 3, 4), (3, 6, 37, 29):
        feeds = noise(*shape, dtype=dtype), np.int64([5, -2, 0, 0])
        for result, expected in zip(ours(*feeds), reference(*feeds), strict=True):
            assert_close(result, expected, {"float32": 2e-5, "float64": 1e-12, "float16": 8e-3}[dtype])


@pytest.mark.parametrize(
    ("name", "shape"),
    [("ocr_det", (1, 3, 96, 160)), ("ocr_rec", (1, 3, 48, 160)), ("ocr_cls", (2, 3, 48, 192))],
)
def test_the_ocr_models(place, paddle_answer, tmp_path, name, shape):
    program, x, expected = paddle_answer(name, shape)
    np.save(tmp_path / "x.npy", x)
    command = [OARLOCK, "run", program, "--place", place, "--input", "x.npy", "--output", "y.npz"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "cannot run it all" not in done.stderr
    assert workloads.agrees(*np.load(tmp_path / "y.npz").values(), expected)


@pytest.fixture(scope="module")
def paddle_answer(oracle, tmp_path_factory):
    known = {}

    def answer(name, shape):
        program, x = workloads.paddle_files(name)[0], workloads.make_input(name, shape)
        if name not in known:
            folder = tmp_path_factory.mktemp(name)
            np.savez(folder / "x.npz", x)
            oracle("tests.oracle.predict", program, folder / "x.npz", folder / "y.npz")
            (known[name],) = np.load(folder / "y.npz").values()
        return program, x, known[name]

    return answer


def test_threads_get_their_own_answers(place):
    double = model(lambda x: x * 2, (None,), place=place)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda n: double(noise(n % 3 + 999 * (n % 2) + 1, seed=n)), range(48)))
    for n, result in enumerate(results):
        assert_close(result, noise(len(result), seed=n) * 2)


def test_kernels_report_errors_and_the_model_goes_on(place):
    gather = model(lambda i: take(weights(4, 3), constant(6) / i, 0), ((None,), "int64"), place=place)
    with pytest.raises(IndexError, match="index 6 is out of range for an axis of size 4"):
        gather(np.int64([2, 1]))
    with pytest.raises(oarlock.InputError, match="division by zero"):
        gather(np.int64([2, 0]))
    assert_close(gather(np.int64([2, 7])), weights(4, 3).data[[3, 0]])


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x + 1, np.int64([2**40, 1])),
        (lambda x: x * x, np.int64([70001, 3])),
        (lambda x: e.cast(x * 1e9, "int64"), np.float32([5, 0.5])),
        (activations.relu, np.float32([np.nan, -1])),
        (reduce_sum, np.float32([])),
    ],
)
def test_what_openvino_would_get_wrong_runs_on_cpu(function, x):
    bridge, expected = (
        model(function, ((None,), x.dtype), place=name) for name in (need_place("openvino"), "reference")
    )
    with pytest.warns(FallbackWarning, match="this run is on cpu"):
        np.testing.assert_array_equal(bridge(x), expected(x), strict=True)


def test_openvino_takes_a_pir_model_and_sends_nothing():
    need_place("openvino")
    code = (
        "import sys, oarlock; oarlock.load(sys.argv[1], 'openvino');"
        "assert 'openvino' in sys.modules and not [name for name in sys.modules if 'telemetry' in name]"
    )
    subprocess.run([sys.executable, "-W", "error", "-c", code, DIGITS], check=True)


def test_openvino_lowers_its_precision_only_if_asked():
    config = paddle.inference.Config()
    config.enable_openvino_engine(paddle.inference.PrecisionType.Float32)
    assert config.place == need_place("openvino") and config.openvino_engine_enabled()
    config.enable_openvino_engine(paddle.inference.PrecisionType.Bfloat16)
    x, w = noise(4, 64), weights(64, 8)
    assert_close(model(lambda x: matmul(x, w), (None, 64), place=config.place)(x), x @ w.data, 2e-2)


def test_a_predictor_launches_kernels_on_the_xpu():
    driver = backends.backend(need_place("xpu")).driver
    config, before = paddle.inference.Config(str(DIGITS)), driver.launched
    config.enable_xpu()
    predictor = paddle.inference.create_predictor(config)
    predictor.run([np.zeros((2, *spec.shape[1:]), spec.dtype) for spec in predictor._session.program.inputs])
    assert config.use_xpu() and paddle.is_compiled_with_xpu() and driver.launched > before
    with pytest.raises(UnsupportedError, match="no OpenCL device 99"):
        config.set_xpu_device_id(99)


@pytest.mark.parametrize("name", ["xpu", "openvino"])
def test_a_forked_child_is_refused_and_does_not_hang(name):
    double = model(lambda x: x * 2, (None,), place=need_place(name))
    double(noise(3))

    def child():
        with pytest.raises(UnsupportedError, match="fork"):
            double(noise(3))

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        (process := multiprocessing.get_context("fork").Process(target=child, daemon=True)).start()
    process.join(60)
    assert process.exitcode == 0


@pytest.mark.parametrize(
    ("name", "hidden", "environment", "advice"),
    [
        ("xpu", "pyopencl", {}, "extra `opencl`"),
        ("xpu", "nothing", {"OCL_ICD_VENDORS": os.devnull}, "pocl-opencl-icd"),
        ("gpu", "cuda", {}, "extra `cuda`"),
        ("openvino", "openvino", {}, "extra `openvino`"),
        ("arm", "nothing", {"PATH": ""}, "gcc-aarch64-linux-gnu"),
    ],
)
def test_what_is_missing_is_named(name, hidden, environment, advice):
    code = f"import sys; sys.modules[{hidden!r}] = None; from oarlock.cli.main import main; main()"
    command = [sys.executable, "-c", code, "run", DIGITS, "--place", name]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 1 and advice in done.stderr and "Traceback" not in done.stderr
