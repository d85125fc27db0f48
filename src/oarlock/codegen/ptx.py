"""From LLVM's form of a kernel to PTX, which NVIDIA's driver compiles for the card that it finds."""

from __future__ import annotations

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from cuda import pathfinder

from oarlock.errors import MissingPlaceError


@cache
def _read_libdevice() -> bytes:
    """The bitcode of NVIDIA's math library, or nothing if it is not installed: most kernels do not call it."""
    try:
        return Path(pathfinder.find_bitcode_lib("device")).read_bytes()
    except pathfinder.BitcodeLibNotFoundError:
        return b""


@cache
def hash_libdevice() -> str:
    return hashlib.sha256(_read_libdevice()).hexdigest()


def link_libdevice(module: Any, context: Any) -> None:
    """Adds the definitions of the libdevice functions that `module` calls. `context` must be the module's."""
    if not any(function.name.startswith("__nv_") for function in module.functions):
        return
    if not (bitcode := _read_libdevice()):
        raise MissingPlaceError("the gpu place needs libdevice; install Oarlock's extra `cuda`")
    library = llvm.parse_bitcode(bitcode, context)
    library.triple, library.data_layout = module.triple, module.data_layout
    for function in library.functions:
        if not function.is_declaration and function.linkage == llvm.Linkage.external:
            function.linkage = llvm.Linkage.linkonce_odr  # The linker then takes only what is called.
    module.link_in(library)
