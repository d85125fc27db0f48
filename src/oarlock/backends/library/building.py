"""Compiles a graph to object files, and links them with the system's C compiler."""

from __future__ import annotations

import hashlib
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oarlock.backends.common.sizing import Form
from oarlock.backends.cpu import scheduler
from oarlock.backends.cpu.planning import planned
from oarlock.backends.library import interface
from oarlock.backends.library.model import Lifetime
from oarlock.backends.library.running import Running
from oarlock.codegen import target as targets
from oarlock.codegen.builder import Builder
from oarlock.codegen.jit import Recipe, machine_for, object_code, optimized
from oarlock.codegen.target import Target
from oarlock.errors import InputError, MissingPlaceError, OarlockError, UnsupportedError
from oarlock.ir.graph import Graph

LEVELS = {"aarch64-linux-gnu": "neon", **{cpu: level for level, (cpu, _) in targets.X86_LEVELS.items()}}
"""By the names that C compilers use."""
ASSUMED_CORES = 2


def target_for(name: str) -> Target:
    return targets.for_level("native") if name == "native" else targets.named(LEVELS[name])


def linker_for(target: Target) -> str:
    architecture = target.triple.partition("-")[0]
    if platform.system() != "Linux":
        raise MissingPlaceError(f"libraries are built on Linux, and this is {platform.system()}")
    program = "cc" if architecture == platform.machine() else f"{architecture}-linux-gnu-gcc"
    if not shutil.which(program):
        package = "gcc" if program == "cc" else f"gcc-{architecture.replace('_', '-')}-linux-gnu"
        raise MissingPlaceError(f"linking for {architecture} needs {program}; on Debian, install {package}")
    return program


class Build:
    """A graph's code and weights for one target. `name` starts the name of each function."""

    def __init__(self, graph: Graph, target: Target, name: str) -> None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
            raise InputError(f"a library's name is a letter and then letters, digits or _, got {name!r}")
        if state_names := graph.premises.state_names:
            raise UnsupportedError(
                f"a C library keeps no state between runs, and the model updates the persistable variables "
                f"{state_names}; run it with oarlock.load, or export it with its state as inputs and outputs"
            )
        self.name, self.target, self._linker = name, target, linker_for(target)
        self.graph, self.steps, plan = planned(graph, target, ASSUMED_CORES)
        self.starts, form = plan.starts, Form.of(self.graph, plan)
        runtime: list[Recipe] = [scheduler.Walk(), scheduler.Worker(), scheduler.EachPiece(), form.measure]
        symbols, self._objects = object_code([*runtime, *form.recipes], target)
        self._weights = np.zeros(plan.weights_size, np.uint8)
        plan.pack_weights(self._weights)
        # It covers how the weights are laid out and not what they are, so retrained ones need no new library.
        self._stamp = hashlib.sha256(
            f"{symbols}{form.template([0] * len(symbols)).tolist()}".encode()
        ).digest()
        lifetime = Lifetime(name, target, form, symbols[len(runtime) :], plan.weights_size, self._stamp)
        self._functions = [*lifetime.functions(), *Running(name, target, self.graph, plan, form).functions()]

    def save_weights(self, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines([self._stamp, self._weights.data])

    def link(self, path: Path, options: Sequence[str], *more: Builder) -> None:
        with machine_for(self.target) as machine, optimized([*self._functions, *more], machine) as module:
            objects = [machine.emit_object(module), *self._objects.values()]
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, f"{index}.o") for index in range(len(objects))]
            for file, code in zip(files, objects, strict=True):
                file.write_bytes(code)
            public = "".join(f"{self.name}_{function}; " for function in interface.FUNCTIONS)
            Path(folder, "symbols").write_text(f"{{ global: {public}local: *; }};")
            command = [
                self._linker,
                *options,
                "-s",
                "-Wl,--version-script=symbols,--as-needed,-z,noexecstack",
            ]
            command += ["-o", str(path.absolute()), *(file.name for file in files), "-lm", "-pthread"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise OarlockError(f"{self._linker} failed: {done.stderr.strip()}")

    def write(self, folder: Path, outputs: Sequence[str]) -> list[Path]:
        """Writes the library, its header and its weights. Those already there stay until all three are made."""
        library, header, weights = names = f"lib{self.name}.so", f"{self.name}.h", f"{self.name}.weights"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as partial:
                self.link(Path(partial, library), ["-shared", f"-Wl,-soname,{library},-z,defs"])
                Path(partial, header).write_text(interface.header(self.name, self.graph, outputs))
                self.save_weights(Path(partial, weights))
                return [Path(partial, name).replace(folder / name) for name in names]
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {error.strerror}") from None
