"""The `oarlock` command, and `as_paddle`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from oarlock.cli.main import main
from tests.conftest import DIGITS, ROOT
from tests.graphs import noise

pytestmark = pytest.mark.interpreter

OARLOCK = Path(sys.executable).with_name("oarlock")
MADE_UP = "--shape", "image=3,1,8,8", "--shape", "label=3,1"


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def python(*arguments, **options):
    return subprocess.run([OARLOCK, "python", *arguments], capture_output=True, text=True, **options)


@pytest.mark.parametrize("place", ["cpu", "reference"])
def test_run(digits, tmp_path, place):
    feeds = {"image": noise(3, 1, 8, 8), "label": np.int64([[1], [2], [3]])}
    for name, array in feeds.items():
        np.save(tmp_path / f"{name}=.npy", array)
    inputs = [f"--input={name}={tmp_path}/{name}=.npy" for name in feeds]
    done = command("run", DIGITS, *inputs, "--output", tmp_path / "out.npz", "--place", place)
    assert done.exit_code == 0 and "float32[3, 10]" in done.output
    saved = np.load(tmp_path / "out.npz")
    for name, expected in digits.run(feeds).items():
        np.testing.assert_allclose(saved[name], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "no model here"),
        ([DIGITS], "give --input or --shape for image, label"),
        ([DIGITS, "--shape", "x=1"], "must start with an input's name"),
        ([DIGITS, "--shape", "image=1x1x8x8"], "sizes with commas"),
        ([DIGITS, "--input", "image=missing.npy"], "missing.npy cannot be read"),
        ([DIGITS, "--input", f"image={DIGITS}.json"], "not a whole .npy file"),
        ([DIGITS, *MADE_UP, "--output", "no/such/folder/out.npz"], "out.npz cannot be written"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(arguments, message):
    done = command("run", *arguments)
    assert done.exit_code == 1 and message in done.output


def test_profile():
    steps = json.loads(command("profile", DIGITS, *MADE_UP, "--json", "--runs", 2).output)["steps"]
    assert sum(step["flops"] for step in steps) == 2 * 3 * (64 * 9 * (16 + 16 * 32) + 512 * 10)
    assert any(layer.startswith("batch_norm") for step in steps for layer in step["layers"])
    assert "GFLOP/s" in command("profile", DIGITS, *MADE_UP, "--runs", 2).output


def test_python_passes_on_arguments_and_exit_status():
    done = python(
        "-c", "import sys, paddle.inference as i; print(i.__name__, sys.argv[1:]); sys.exit(7)", "--help"
    )
    assert (done.returncode, done.stdout) == (7, "oarlock.paddle.inference ['--help']\n")


def test_worker_processes_inherit_it(tmp_path):
    (tmp_path / "job.py").write_text("""
import multiprocessing
def name():
    from paddle.inference import Config
    return Config.__module__
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as workers:
        print(workers.apply(name))
""")
    assert python("-m", "job", cwd=tmp_path).stdout == "oarlock.paddle.inference.config\n"


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customised')")
    done = python("-c", "import paddle", env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert done.returncode == 0 and done.stdout == "customised\n" * 2  # For the command, and then for Python.


def test_as_paddle_imports_nothing_until_asked():
    script = """
import importlib.util, sys, oarlock
oarlock.as_paddle()
assert importlib.util.find_spec("paddle") and not {"paddle", "oarlock.paddle", "numpy"} & sys.modules.keys()
import paddle.inference.config, oarlock.paddle
assert paddle is oarlock.paddle and paddle.inference.config is sys.modules["oarlock.paddle.inference.config"]
assert importlib.util.find_spec("paddle") and importlib.util.find_spec("paddle.no_such_module") is None
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_demo():
    shown = subprocess.check_output([sys.executable, ROOT / "examples/digits/evaluate.py"], text=True)
    top1, top5 = (float(line.split()[-1].rstrip("%")) for line in shown.splitlines() if "accuracy" in line)
    assert 97 <= top1 <= top5
