"""The gpu place, as far as it can be tested with no card. `test_places.py` runs on one where there is one."""

import importlib.metadata
import os
import subprocess
import sys

import pytest

from benchmarks import workloads
from oarlock.backends.common.sizing import Form
from oarlock.backends.cpu.scheduler import Walk
from oarlock.backends.device.builder import DeviceRecipe
from oarlock.backends.device.lowering import planned
from oarlock.codegen import jit, ptx
from oarlock.codegen.llvm_printer import to_llvm
from oarlock.codegen.target import PTX
from oarlock.formats.files import read_model
from oarlock.ops import elementwise
from tests.conftest import ROOT, need_program
from tests.fake_cuda import SHIM
from tests.graphs import program
from tests.test_places import TYPES, every_kernel

PTXAS = next(file for file in importlib.metadata.files("nvidia-cuda-nvcc") if file.name == "ptxas").locate()


def assemble(graph, folder):
    graph, _, plan = planned(graph, PTX)
    _, kernels = jit.object_code(map(DeviceRecipe, Form.of(graph, plan).recipes), PTX)
    assert len(kernels) > 10
    for name, text in kernels.items():
        assert b".extern" not in text, "a driver would find a symbol missing"
        (folder / f"{name}.ptx").write_bytes(text)
        subprocess.run([PTXAS, "-arch=sm_90", "-O0", "-Werror", f"{name}.ptx"], cwd=folder, check=True)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_kernel_assembles(tmp_path, dtype):
    function, inputs, results = every_kernel(dtype)
    assemble(program(function, *inputs, results=results).trace(), tmp_path)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_libdevice_is_inlined_into_a_valid_module(dtype):
    def function(x):
        return elementwise.power(x, x) + elementwise.remainder(x, x + 1)

    graph, _, plan = planned(program(function, ((None,), dtype)).trace(), PTX)
    (recipe,) = Form.of(graph, plan).recipes
    kernel = DeviceRecipe(recipe).build("kernel", PTX)
    assert "@__nv_pow" in to_llvm(kernel)
    with jit.machine_for(PTX) as machine, jit.optimized([kernel], machine) as module:
        module.verify()
        assert not [function.name for function in module.functions if function.name.startswith("__nv_")]


def test_cache_key_covers_libdevice(monkeypatch):
    original = jit.symbol_for(Walk(), PTX)
    monkeypatch.setattr(ptx, "hash_libdevice", lambda: "another release")
    assert jit.symbol_for(Walk(), PTX) != original


def test_the_recogniser_assembles(tmp_path):
    assemble(read_model(workloads.paddle_files("ocr_rec")[0]).trace(), tmp_path)


def test_the_calls_to_the_driver(tmp_path):
    need_program("cc", "gcc")
    command = [
        "cc",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1",
        "-o",
        tmp_path / "libcuda.so.1",
        "-x",
        "c",
        "-",
    ]
    subprocess.run(command, input=SHIM, text=True, check=True)
    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    subprocess.run([sys.executable, "-m", "tests.fake_cuda"], cwd=ROOT, env=environment, check=True)
