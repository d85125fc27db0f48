"""A seeded sweep of `interpolate` against real Paddle, on sizes where float32 and float64 factors disagree."""

import pickle
import random
from typing import NamedTuple

import numpy as np
import pytest

import oarlock
from oarlock import paddle
from oarlock.paddle.static import InputSpec
from tests import parity

CASE_COUNT = 18
MODES = [("nearest", 2), ("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2), ("nearest", 3)]
CHANNELS_LAST = {1: "NWC", 2: "NHWC", 3: "NDHWC"}
BOUNDARY_PAIRS = [
    (size, percent / 100)
    for size in range(10, 200, 5)
    for percent in range(10, 300)
    if size * percent % 100 == 0
    and int(size * (percent / 100)) != int(size * float(np.float32(percent / 100)))
]
"""Sizes and factors whose truncated product depends on the factor's precision."""


class Case(NamedTuple):
    shape: tuple
    dtype: str
    options: dict

    @property
    def snippet(self):
        return f"F.interpolate(f(*{self.shape}, dtype={self.dtype!r}), **{self.options})  # nograd"

    def create_image(self):
        return parity.Inputs(None, False, False).arr(*self.shape, dtype=self.dtype)

    def get_declared_shape(self, is_dynamic):
        channel_axis = len(self.shape) - 1 if "data_format" in self.options else 1
        return [-1 if is_dynamic and axis != channel_axis else size for axis, size in enumerate(self.shape)]


def create_case(seed):
    generator, (mode, rank) = random.Random(seed), MODES[seed % len(MODES)]
    sizes = [generator.randint(4, 9) for _ in range(rank)]
    factors = [generator.choice([0.3, 0.5, 1, 1.1, 1.7, 2, 7 / 3, 3]) for _ in range(rank)]
    axis = generator.randrange(rank)
    sizes[axis], factors[axis] = generator.choice(BOUNDARY_PAIRS)
    options = {"mode": mode, "scale_factor": factors, "align_mode": int(generator.random() < 0.3)}
    if generator.random() < 0.3:
        options["scale_factor"] = max(factors[axis], 0.3)
    options["align_corners"] = mode != "nearest" and generator.random() < 0.25
    shape = (1, 2, *sizes)
    if generator.random() < 0.25:
        shape, options["data_format"] = (1, *sizes, 4), CHANNELS_LAST[rank]
    options["recompute_scale_factor"] = generator.random() < 0.2
    return Case(shape, "float64" if seed // len(MODES) % 3 == 2 else "float32", options)


CASES = [create_case(seed) for seed in range(CASE_COUNT)]
SWEEP = tuple(case.snippet for case in CASES)

test_sweep_matches_paddle = parity.test_of(SWEEP, "eager static")

test_argument_forms_match_paddle = parity.test_of("""
    [F.interpolate(c(1, 1, 100, 20), None, s) for s in (np.array(1.05), [np.float32(1.05), 1.05], [t(1.05), 2])]
    [F.interpolate(c(1, 1, 100, 20), None, t(s, d)) for s in (1.05, [1.05, 0.7]) for d in ("float32", "float64")]
    F.interpolate(f(1, 1, 3, 180), scale_factor=0.7, mode="bilinear"), F.interpolate(f(1, 1, 3, 37), scale_factor=1.7)
    x = c(1, 1, 100, 20); nn.Upsample(scale_factor=1.05)(x), nn.UpsamplingBilinear2D(scale_factor=2.1)(x)
    [F.interpolate(c(1, 2, 6, 180, dtype="float64"), None, s, m, antialias=True)
        for s in (0.7, 0.2) for m in ("bilinear", "bicubic")]
    F.interpolate(f(1, 6, 8, 3), [2, 2], mode="area", data_format="NHWC")
""")


def assert_matches(actual, expected):
    parity.compare(
        "result", parity.Held(actual.dtype.name, actual), parity.Held(expected.dtype.name, expected), []
    )


def get_eager_output(case):
    return parity.theirs(SWEEP)[case.snippet]["result"].array


def create_static_function(case, is_dynamic):
    return paddle.jit.to_static(
        lambda x: paddle.nn.functional.interpolate(x, **case.options),
        [InputSpec(case.get_declared_shape(is_dynamic), case.dtype, "x")],
    )


@pytest.mark.parametrize("case", CASES, ids=str)
def test_to_static_matches_paddle(oracle_python, case):
    function = create_static_function(case, is_dynamic=False)
    assert_matches(function(paddle.to_tensor(case.create_image())).numpy(), get_eager_output(case))


@pytest.fixture(scope="module")
def export_directory(oracle, tmp_path_factory):
    root = tmp_path_factory.mktemp("exports")
    for index, case in enumerate(CASES):
        for is_dynamic in (False, True):
            directory = root / f"{index}_{is_dynamic}"
            paddle.jit.save(create_static_function(case, is_dynamic), str(directory / "model"))
            (directory / "feeds").write_bytes(pickle.dumps({"x": case.create_image()}))
    oracle("tests.oracle.open_exports", root)
    return root


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("index", range(CASE_COUNT))
def test_export_matches_paddle_in_both_runtimes(export_directory, index, is_dynamic):
    directory, case = export_directory / f"{index}_{is_dynamic}", CASES[index]
    paddle_outputs = pickle.loads((directory / "answers").read_bytes())
    assert isinstance(paddle_outputs, list), paddle_outputs
    for (output,) in paddle_outputs:
        assert_matches(output, get_eager_output(case))
    assert_matches(
        oarlock.load(directory / "model", "reference")(case.create_image()), get_eager_output(case)
    )


SAVED_CASES = {
    f"{index}_{is_dynamic}": (case.create_image(), case.get_declared_shape(is_dynamic), case.options)
    for index, case in enumerate(CASES)
    for is_dynamic in (False, True)
    # Paddle cannot recompute a factor from a dynamic dimension.
    if not (is_dynamic and case.options["recompute_scale_factor"])
}


@pytest.fixture(scope="module", params=["legacy", "pir"])
def saved_models(request, oracle, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    (directory / "cases").write_bytes(pickle.dumps(SAVED_CASES))
    oracle("tests.oracle.resize_models", directory, FLAGS_enable_pir_api=str(int(request.param == "pir")))
    return directory, pickle.loads((directory / "outputs").read_bytes())


@pytest.mark.parametrize("place", ["reference", "cpu"])
@pytest.mark.parametrize("name", SAVED_CASES)
def test_saved_model_matches_paddle_predictor(saved_models, name, place):
    directory, outputs = saved_models
    assert_matches(oarlock.load(directory / name, place)(SAVED_CASES[name][0]), outputs[name])
