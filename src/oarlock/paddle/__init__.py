"""Paddle's Python API."""

from math import e, inf, nan, pi

from oarlock.paddle import base as fluid
from oarlock.paddle import static, tensor, version
from oarlock.paddle.autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
from oarlock.paddle.device import (
    ARMPlace,
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    CustomPlace,
    XPUPlace,
    get_cudnn_version,
    get_device,
    is_compiled_with_cuda,
    is_compiled_with_custom_device,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
    set_device,
)
from oarlock.paddle.dtypes import (
    TENSOR_TYPES,
    TYPE_NAMES,
    Size,
    dtype,
    finfo,
    get_default_dtype,
    iinfo,
    set_default_dtype,
)
from oarlock.paddle.missing import lazily
from oarlock.paddle.modes import disable_static, enable_static, in_dynamic_mode
from oarlock.paddle.printing import set_printoptions
from oarlock.paddle.tensor import Tensor

__version__ = version.full_version
newaxis = None
globals().update(tensor.FUNCTIONS, **{name: dtype[own] for name, own in TYPE_NAMES.items()})
globals().update(
    {f"{name}Tensor": tensor.creation.typed_constructor(own) for name, own in TENSOR_TYPES.items()}
)
__getattr__ = lazily(
    __name__,
    parameters="LazyGuard ParamAttr create_parameter",
    signal="hann_window hamming_window bartlett_window blackman_window kaiser_window",
    device="is_compiled_with_cinn",
    amp="is_autocast_enabled get_autocast_dtype",
    reader="batch",
    settings="set_flags get_flags disable_signal_handler Generator",
    saving="save load async_save clear_async_save_task_queue",
    **{"nn.functional": "conv1d conv2d conv3d group_norm layer_norm adaptive_avg_pool1d"},
    distributed="DataParallel",
    hapi="Model summary flops",
)
