"""Arrays on the command line: read from files, made up from a shape, and saved."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from oarlock.errors import InputError
from oarlock.formats import atomic
from oarlock.formats.program import TensorSpec
from oarlock.ir.dtypes import FLOATS, Array, working


def feeds(inputs: Sequence[TensorSpec], files: Sequence[str], shapes: Sequence[str]) -> dict[str, Array]:
    specs = {spec.name: spec for spec in inputs}
    described = ", ".join(f"{spec.name}: {spec}" for spec in inputs)
    found: dict[str, Array] = {}
    for text, from_file in [*((text, True) for text in files), *((text, False) for text in shapes)]:
        name = next((name for name in specs if text.startswith(f"{name}=")), None)
        if name is None and (len(specs) != 1 or ("=" in text and not os.path.exists(text))):
            raise InputError(f"{text!r} must start with an input's name and '='; the model takes {described}")
        name, rest = (inputs[0].name, text) if name is None else (name, text[len(name) + 1 :])
        if name in found:
            raise InputError(f"input {name!r} is given twice")
        found[name] = _read(rest) if from_file else _made_up(specs[name], rest)
    if missing := [name for name in specs if name not in found]:
        raise InputError(f"give --input or --shape for {', '.join(missing)}; the model takes {described}")
    return found


def _read(path: str) -> Array:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return np.lib.format.read_array(file)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise InputError(
            f"{path} is not a whole .npy file of numbers, as numpy.save writes ({error})"
        ) from None


def _made_up(spec: TensorSpec, text: str) -> Array:
    """Integers are 0 or 1, which any table of indices accepts."""
    sizes = [size.strip() for size in text.split(",")] if text else []
    if not all(size.isdecimal() and len(size) < 10 for size in sizes):
        raise InputError(f"a shape is sizes with commas between, such as 1,3,48,320; got {text!r}")
    random, shape = np.random.default_rng(0), tuple(map(int, sizes))
    drawn = (
        random.standard_normal(shape, np.float32) if spec.dtype in FLOATS else random.integers(0, 2, shape)
    )
    return np.asarray(drawn, spec.dtype)


@contextmanager
def open_output(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` atomically. The directory must exist."""
    try:
        path.parent.stat()
        with atomic.replacing(path) as file:
            yield file
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from None


def save(path: Path, results: Mapping[str, Array]) -> None:
    """Writes an .npz file. `numpy.savez` would take some names for its own parameters."""
    with open_output(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in results.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                # The format has no bfloat16.
                np.lib.format.write_array(
                    member, array.astype(working(array.dtype)) if array.dtype.kind == "V" else array
                )
