import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import oarlock
from oarlock import InputError, backends, paddle
from oarlock.codegen import jit
from oarlock.codegen.builder import Builder
from tests.graphs import target_named

ROOT = Path(__file__).parent.parent
DIGITS = ROOT / "examples" / "digits" / "model" / "digits"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_code_cache(tmp_path_factory):
    """Tests never touch the user's cache. OARLOCK_TEST_CACHE keeps one between runs."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    folder = os.environ.get("OARLOCK_TEST_CACHE") or shared / "cache"
    os.environ["OARLOCK_CACHE_DIR"] = str(folder)
    os.environ["POCL_CACHE_DIR"] = f"{folder}-pocl"


def need_program(name, package):
    if not shutil.which(name):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is missing: apt install {package}")


def need_place(place):
    if reason := backends.missing(place):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return place


@pytest.fixture(scope="session")
def oracle_python():
    """The Python that has real Paddle."""
    python = ROOT / ".venv-oracle" / "bin" / "python"
    if not python.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "real Paddle is missing: make .venv-oracle/ready"
        )
    return python


@pytest.fixture(scope="session")
def oracle(oracle_python):
    """Runs a module with real Paddle, in a process of its own, and returns what it prints."""

    def run(module, *arguments, **environment):
        command = [oracle_python, "-m", module, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=ROOT, env={**os.environ, **environment}, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout

    return run


@pytest.fixture(params=["native", "avx2", "sse2", "wide"])
def target(request):
    try:
        return target_named(request.param)
    except InputError:
        pytest.skip(f"this CPU cannot run {request.param}")


@pytest.fixture(scope="session")
def digits():
    return oarlock.load(DIGITS)


@pytest.fixture
def compilations(monkeypatch):
    """Collects the name of each function that is compiled from here on."""
    names, compiled = [], jit.compiled

    def counted(name, recipe, target):
        names.append(name)
        return compiled(name, recipe, target)

    monkeypatch.setattr(jit, "compiled", counted)
    return names


@pytest.fixture(scope="session", autouse=True)
def wide_vectors_need_no_registers():
    """The "wide" target's vectors may not fit this CPU's registers, so they cannot be pinned to them."""
    settle, widest = Builder.settle, target_named("native").vector_bytes

    def settle_if_possible(b, vectors):
        if b.target.vector_bytes <= widest:
            settle(b, vectors)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Builder, "settle", settle_if_possible)
        yield


@pytest.fixture(scope="session")
def small_models(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    oracle("tests.oracle.export_small", folder)
    return folder


@pytest.fixture(scope="module", autouse=True)
def isolate_global_scope():
    """Parameter names repeat across test files, so one file's static variables must not reach the next."""
    with paddle.static.scope_guard(paddle.static.Scope()):
        yield
