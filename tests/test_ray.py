"""The Ray Data example, on a local cluster."""

import importlib.util
import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.ray_cluster import ROWS


def test_ray_workers_match_one_process_and_survive_a_kill():
    if not importlib.util.find_spec("ray"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("ray is missing: install the extra `ray`")
    command = [sys.executable, "-m", "tests.ray_cluster"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr[-4000:]
    assert f"{ROWS} rows equal one process's" in result.stdout
