"""The code cache, and what may befall it."""

import dataclasses
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import llvmlite
import numpy as np
import pytest

import oarlock
from benchmarks.workloads import CLIENT_ENVIRONMENT, paddle_files
from oarlock.backends.cpu import profiling, scheduler
from oarlock.codegen import cache, helpers, jit, target
from oarlock.codegen.fingerprint import compute_fingerprint
from tests.conftest import DIGITS
from tests.graphs import assert_close, noise
from tests.test_running import net

pytestmark = pytest.mark.interpreter

RUN = f"""
import numpy as np, oarlock
print(oarlock.load({str(DIGITS)!r})(np.ones((1, 1, 8, 8), "float32"), np.int64([[0]]))[0].tolist())
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path))
    return tmp_path / "code"


@pytest.fixture(scope="module")
def printed(digits):
    return f"{digits(np.ones((1, 1, 8, 8), 'float32'), np.int64([[0]]))[0].tolist()}\n"


def started(script):
    return subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)


def test_damaged_and_exposed_entries_are_compiled_again(folder, compilations):
    x = noise(1, 3, 9, 9)
    expected = net()(x)
    first, second, *_ = entries = sorted(folder.glob("Kernel*"))
    assert {path.stat().st_mode & 0o077 for path in (folder, *entries)} == {0}
    for damage in (
        lambda: first.write_bytes(first.read_bytes()[:-9]),
        lambda: first.write_bytes(b""),
        lambda: first.write_bytes(second.read_bytes()),
        lambda: first.chmod(0o666),
    ):
        compilations.clear()
        damage()
        np.testing.assert_array_equal(net()(x), expected)
        assert compilations == [first.stem]


def test_another_users_entry_is_ignored(folder, monkeypatch):
    cache.CodeCache().put({"key": b"code"})
    assert cache.CodeCache().get("key") == b"code"
    if os.geteuid() == 0:
        os.chown(folder / f"key{cache.SUFFIX}", 4321, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache.CodeCache().get("key") is None


@pytest.mark.parametrize("change", [{"cpu": "other"}, {"features": "+other"}, {"triple": "other"}])
def test_each_cpu_has_its_own_entries(change):
    here, recipe = target.current(), scheduler.Walk()
    assert jit.symbol_for(recipe, here) != jit.symbol_for(recipe, dataclasses.replace(here, **change))


@pytest.mark.parametrize("source", ["ops/cells.py", "compiler/fusion.py", "codegen/vmath.py", "errors.py"])
def test_fingerprint_covers_every_source_file(tmp_path, source):
    package = shutil.copytree(
        Path(oarlock.__file__).parent, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__")
    )
    assert compute_fingerprint(package) == compute_fingerprint(Path(oarlock.__file__).parent)
    original = compute_fingerprint(package)
    (package / source).write_text((package / source).read_text() + "CHANGED = True\n")
    assert compute_fingerprint(package) != original


@pytest.mark.parametrize(
    ("owner", "attribute"),
    [(sys.implementation, "cache_tag"), (np, "__version__"), (llvmlite, "__version__")],
    ids=["python", "numpy", "llvmlite"],
)
def test_fingerprint_covers_versions(tmp_path, monkeypatch, owner, attribute):
    original = compute_fingerprint(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(owner, attribute, "other")
        assert compute_fingerprint(tmp_path) != original


def test_interpreters_share_a_cache_directory(folder, printed):
    """The client's Python is older than 3.14, which moved a tuple's items."""
    for python in (CLIENT_ENVIRONMENT / "bin" / "python", sys.executable) * 2:
        assert subprocess.check_output([python, "-c", RUN], text=True) == printed


def test_a_home_that_cannot_be_written(monkeypatch):
    for name in ("OARLOCK_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", os.devnull)
    assert_close(net()(noise(1, 3, 9, 9)), net(place="reference")(noise(1, 3, 9, 9)))


LITTLE_ROOM = """
import resource, signal, oarlock.backends.cpu.executable, oarlock.runtime.model
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
"""


def test_a_full_disk(folder, printed):
    assert started(LITTLE_ROOM + RUN).communicate()[0] == printed
    assert list(folder.iterdir()) == []


def test_a_kill_in_mid_write_and_then_eight_processes_at_once(folder, printed, compilations):
    alone = "import oarlock.codegen.helpers as helpers; helpers.MOST = 0\n"
    assert started(alone + LITTLE_ROOM + "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)" + RUN).wait() < 0
    assert [path.stat().st_size for path in folder.iterdir()] == [100]
    assert [child.communicate()[0] for child in [started(RUN) for _ in range(8)]] == [printed] * 8
    oarlock.load(DIGITS)
    assert compilations == []


def test_it_is_bounded_and_removes_only_its_own(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 5000)
    folder.mkdir()
    (folder / "notes.txt").write_bytes(bytes(9000))
    cache.CodeCache().put({str(index): bytes(900) for index in range(20)})
    assert 0 < sum(entry.stat().st_size for entry in folder.glob("*" + cache.SUFFIX)) <= 5000
    assert (folder / "notes.txt").exists()


def jobs_for_helpers():
    here, recipes = (
        target.current(),
        [profiling._Burn(chains) for chains in range(1, 2 * helpers.JOBS_EACH + 1)],
    )
    return [(jit.symbol_for(recipe, here), recipe, here) for recipe in recipes]


def test_helpers_make_the_same_code(folder):
    jobs = jobs_for_helpers()
    with helpers.helping(jobs, cores=3):
        assert any(
            time.sleep(0.05) or all(cache.CodeCache().get(job[0]) for job in jobs) for _ in range(1200)
        )
    assert [cache.CodeCache().get(job[0]) for job in jobs] == [jit.compiled(*job) for job in jobs]


def test_helpers_skip_jobs_of_another_generator(folder):
    stale_job, current_job = jobs_for_helpers()[:2]
    assert helpers._started([("stale", *stale_job[1:]), current_job]).wait() == 0
    assert [path.stem for path in folder.iterdir()] == [current_job[0]]


@pytest.mark.parametrize("program", ["python-that-fails", "python-that-is-missing", "application"])
def test_nothing_depends_on_helpers(folder, tmp_path, monkeypatch, program):
    for name in ("python-that-fails", "application"):
        (tmp_path / name).write_text(f"#!/bin/sh\ntouch {tmp_path}/{name}.ran; exit 1")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(tmp_path / program))
    names, recipes, (here, *_) = zip(*jobs_for_helpers(), strict=True)
    assert tuple(jit.object_code(recipes, here, cores=2)[1]) == names
    assert not (tmp_path / "application.ran").exists()


def warm(*arguments):
    command = [sys.executable, "-m", "oarlock", "warm", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


SERVICE = """
import os, sys, numpy as np
from oarlock.codegen import jit
from oarlock.paddle import inference

os.sched_getaffinity = lambda process: set(range(12))
del jit.compiled
predictor = inference.create_predictor(inference.Config(sys.argv[1]))
predictor.get_input_handle("x").copy_from_cpu(np.ones((12, 3, 48, 192), "float32"))
predictor.run()
"""


def test_a_warmed_cache_serves_a_machine_with_other_cores(folder):
    model, level = paddle_files("ocr_cls")[0], target.available_levels()[-1]
    assert f"entries for {level} are in {folder}" in warm(model, "--target", level).stdout
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o644}
    assert folder.stat().st_mode & 0o777 == 0o755
    environment = {**os.environ, "OARLOCK_TARGET": level}
    subprocess.run([sys.executable, "-c", SERVICE, model], env=environment, check=True)


def test_warming_says_when_it_fails(monkeypatch):
    assert "level must be one of" in warm(DIGITS, "--target", "z80").stderr
    monkeypatch.setenv("OARLOCK_CACHE_DIR", os.devnull)
    failed = warm(DIGITS)
    assert failed.returncode == 1 and "cannot be written" in failed.stderr
