"""The names that tests take from Paddle's compiled core."""

from enum import Enum

from oarlock.paddle.device import (
    ARMPlace,
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    CustomPlace,
    Place,
    XPUPlace,
    is_compiled_with_cuda,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
)
from oarlock.paddle.dtypes import dtype as DataType
from oarlock.paddle.missing import lazily
from oarlock.paddle.static import Scope
from oarlock.paddle.tensor.classes import Tensor

__all__ = [
    "ARMPlace",
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "CustomPlace",
    "DataType",
    "Place",
    "Scope",
    "XPUPlace",
    "is_compiled_with_cuda",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
]

XPUVersion = Enum("XPUVersion", "XPU1 XPU2 XPU3")


def get_xpu_device_version(device_id: int) -> Enum:
    """The xpu place is no Kunlunxin chip. It takes every type, as the latest of those does."""
    return XPUVersion.XPU3


class eager:
    Tensor = Tensor


class VarDesc:
    VarType = DataType


def is_float16_supported(place: Place) -> bool:
    """Every place stores 16-bit floats, and computes with them in float32."""
    return True


is_bfloat16_supported = is_float16_supported


def _lacking() -> bool:
    return False


is_compiled_with_ipu = is_compiled_with_mkldnn = is_compiled_with_onednn = _lacking


def supports_bfloat16() -> bool:
    return True


def _set_prim_all_enabled(value: bool) -> None:
    """Paddle then writes operators in simpler ones, which Oarlock always does."""


_set_prim_forward_enabled = _set_prim_backward_enabled = set_prim_eager_enabled = _set_prim_all_enabled
__getattr__ = lazily(
    __name__,
    device="get_all_custom_device_type is_compiled_with_cinn is_compiled_with_custom_device",
    **{"base.lod_tensor": "DenseTensor"},
)
