"""`oarlock inspect`, `check`, `bench` and `profile`."""

import itertools
import json
import math
import os
import pty
import signal
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.workloads import paddle_files
from oarlock import backends
from oarlock.backends.reference import Interpreter, Reference
from oarlock.cli.main import ELSEWHERE
from oarlock.cli.peers import gap
from oarlock.formats import fetches
from oarlock.formats.files import parse_program, read_model
from oarlock.ir.graph import Graph
from oarlock.ir.rewrite import rewrite
from tests.conftest import DIGITS, need_place
from tests.test_cli import MADE_UP, OARLOCK, command

TURNER, LINE = paddle_files("ocr_cls")[0], ("--shape", "1,3,48,64")


def report(*arguments, status=0):
    done = command(*arguments, "--json")
    assert done.exit_code == status, done.output
    return json.loads(done.stdout, parse_constant=pytest.fail)


class Faulty(Reference):
    """Gets wrong the layer whose name follows its own."""

    def __init__(self, option):
        self.layer = option

    def prepare(self, graph: Graph):
        spoilt = set()

        def spoil(node, uses):
            if node.origin != self.layer or spoilt:
                return None
            spoilt.add(node)
            return node.with_inputs(*node.inputs).outputs[0] * 1.5

        return Interpreter(rewrite(graph, [spoil]))


class Choosy(Reference):
    def declines(self, node):
        return "no tanh" if node.op.name == "tanh" else None


@pytest.fixture
def choosy(monkeypatch):
    monkeypatch.setattr(
        backends,
        "BUILT_IN",
        {
            "cpu": backends.BUILT_IN["cpu"],
            "reference": backends.BUILT_IN["reference"],
            "choosy": f"{__name__}:Choosy",
        },
    )


@pytest.fixture
def faulty(monkeypatch):
    monkeypatch.setitem(backends.BUILT_IN, "faulty", f"{__name__}:Faulty")

    def place(model, kind, which):
        program = read_model(model)
        layer = program.where([i for i, each in enumerate(program.instructions) if each.name == kind][which])
        return layer, ("--place", f"faulty:{layer}")

    return place


@pytest.mark.parametrize("name", [*ELSEWHERE, "exec", "warm"])
def test_help(name):
    done = command(name, "--help")
    assert done.exit_code == 0 and "Usage" in done.output and command(name).exit_code == 2


