"""How much of what real programs use is there, and the top-level functions that are not about tensors."""

import json
import re

import pytest

from oarlock import paddle
from tests import api_use, parity
from tests.conftest import ROOT

USED = [line for line in (ROOT / "tests" / "api_names.txt").read_text().splitlines() if line[0] != "#"]


def exists(name):
    found = paddle
    try:
        for part in name.split(".")[1:]:
            found = getattr(found, part)
    except AttributeError:
        return False
    return True


@pytest.mark.filterwarnings("ignore")
def test_nearly_every_name_that_model_libraries_use_is_compared_with_paddle():
    left = api_use.uncompared(USED)
    assert len(left) <= 0.05 * len(USED), left


def test_the_manual_lists_what_is_missing():
    section = (ROOT / "docs" / "api.md").read_text().partition("## What is missing")[2].partition("\n## ")[0]
    listed = set(re.findall(r"`(paddle\.[\w.]+)`", section))
    assert [name for name in listed if exists(name)] == []
    absent = [name for name in USED if not exists(name)]
    assert [name for name in absent if not any(f"{name}.".startswith(f"{own}.") for own in listed)] == []


@pytest.mark.parametrize(
    "name", ["sparse", "linalg.no_such_thing", "fft.no_such_thing", "tensor.math.nothing"]
)
def test_a_missing_name_says_so(name):
    with pytest.raises(AttributeError, match=f"Oarlock does not have paddle.*{name.rpartition('.')[2]}"):
        eval(f"paddle.{name}")


def test_a_flag_that_would_change_a_program_is_refused():
    with pytest.raises(NotImplementedError, match="FLAGS_check_nan_inf"):
        paddle.set_flags({"FLAGS_check_nan_inf": True})


def test_the_profiler_traces_the_scheduled_steps(tmp_path, capsys):
    ready = paddle.profiler.export_chrome_tracing(tmp_path)
    with paddle.profiler.Profiler(scheduler=(2, 4), on_trace_ready=ready) as profiler:
        for step in range(6):
            with paddle.profiler.RecordEvent(f"work {step}"):
                profiler.step_info()
            profiler.step(num_samples=8)
    (trace,) = tmp_path.iterdir()
    names = [event["name"] for event in json.loads(trace.read_text())["traceEvents"]]
    assert names == ["work 2", "ProfileStep", "work 3", "ProfileStep"]
    profiler.summary()
    assert re.search(r"ProfileStep +2 ", capsys.readouterr().out) and "samples/s" in profiler.step_info()


def test_a_fused_linear_layer_is_a_linear_one():
    layer, x = paddle.incubate.nn.FusedLinear(2, 3, transpose_weight=True), paddle.rand([4, 2])
    assert layer(x).numpy() == pytest.approx(x.numpy() @ layer.weight.numpy().T + layer.bias.numpy())


test_top_level = parity.test_of(
    [
        "paddle.set_flags(flag := {'FLAGS_eager_delete_tensor_gb': 1.0}); paddle.get_flags(list(flag))",
        "paddle.set_flags({'deterministic': True})  # raises",
        "list(map(str, map(paddle.profiler.make_scheduler(closed=1, ready=2, record=2, repeat=2), range(12))))",
        "paddle.incubate.nn.FusedLinear(2, 3, transpose_weight=True).state_dict()",
        "paddle.utils.dlpack.from_dlpack(paddle.utils.dlpack.to_dlpack(c(3)))",
        "[list(paddle.batch(lambda: range(5), 2, drop)()) for drop in (True, False)]",
        "paddle.Generator().manual_seed(3); paddle.rand([2]), paddle.get_flags('FLAGS_use_stride_kernel')",
        "paddle.conv2d(f(1, 1, 3, 3), f(2, 1, 2, 2)), paddle.special.expm1(f(2)), paddle.version.rc",
        "m = paddle.common_ops_import; m.convert_dtype(paddle.bfloat16), m.check_type(1, 'x', str, 'op')",
    ]
)
