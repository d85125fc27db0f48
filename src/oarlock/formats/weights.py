"""`.pdiparams`: tensors one after another, in the order of their names, which the file does not hold."""

from __future__ import annotations

import math
import os
from collections.abc import Container, Iterable, Mapping
from typing import BinaryIO

import numpy as np

from oarlock.errors import ModelError
from oarlock.formats import proto
from oarlock.formats.limits import within
from oarlock.formats.program import TensorSpec
from oarlock.ir.dtypes import COMPLEX_NAMES, NAMES, Array, as_dtype

MAX_HEADER_BYTES = 1 << 10
MAX_SEQUENCE_LEVELS = 16


class _Cursor:
    """Allocates only for what both the program declares and the file holds."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.left = file, file.seek(0, os.SEEK_END)
        file.seek(0)

    def _advance(self, count: int) -> None:
        if count > self.left:
            raise ModelError(f"it is cut short: {count} more bytes are needed and {self.left} are left")
        self.left -= count

    def take(self, count: int) -> bytes:
        self._advance(count)
        return self._file.read(count)

    def skip(self, count: int) -> None:
        self._advance(count)
        self._file.seek(count, os.SEEK_CUR)

    def bounded(self, width: int, limit: int, what: str) -> int:
        within(count := self.integer(width), limit, what)
        return count

    def integer(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def version(self) -> None:
        if (version := self.integer(4)) != 0:
            raise ModelError(f"a tensor must start with version 0, got {version}")


def read(
    file: BinaryIO, parameters: Iterable[TensorSpec], written_names: Container[str] = ()
) -> dict[str, Array]:
    """A variable in `written_names` may have any type: a legacy program declares that of its last assignment."""
    cursor = _Cursor(file)
    weights = {
        spec.name: _tensor(cursor, None if spec.name in written_names else spec)
        for spec in sorted(set(parameters), key=lambda spec: spec.name)
    }
    if cursor.left:
        raise ModelError(f"{cursor.left} bytes follow the last weight; it may belong to another model")
    return weights


def read_one(file: BinaryIO) -> Array:
    """A tensor that was saved alone."""
    return _tensor(_Cursor(file), None)


def _tensor(cursor: _Cursor, spec: TensorSpec | None) -> Array:
    cursor.version()
    for _ in range(cursor.bounded(8, MAX_SEQUENCE_LEVELS, "levels of sequences in a weight")):
        cursor.skip(cursor.integer(8))  # Sequence offsets, which a weight has no use for.
    cursor.version()
    header = proto.parse(
        "Tensor", cursor.take(cursor.bounded(4, MAX_HEADER_BYTES, "bytes in a weight's header"))
    )
    found = TensorSpec.of("", header.dims, as_dtype(header.dtype))
    spec = spec or found
    fits = len(found.shape) == len(spec.shape) and all(
        size is not None and declared in (None, size)
        for declared, size in zip(spec.shape, found.shape, strict=True)
    )
    if not fits or found.dtype != spec.dtype:
        raise ModelError(f"weight {spec.name!r} must be {spec}, got {found}; it may belong to another model")
    stored = cursor.take(math.prod(header.dims) * found.dtype.itemsize)
    return np.frombuffer(stored, found.dtype).reshape(tuple(header.dims))


def write(file: BinaryIO, weights: Mapping[str, Array]) -> None:
    codes = {name: code for code, name in (NAMES | COMPLEX_NAMES).items()}
    for _, array in sorted(weights.items()):
        header = proto.parse("Tensor", b"")
        header.dtype = codes[array.dtype.name]
        header.dims.extend(array.shape)
        described = header.SerializeToString()
        # A version, no levels of sequences, and another version.
        file.write(bytes(4 + 8 + 4) + len(described).to_bytes(4, "little") + described)
        file.write(array.tobytes())