def test_ctrl_c(monkeypatch):
    monkeypatch.setattr("oarlock.load", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    assert command("run", DIGITS).exit_code == 130


def test_inspect(compilations):
    found = report("inspect", DIGITS)
    assert found["inputs"][0] == {"name": "image", "dtype": "float32", "shape": [None, 1, 8, 8]}
    assert [output["shape"] for output in found["outputs"]] == [[None, 10], [], []]
    assert found["parameters"] == 16 * 9 + 32 * 16 * 9 + 5 * (16 + 32) + 512 * 10 + 10
    assert (found["format"], found["operators"]["conv2d"], found["whole"]) == ("PIR", 2, True)
    assert found["places"]["cpu"] == {"missing": None, "fallbacks": []}
    assert list(found["places"]) == backends.places() and not compilations
    assert "image: float32[?, 1, 8, 8]" in command("inspect", DIGITS).output


def test_inspect_needs_an_input_to_see_past_a_branch(small_models, choosy):
    model = small_models / "branching"
    start, whole = report("inspect", model), report("inspect", model, "--shape", "2,4")
    assert not start["whole"] and "give --input or --shape" in command("inspect", model).output
    assert whole["whole"] and whole["outputs"][0]["shape"] == [4, 4]
    assert [len(found["places"]["choosy"]["fallbacks"]) for found in (start, whole)] == [0, 1]


@pytest.mark.filterwarnings("ignore::oarlock.errors.FallbackWarning")
def test_a_fallback_shows_in_inspect_and_profile(small_models, choosy):
    model, fallbacks = (
        small_models / "wavy",
        [{"layer": "tanh (operator 1)", "reason": "no tanh", "place": "cpu"}],
    )
    assert report("inspect", model)["places"]["choosy"]["fallbacks"] == fallbacks
    assert "tanh x1 to cpu (no tanh)" in command("inspect", model).output
    arguments = "profile", model, "--shape", "2,4", "--runs", 2, "--place", "choosy"
    found = report(*arguments)
    assert found["fallbacks"] == fallbacks
    assert [step["place"] for step in found["steps"]] == ["choosy", "cpu", "choosy"]
    assert "tanh (operator 1) runs on cpu" in command(*arguments).output


@pytest.mark.parametrize(("name", "layer"), [("branching", "exp"), ("noisy", "tanh")])
def test_profile_of_stages_and_draws(small_models, name, layer):
    steps = report("profile", small_models / name, "--shape", "2,4", "--runs", 2)["steps"]
    assert any(each.startswith(layer) for step in steps if step["place"] == "cpu" for each in step["layers"])


def test_a_trace_lays_the_steps_end_to_end(tmp_path):
    steps = report("profile", DIGITS, *MADE_UP, "--runs", 2, "--trace", tmp_path / "trace.json")["steps"]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert [event["name"] for event in slices] == [step["kernel"] for step in steps]
    assert all(a["ts"] < a["ts"] + a["dur"] < b["ts"] for a, b in itertools.pairwise(slices))
    np.testing.assert_allclose([e["dur"] for e in slices], [s["seconds"] * 1e6 for s in steps], atol=0.002)


def test_check_falls_to_the_reference_without_paddle():
    found = report("check", DIGITS, *MADE_UP)
    assert (found["against"], found["agrees"], found["layer"]) == ("reference", True, None)
    done = command("check", DIGITS, *MADE_UP, "--against", "paddle")
    assert done.exit_code == 1 and "has no Paddle" in done.output


@pytest.mark.parametrize(("kind", "which"), [("conv2d", 0), ("conv2d", 1), ("relu", 1), ("softmax", 0)])
def test_check_names_the_layer_at_fault(faulty, kind, which):
    layer, place = faulty(DIGITS.with_suffix(".json"), kind, which)
    assert report("check", DIGITS, *MADE_UP, *place, status=1)["layer"] == layer


def test_check_names_a_layer_after_a_branch_by_real_paddle(faulty, small_models, oracle_python):
    model = small_models / "branching" / "inference.json"
    layer, place = faulty(model, "tanh", 0)
    done = command("check", model, "--shape", "2,4", *place, "--python", oracle_python)
    assert done.exit_code == 1 and "and paddle differ" in done.output and done.output.endswith(f"{layer}\n")


def test_check_finds_real_paddle_even_under_exec(oracle_python):
    arguments = "check", TURNER, *LINE, "--python", oracle_python, "--json"
    found = json.loads(subprocess.check_output([OARLOCK, "exec", "oarlock", *arguments]))
    assert found["against"] == "paddle" and 0 < found["outputs"][0]["error"] < 1e-4


def test_a_legacy_program_gives_other_outputs():
    program = read_model(TURNER)
    names = sorted(fetches.fetchable(program))[:2]
    assert parse_program("x.pdmodel", fetches.fetching(program, names)).outputs == [(n, n) for n in names]


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([3.0, 4.5], [3.0, 4.0], 0.1),
        ([math.nan, math.inf, 1], [math.nan, math.inf, 1], 0),
        ([math.nan, 1], [1.0, 1], math.inf),
        ([1e-30], [0.0], math.inf),
        ([10**9, 1], [10**9, 2], math.inf),
        ([1.0], [1.0, 1.0], math.inf),
        ([], [], 0),
    ],
)
def test_gap(actual, expected, error):
    assert gap(np.array(actual), np.array(expected)).error == pytest.approx(error)


def test_bench_beside_paddle(oracle_python):
    found = report("bench", DIGITS, *MADE_UP, "--seconds", 0.05, "--threads", 1, "--python", oracle_python)
    ours, paddle, _ = found["engines"]
    assert (found["batch"], found["threads"], paddle["engine"]) == (3, 1, "paddle") and paddle["error"] < 1e-4
    assert all(row["calls"] >= 3 and 0 < row["p50"] <= row["p90"] <= row["p99"] for row in (ours, paddle))


def test_bench_beside_openvino():
    need_place("openvino")
    rows = report("bench", TURNER, *LINE, "--seconds", 0.05)["engines"]
    assert next(row for row in rows if row["engine"] == "openvino")["error"] < 1e-4
    shown = command("bench", DIGITS, *MADE_UP, "--seconds", 0.05).output
    assert "oarlock (cpu)" in shown and "openvino: it cannot read this format" in shown


def test_only_a_terminal_gets_a_progress_bar():
    arguments = [
        sys.executable,
        "-m",
        "oarlock",
        "bench",
        DIGITS,
        *MADE_UP,
        "--seconds=.01",
        "--no-peers",
        "--json",
    ]
    assert subprocess.run(arguments, capture_output=True, check=True).stderr == b""
    screen, terminal = pty.openpty()
    assert json.loads(subprocess.check_output(arguments, stderr=terminal))["engines"]
    assert b"100%" in os.read(screen, 4096)
