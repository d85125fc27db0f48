"""Exchange of tensors through DLPack capsules.

NumPy creates and consumes the capsules. It has no bfloat16, so that dtype passes through NumPy as uint16, and the type
code in the capsule is rewritten.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from oarlock.errors import InputError, OperandTypeError
from oarlock.ir.dtypes import BFLOAT16, Array, as_dtype
from oarlock.paddle.api import public
from oarlock.paddle.dtypes import from_numpy, to_numpy
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.storage import require_eager

_CPU_DEVICE = (1, 0)
_UINT_CODE, _BFLOAT_CODE = 1, 4


class _TensorHeader(ctypes.Structure):
    """The leading fields of `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bit_count", ctypes.c_uint8),
    )


class _VersionedHeader(ctypes.Structure):
    """The leading fields of `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _TensorHeader),
    )


_HEADER_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": _VersionedHeader.tensor.offset}
_CAPSULE_ARGUMENTS = (ctypes.py_object, ctypes.c_char_p)
_is_capsule_valid = ctypes.PYFUNCTYPE(ctypes.c_int, *_CAPSULE_ARGUMENTS)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, *_CAPSULE_ARGUMENTS)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _get_header(capsule: Any) -> _TensorHeader:
    for name, offset in _HEADER_OFFSETS.items():
        if _is_capsule_valid(capsule, name):
            return _TensorHeader.from_address(_get_capsule_pointer(capsule, name) + offset)
    if type(capsule).__name__ == "PyCapsule":
        raise InputError(f"from_dlpack needs a DLPack capsule that has not been consumed, got {capsule!r}")
    raise OperandTypeError(
        f"from_dlpack needs a capsule or an object with __dlpack__, got {type(capsule).__name__}"
    )


def _create_capsule(array: Array, **options: Any) -> Any:
    capsule = to_numpy(array).__dlpack__(**options)
    if array.dtype in BFLOAT16:
        _get_header(capsule).type_code = _BFLOAT_CODE
    return capsule


def export_capsule(x: Tensor, **options: Any) -> Any:
    """`Tensor.__dlpack__`."""
    if not x.stop_gradient:
        raise BufferError("a tensor that needs a gradient cannot be exported; call detach() first")
    return _create_capsule(x._array, **options)


def get_device(x: Tensor) -> tuple[int, int]:
    """`Tensor.__dlpack_device__`."""
    return _CPU_DEVICE


@public
def to_dlpack(x: Any) -> Any:
    return _create_capsule(require_eager(x)._array)


class _Producer:
    """Gives NumPy the capsule of `source`, which is a capsule or has `__dlpack__`, with bfloat16 as uint16."""

    def __init__(self, source: Any) -> None:
        self._source, self.is_versioned = source, False

    def __dlpack__(self, **options: Any) -> Any:
        source = self._source
        capsule = source.__dlpack__(**options) if hasattr(source, "__dlpack__") else source
        header, self.is_versioned = _get_header(capsule), _is_capsule_valid(capsule, b"dltensor_versioned")
        if (header.type_code, header.bit_count) == (_BFLOAT_CODE, 16):
            header.type_code = _UINT_CODE
        return capsule


class _Writable:
    """An old capsule cannot say whether its memory may be written. NumPy assumes not, and Paddle that it may."""

    def __init__(self, array: Array) -> None:
        self._owner = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


@public
def from_dlpack(dlpack: Any, *, copy: bool | None = None) -> Any:
    """It shares the memory, unless that is read-only or a copy is asked for. uint16 becomes bfloat16, as in Paddle."""
    array = np.from_dlpack(producer := _Producer(dlpack))
    array = from_numpy(array if producer.is_versioned else np.asarray(_Writable(array)))
    as_dtype(array.dtype)
    if not array.flags.writeable and copy is False:
        raise BufferError("the memory is read-only, so a tensor cannot share it")
    return Tensor.of(array.copy() if copy or not array.flags.writeable else array)
