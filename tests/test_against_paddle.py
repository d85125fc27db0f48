"""Every operator, from both file formats and on both places, against real Paddle."""

import json
import subprocess
import sys

import numpy as np
import pytest

import oarlock
from tests.conftest import DIGITS, ROOT
from tests.oracle.cases import CASES, feeds


@pytest.fixture(scope="session")
def exported(oracle, tmp_path_factory):
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in ("legacy", "pir")}
    for kind, folder in folders.items():
        oracle("tests.oracle.export_cases", kind, folder, FLAGS_enable_pir_api=str(int(kind == "pir")))
    return folders


@pytest.mark.parametrize("place", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name, case in CASES.items() for kind in case.formats]
)
def test_matches_paddle(exported, name, kind, place):
    prefix = exported[kind] / name
    failure = exported[kind] / f"{name}.error"
    assert not failure.exists(), failure.read_text()[-600:]
    model, given = oarlock.load(prefix, place), feeds(name)
    results = model(**{key: given[key] for key in model.input_names})
    expected = list(np.load(f"{prefix}.npz").values())
    for result, answer in zip(results if isinstance(results, list) else [results], expected, strict=True):
        assert (result.shape, result.dtype) == (answer.shape, answer.dtype)
        if answer.dtype.kind == "f":
            np.testing.assert_allclose(result, answer, rtol=1e-5, atol=2e-6 * np.abs(answer).max(initial=0))
        else:
            np.testing.assert_array_equal(result, answer)


def test_mutated_models_work_or_are_refused(exported, tmp_path):
    """A seeded slice of the fuzzer."""
    folders = [*exported.values(), DIGITS.parent]
    command = [sys.executable, "-m", "tests.fuzz", *folders, "--files", "800", "--findings", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    outcomes = json.loads(done.stdout.splitlines()[-1])
    assert outcomes["files"] == 800 and min(outcomes["ran"], outcomes["refused when loaded"]) > 100
