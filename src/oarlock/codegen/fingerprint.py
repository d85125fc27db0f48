"""The part of the code cache's key that describes the generator: all that decides the code, but recipe and target."""

from __future__ import annotations

import hashlib
import sys
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import numpy as np


def compute_fingerprint(package_directory: Path) -> str:
    """A digest of every source file in `package_directory`, the interpreter's ABI and the libraries' versions.

    Generated code reads tuples and NumPy arrays at offsets that differ among interpreters and among builds of one.
    """
    interpreter = sys.implementation.cache_tag, object.__basicsize__, tuple.__basicsize__
    libraries = llvmlite.__version__, llvm.llvm_version_info, np.__version__
    digest = hashlib.sha256(repr((interpreter, libraries)).encode())
    for source in sorted(map(str, package_directory.rglob("*.py"))):
        with open(source, "rb", buffering=0) as file:
            digest.update(source.removeprefix(str(package_directory)).encode() + b"\0" + file.read())
    return digest.hexdigest()


# Computed at import, so that it describes the code that runs even if the package is upgraded meanwhile.
FINGERPRINT = compute_fingerprint(Path(__file__).parent.parent)
