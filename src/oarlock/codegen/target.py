"""What a kernel needs to know of a processor."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from oarlock.errors import InputError
from oarlock.ir.dtypes import DType, working

# Each x86 level, best first: LLVM's name for it, and the features that a CPU must have to run it.
X86_LEVELS = {
    "avx512": ("x86-64-v4", ("avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd")),
    "avx2": ("x86-64-v3", ("avx2", "fma", "bmi2", "f16c", "lzcnt", "movbe")),
    "sse2": ("x86-64", ()),
}
_VECTORS = {"avx512": (64, 32), "avx2": (32, 16), "sse2": (16, 16), "neon": (16, 32)}
CACHE_LINE = 64
USUAL_L1, USUAL_L2, USUAL_CORES = 32 << 10, 512 << 10, 4
"""Assumed for a named level, so that its code does not depend on the machine that builds it."""


@dataclass(frozen=True)
class Target:
    level: str
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    l2: int
    l1: int = USUAL_L1

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(working(dtype).itemsize, 4)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_device(self) -> bool:
        return self.level in ("opencl", "ptx")

    @property
    def fuses_multiply_add(self) -> bool:
        return self.level != "sse2"


_assumed: ContextVar[Target | None] = ContextVar("assumed", default=None)


# A device's vectors are only a few scalars that one work item handles together.
OPENCL = Target("opencl", "", "", "", 16, 32, USUAL_L2)
PTX = Target("ptx", "nvptx64-nvidia-cuda", "sm_70", "", 16, 32, USUAL_L2)


def current() -> Target:
    """The CPU that this process runs on, or the lower level that `OARLOCK_TARGET` names."""
    return _assumed.get() or for_level(os.environ.get("OARLOCK_TARGET") or "native")


@contextmanager
def assuming(target: Target) -> Iterator[None]:
    """Compiles for a target that this CPU may be unable to run."""
    token = _assumed.set(target)
    try:
        yield
    finally:
        _assumed.reset(token)


def available_levels() -> list[str]:
    """Those that this CPU can run, best first."""
    if not llvm.get_process_triple().startswith("x86_64"):
        return ["neon"]
    features = llvm.get_host_cpu_features()
    return [name for name, (_, needs) in X86_LEVELS.items() if all(map(features.get, needs))]


@cache
def for_level(level: str) -> Target:
    triple, features, available = llvm.get_process_triple(), llvm.get_host_cpu_features(), available_levels()
    if level == "native":
        cpu, caches = llvm.get_host_cpu_name(), _data_caches()
        sizes = caches.get(2, 1 << 20), caches.get(1, USUAL_L1)
        return Target(available[0], triple, cpu, features.flatten(), *_VECTORS[available[0]], *sizes)
    if level not in available:
        raise InputError(
            f"OARLOCK_TARGET must be native or one of {', '.join(available)} here, got {level!r}"
        )
    return named(level)


def named(level: str) -> Target:
    """Any CPU of a level, whether or not this machine is one."""
    if level not in _VECTORS:
        raise InputError(f"the level must be one of {', '.join(_VECTORS)}, got {level!r}")
    architecture, cpu = ("x86_64", X86_LEVELS[level][0]) if level in X86_LEVELS else ("aarch64", "generic")
    own = llvm.get_process_triple()
    triple = (
        own
        if own.replace("arm64", "aarch64").startswith(architecture)
        else f"{architecture}-unknown-linux-gnu"
    )
    return Target(level, triple, cpu, "", *_VECTORS[level], USUAL_L2)


def _data_caches() -> dict[int, int]:
    """Bytes by level, where the system tells."""
    return {
        int((entry / "level").read_text()): int((entry / "size").read_text().rstrip("K\n")) << 10
        for entry in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")
        if (entry / "size").exists() and "Instruction" not in (entry / "type").read_text()
    }
