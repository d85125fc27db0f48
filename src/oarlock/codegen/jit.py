"""From recipes for functions to addresses that can be called, through the code cache."""

from __future__ import annotations

import ctypes
import hashlib
import itertools
import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Protocol, TypeVar

import llvmlite.binding as llvm

from oarlock.codegen.builder import Builder
from oarlock.codegen.cache import CodeCache
from oarlock.codegen.fingerprint import FINGERPRINT
from oarlock.codegen.llvm_printer import to_llvm
from oarlock.codegen.target import Target, for_level

T = TypeVar("T")

LIBRARIES_PER_ENGINE = 64
"""An engine never frees its record of a library, so each is retired in time, and goes with its last one."""


class Recipe(Protocol):
    """Everything that decides a function's code, all of it visible in `repr`."""

    def build(self, name: str, target: Target) -> Builder: ...


def symbol_for(recipe: Recipe, target: Target) -> str:
    """The function's name, which is also its key in the code cache."""
    generator = FINGERPRINT
    if target.level == "ptx":
        from oarlock.codegen.ptx import hash_libdevice

        generator += hash_libdevice()
    digest = hashlib.sha256(f"{generator}{target}{recipe}".encode()).hexdigest()
    return f"{type(recipe).__name__}_{digest[:32]}"


def machine_for(target: Target) -> Any:
    if target.triple == llvm.get_process_triple():  # Setting up every target would slow each start.
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )


@contextmanager
def optimized(functions: Sequence[Builder], machine: Any) -> Iterator[Any]:
    """Kernels are unrolled and vectorised as written, so a few cleaning passes are all they need."""
    # The global context would keep every constant that it has ever seen.
    with llvm.create_context() as context, llvm.parse_assembly(to_llvm(*functions), context) as module:
        module.data_layout = str(machine.target_data)
        passes = llvm.create_new_module_pass_manager()
        if functions[0].target.level == "ptx":
            from oarlock.codegen.ptx import link_libdevice

            link_libdevice(module, context)
            passes.add_always_inliner_pass()
            passes.add_global_dead_code_eliminate_pass()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.add_new_gvn_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        with llvm.create_pipeline_tuning_options() as tuning:
            with llvm.create_pass_builder(machine, tuning) as builder:
                passes.run(module, builder)
        # llvmlite's own `close` frees nothing: the manager inherits an empty `_dispose` ahead of this one.
        llvm.NewPassManager._dispose(passes)
        passes.detach()
        yield module


def compiled(name: str, recipe: Recipe, target: Target) -> bytes:
    with machine_for(target) as machine, optimized([recipe.build(name, target)], machine) as module:
        if target.level == "ptx":
            return str(machine.emit_assembly(module)).encode()
        return bytes(machine.emit_object(module))


def cached_or_compiled(name: str, recipe: Recipe, target: Target) -> bytes:
    store = CodeCache()
    if (code := store.get(name)) is None:
        store.put({name: (code := compiled(name, recipe, target))})
    return code


def object_code(
    recipes: Iterable[Recipe], target: Target, cores: int = 1
) -> tuple[list[str], dict[str, bytes]]:
    """Each recipe's symbol, and each symbol's object file, from the cache where it can be."""
    recipes = list(recipes)
    names = [symbol_for(recipe, target) for recipe in recipes]
    wanted, store = dict(zip(names, recipes, strict=True)), CodeCache()
    objects = {name: code for name in wanted if (code := store.get(name))}
    if jobs := [(name, recipe, target) for name, recipe in wanted.items() if name not in objects]:
        from oarlock.codegen.helpers import helping

        with helping(jobs, cores):
            objects.update((job[0], cached_or_compiled(*job)) for job in jobs)
    return names, objects


_serial_numbers = itertools.count()

# A fork waits for other threads to leave LLVM, or its child could never compile.
_llvm_lock = llvm.ffi.lib._lock
os.register_at_fork(
    before=_llvm_lock.__enter__, after_in_parent=_llvm_lock.__exit__, after_in_child=_llvm_lock.__exit__
)


def immortal(item: T) -> T:
    """Keeps an object for the life of the process, the interpreter's shutdown included."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
    return item


@lru_cache(1)
def _engine(generation: int) -> Any:
    """JITLink, unlike the older linker, keeps an object's code within reach of its constants and of libm."""
    return llvm.create_lljit_compiler(machine_for(for_level("native")), use_jit_link=True)


def _unlink(linked: Any, engine: Any) -> None:
    """The engine is passed so that it outlives what it linked."""
    linked.close()


class Library:
    """Functions in executable memory, which is freed with this object."""

    def __init__(self, recipes: Iterable[Recipe], target: Target, cores: int = 1) -> None:
        names, objects = object_code(recipes, target, cores)
        linker = llvm.JITLibraryBuilder().add_current_process()
        for name, code in objects.items():
            linker.add_object_img(code).export_symbol(name)
        number = next(_serial_numbers)
        engine = _engine(number // LIBRARIES_PER_ENGINE)
        linked = linker.link(engine, f"library{number}")
        weakref.finalize(self, _unlink, linked, engine).atexit = False
        self.addresses: list[int] = [linked[name] for name in names]
