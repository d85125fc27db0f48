"""`paddle.framework`."""

from oarlock.paddle.autograd import grad, no_grad
from oarlock.paddle.base import core
from oarlock.paddle.base.framework import (
    Program,
    convert_np_dtype_to_dtype_,
    in_dynamic_mode,
    in_dynamic_or_pir_mode,
    in_pir_mode,
    use_pir_api,
)
from oarlock.paddle.base.framework import _stride_in_no_check_dy2st_diff as _no_check_dy2st_diff
from oarlock.paddle.dtypes import dtype, get_default_dtype, set_default_dtype
from oarlock.paddle.missing import lazily

__all__ = [
    "Program", "_no_check_dy2st_diff", "convert_np_dtype_to_dtype_", "core", "dtype", "get_default_dtype", "grad",
    "in_dynamic_mode", "in_dynamic_or_pir_mode", "in_pir_mode", "no_grad", "set_default_dtype", "use_pir_api",
]  # fmt: skip
__getattr__ = lazily(
    __name__,
    device="CPUPlace CUDAPinnedPlace CUDAPlace CustomPlace XPUPlace",
    modes="disable_static enable_static",
    parameters="ParamAttr Parameter is_parameter",
    saving="async_save clear_async_save_task_queue load save",
    **{"base.layer_helper": "LayerHelper", "framework.random": "seed"},
)
