"""The test kit must fail when it should, and never pass without checking."""

import re
import unittest

import numpy as np
import pytest

import oarlock
from oarlock import paddle
from oarlock.testing import Arena, ArenaCase, OpTest, XPUOpTest, op_test
from oarlock.testing import get_test_cover_info as cover
from tests.conftest import ROOT, need_place
from tests.graphs import noise
from tests.test_cli import python

X = noise(3, 4, dtype="float64")


@oarlock.operator("wrong_square", x="X")
def wrong_square(x):
    return x * x


@wrong_square.gradient
def _(g, y, x):
    return g * x * 2.001


def outcome(check, base=OpTest, **fields):
    case = {"op_type": "square", "inputs": {"X": X}, "outputs": {"Out": X * X}, **fields}
    members = {"setUp": lambda self: vars(self).update(case), "runTest": check}
    return unittest.TestSuite([type("Case", (base,), members)()]).run(unittest.TestResult())


def failure(check, **fields):
    ((_, text),) = outcome(check, **fields).failures
    return text


def forward(test):
    test.check_output()


def backward(test):
    test.check_grad(["X"], "Out")


def test_a_right_operator_passes():
    for check in forward, backward:
        result = outcome(check)
        assert result.wasSuccessful() and not result.skipped


def test_a_wrong_value_fails():
    expected = X * X
    expected[0, 0] += 1e-3
    expected[2, 1] = 77.0
    text = failure(forward, outputs={"Out": expected})
    assert "output Out differs in 2 of 12 elements (atol 0, rtol 1e-05)" in text
    assert f"the worst is at (2, 1): got {X[2, 1] ** 2}, expected 77.0" in text


def test_nan_and_a_neighbouring_integer_fail():
    assert "expected nan" in failure(forward, outputs={"Out": X * np.nan})
    assert "expected 1000001" in failure(
        forward, inputs={"X": np.int64([1000])}, outputs={"Out": np.int64([1000001])}
    )


def test_a_wrong_shape_fails():
    assert "output Out has shape (3, 4), but (12,) is expected" in failure(
        forward, outputs={"Out": (X * X).ravel()}
    )


def test_one_element_matches_either_shape():
    assert outcome(forward, inputs={"X": np.float32(3)}, outputs={"Out": np.float32([9])}).wasSuccessful()


def test_a_wrong_gradient_fails():
    assert re.search(
        r"gradient of X differs in 12 of 12 .* got .*, expected", failure(backward, op_type="wrong_square")
    )
    assert "gradient of X" in failure(lambda test: test.check_grad(["X"], "Out", user_defined_grads=[X]))


def test_checking_nothing_fails():
    assert "computes none of the outputs" in failure(forward, outputs={"Result": X})


@pytest.mark.parametrize(
    ("check", "fields", "reason"),
    [
        (forward, {"op_type": "mystery"}, "no operator mystery"),
        (lambda test: test.check_output_with_place(paddle.CustomPlace("npu")), {}, "no npu place"),
    ],
)
def test_what_cannot_run_is_skipped_with_a_reason(check, fields, reason):
    ((_, text),) = outcome(check, **fields).skipped
    assert reason in text


def test_a_class_for_each_type_runs_on_the_xpu_place():
    need_place("xpu")

    class Wrapper(cover.XPUOpTestWrapper):
        class Halves(XPUOpTest):
            def runTest(self):
                x = np.arange(8).astype(self.in_type)
                self.op_type, self.inputs, self.attrs = "split", {"X": x}, {"num": 2}
                self.outputs = {"Out": [("a", x[:4]), ("b", x[4:])]}
                self.check_output()

    made = {}
    for name in cover.get_xpu_op_support_types("split"):
        cover.create_test_class(made, Wrapper, name)
    result = unittest.TestSuite(case() for case in made.values()).run(unittest.TestResult())
    assert "Halves_bfloat16" in made and (result.testsRun, result.skipped, result.wasSuccessful()) == (
        10,
        [],
        True,
    )
    assert cover.get_xpu_op_support_types("accuracy") == ["float16", "float32"]


class AssignValue(ArenaCase):
    def __init__(self, code, error=0):
        self.code, self.error = code, error
        self.values = (
            np.arange(24, dtype=np.int32) if code == 2 else np.arange(24, dtype=np.float32) / np.float32(1.7)
        )

    def prepare_op_desc(self, op_desc):
        op_desc.set_type("assign_value")
        op_desc.set_attr("shape", [1, 2, 3, 4])
        op_desc.set_attr("dtype", self.code)
        op_desc.set_attr("int32_values" if self.code == 2 else "fp32_values", self.values.tolist())
        op_desc.set_output("Out", ["out"])

    def run_baseline(self, scope):
        scope["out"] = self.values.reshape(1, 2, 3, 4) + self.error


@pytest.mark.parametrize("code", [2, 5], ids=["int32", "float32"])
@pytest.mark.parametrize("place", [paddle.CPUPlace(), paddle.ARMPlace()], ids=repr)
def test_arena_passes_assign_value(code, place):
    need_place(place.name)
    arena = Arena(AssignValue(code), place, 2e-5)
    arena.test_precision()
    assert arena.test_performance(3) > 0


def test_arena_fails_past_its_tolerance():
    with pytest.raises(AssertionError, match=r"output Out \(out\) differs in 24 of 24"):
        Arena(AssignValue(5, error=1e-4), "cpu", 2e-5).test_precision()


def test_the_manuals_operator(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "testing.md").read_text(), re.S)
    (tmp_path / "test_manual.py").write_text("\n".join(blocks))
    done = python("-m", "unittest", "test_manual", cwd=tmp_path)
    assert re.search(r"Ran 3 tests .*\n\nOK\n", done.stderr), done.stderr


def test_check_out_dtype():
    op_test.check_out_dtype(paddle.sum, [([2, 3],)], ["float32", "int64"])
    with pytest.raises(ValueError, match="must be int32, like input 0, got int64"):
        op_test.check_out_dtype(paddle.sum, [([2, 3],)], ["int32"])
