"""Whole models and a real client, against real Paddle."""

import json
import subprocess

import numpy as np
import pytest

import oarlock
from benchmarks import workloads
from tests.conftest import ROOT

ODD_SHAPES = {
    "ocr_det": [(1, 3, 96, 352), (3, 3, 157, 223)],
    "ocr_rec": [(1, 3, 48, 97), (5, 3, 48, 531)],
    "ocr_cls": [(1, 3, 48, 192), (7, 3, 51, 133)],
    "mobilenet_v3": [(1, 3, 97, 131), (3, 3, 65, 75)],
    "resnet50": [(1, 3, 97, 131), (3, 3, 65, 75)],
    "encoder": [(1, 1), (3, 77)],
}


@pytest.mark.parametrize("workload", workloads.SIX, ids=lambda workload: workload.model)
def test_model_matches_paddle(oracle, oracle_python, tmp_path, workload):
    program, _ = workloads.paddle_files(workload.model, oracle_python)
    inputs = [
        workloads.make_input(workload.model, shape)
        for shape in (*workload.shapes, *ODD_SHAPES[workload.model])
    ]
    np.savez(tmp_path / "inputs.npz", *inputs)
    oracle("tests.oracle.predict", program, tmp_path / "inputs.npz", tmp_path / "answers.npz")
    model = oarlock.load(program)
    for x, expected in zip(inputs, np.load(tmp_path / "answers.npz").values(), strict=True):
        assert workloads.agrees(model(x), expected), (x.shape, workloads.disagreement(model(x), expected))
    assert len(model._session.executables()) == 1


def test_rapidocr_reads_a_page_as_on_paddle(oracle):
    environment = workloads.CLIENT_ENVIRONMENT
    assert not any(environment.glob("lib/*/site-packages/paddle")), f"{environment} must not have Paddle"
    command = [environment / "bin" / "oarlock", "python", "-m", "benchmarks.read_page", "1"]
    ours = json.loads(subprocess.check_output(command, cwd=ROOT))
    theirs = json.loads(oracle("benchmarks.read_page", 1))
    assert (ours["paddle"], theirs["paddle"]) == ("oarlock.paddle", "paddle")
    assert ours["text"] == theirs["text"]
    assert [line.replace(" ", "") for line in ours["text"]] == [
        line.replace(" ", "") for line in workloads.LINES
    ]
