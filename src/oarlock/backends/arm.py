"""The `arm` place: `cpu` on an ARM host. Elsewhere the ahead-of-time library runs under qemu, for checking only."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oarlock.backends import Executable
from oarlock.backends.common.sizing import raise_failure
from oarlock.backends.cpu.executable import Cpu
from oarlock.backends.library import model as slots
from oarlock.backends.library.building import Build, linker_for
from oarlock.backends.library.interface import MEANINGS, Status, rank_of
from oarlock.backends.library.model import c_int
from oarlock.codegen import target as targets
from oarlock.codegen.builder import Builder
from oarlock.codegen.target import CACHE_LINE
from oarlock.codegen.values import ADDRESS, Ptr
from oarlock.errors import MissingPlaceError, OarlockError
from oarlock.ir.dtypes import Array, int32, int64
from oarlock.ir.graph import Graph

EMULATOR = "qemu-aarch64"
# A run's file starts with these words. The tensors follow, each with its data's offset in the file, then the data.
_THREADS, _FAILURE, _TENSORS = 0, 1, 4
_READ_WRITE, _SHARED, _SEEK_END = 3, 1, 2


class Arm(Cpu):
    def __init__(self, option: str) -> None:
        super().__init__(option)
        self._emulated = targets.for_level("native").level != "neon"
        if self._emulated:
            linker_for(targets.named("neon"))
            if not shutil.which(EMULATOR):
                raise MissingPlaceError(f"the arm place needs {EMULATOR} here; on Debian, install qemu-user")

    def prepare(self, graph: Graph) -> Executable:
        return Emulated(graph) if self._emulated else super().prepare(graph)


def _main(build: Build) -> Builder:
    """A program that runs the model once. Its argument is the weights file, and its standard input the run's file."""
    b, graph = Builder("main", [int32, ADDRESS], build.target, int32), build.graph
    size = b.call("lseek", c_int(b, 0), b.index(0), c_int(b, _SEEK_END), returns=int64)
    flags = c_int(b, _READ_WRITE), c_int(b, _SHARED), c_int(b, 0)
    start = b.call("mmap", b.index(0), size, *flags, b.index(0), returns=int64)
    words, stride, opened = b.pointer(start, int64), 1 + rank_of(graph), b.stack(int64, 1)
    for tensor in b.loop(len(graph.inputs + graph.outputs)):
        words[tensor * stride + _TENSORS] += start
    path, threads = b.pointer(Ptr(b.parameters[1], int64)[1], int64), b.convert(words[_THREADS], int32)
    with b.when((status := b.call(f"{build.name}_open", path, threads, opened, returns=int32)).ne(0)):
        b.leave(status)
    model, inputs = b.pointer(opened[0], int64), words + _TENSORS
    status = b.call(f"{build.name}_run", model, inputs, inputs + stride * len(graph.inputs), returns=int32)
    for index in range(3):
        words[_FAILURE + index] = model[slots.FAILURE + index]
    b.call(f"{build.name}_close", model)
    b.leave(status)
    return b


def _remove(folder: Path, owner: int) -> None:
    """A forked child leaves its parent's files."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


class Emulated:
    def __init__(self, graph: Graph) -> None:
        build = Build(graph, targets.named("neon"), "model")
        self._graph, self._steps, self._starts = build.graph, build.steps, build.starts
        folder = Path(tempfile.mkdtemp(prefix="oarlock-"))
        weakref.finalize(self, _remove, folder, os.getpid())
        self.program, self._weights = folder / "model", folder / "weights"
        build.link(self.program, ["-static"], _main(build))
        build.save_weights(self._weights)

    def run(self, arrays: Sequence[Array], threads: int | None) -> list[Array] | None:
        graph = self._graph
        if (evaluate := graph.evaluator_for(array.shape for array in arrays)) is None:
            return None
        results = [np.empty(tuple(map(evaluate, value.shape)), value.dtype) for value in graph.outputs]
        tensors = np.ones((len(arrays) + len(results), 1 + rank_of(graph)), np.int64)
        end = 8 * (_TENSORS + tensors.size)
        for row, array in zip(tensors, [*arrays, *results], strict=True):
            row[: 1 + array.ndim] = -(-end // CACHE_LINE) * CACHE_LINE, *array.shape
            end = int(row[0]) + array.nbytes
        with tempfile.TemporaryFile() as file:
            memory = np.memmap(file, np.uint8, "w+", shape=end)
            words = memory[: 8 * (_TENSORS + tensors.size)].view(np.int64)
            words[_THREADS], words[_TENSORS:] = min(threads or 0, slots.MAX_THREADS), tensors.flat
            shared = [
                np.ndarray(array.shape, array.dtype, memory, offset)
                for array, offset in zip([*arrays, *results], tensors[:, 0], strict=True)
            ]
            for copy, array in zip(shared, arrays, strict=False):
                copy[...] = array
            command = [EMULATOR, str(self.program), str(self._weights)]
            status = subprocess.run(command, stdin=file, check=False).returncode
            if status == Status.BAD_SHAPE:
                return None
            self._check(status, words[_FAILURE:_TENSORS].tolist())
            for result, made in zip(results, shared[len(arrays) :], strict=True):
                result[...] = made
        return results

    def _check(self, status: int, failure: list[int]) -> None:
        if status in (Status.BAD_INDEX, Status.ZERO_DIVISOR):
            raise_failure(self._steps, self._starts, status - Status.BAD_INDEX + 1, *failure)
        if status == Status.NO_MEMORY:
            raise MemoryError(MEANINGS[status])
        if status:
            raise OarlockError(f"{EMULATOR} ended with status {status}")

    def shrink(self) -> None:
        """Each run is a process of its own."""
