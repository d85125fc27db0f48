"""The safetensors format. Its library's NumPy reader lacks the dtypes that `ml_dtypes` adds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from oarlock.errors import InputError, ModelError, UnsupportedError
from oarlock.formats.pickles.numpy_types import get_ml_dtypes_scalar_type
from oarlock.ir.dtypes import Array

_DTYPE_NAMES = {
    "BOOL": "bool",
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "C64": "complex64",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def _get_scalar_type(name: str) -> Any:
    return np.sctypeDict.get(name) or get_ml_dtypes_scalar_type(name)


def has_safetensors_header(head: bytes) -> bool:
    """The file starts with the size of a JSON object, in 8 bytes."""
    return head[4:9] == b"\0\0\0\0{"


def _decode_array(key: str, entry: dict[str, Any]) -> Array:
    if entry["dtype"] == "F4":
        packed = np.frombuffer(entry["data"], np.uint8)
        nibbles: Array = np.stack([packed & 15, packed >> 4], 1).view(_get_scalar_type("float4_e2m1fn"))
        return nibbles.reshape(entry["shape"])
    if entry["dtype"] not in _DTYPE_NAMES:
        raise UnsupportedError(f"safetensors entry {key!r} has the unsupported dtype {entry['dtype']}")
    name = _DTYPE_NAMES[entry["dtype"]]
    return np.frombuffer(entry["data"], _get_scalar_type(name)).reshape(entry["shape"]).copy()


def read_safetensors(file: IO[bytes]) -> dict[str, Array]:
    import safetensors

    try:
        entries = dict(safetensors.deserialize(file.read()))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise ModelError(f"it is no safetensors file ({error})") from None
    return {key: _decode_array(key, entries.pop(key)) for key in sorted(entries)}


def encode_safetensors(arrays: Mapping[Any, Array]) -> bytes:
    import safetensors.numpy

    for key, array in arrays.items():
        if not isinstance(key, str) or key == "__metadata__":
            raise InputError(f"a safetensors key must be a str other than '__metadata__', got {key!r}")
        if array.dtype.name not in _DTYPE_NAMES.values():
            raise InputError(
                f"safetensors cannot store key {key!r}: its dtype {array.dtype} is not supported"
            )
    return safetensors.numpy.save({key: np.asarray(array, order="C") for key, array in arrays.items()})
