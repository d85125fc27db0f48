"""`paddle.base`, which was `paddle.fluid` before Paddle 2.6."""

from oarlock.paddle.base import core, dygraph, framework
from oarlock.paddle.base import core as libpaddle
from oarlock.paddle.missing import lazily

__all__ = ["core", "dygraph", "framework", "libpaddle"]
__getattr__ = lazily(
    __name__,
    device="CPUPlace CUDAPinnedPlace CUDAPlace CustomPlace XPUPlace is_compiled_with_cinn is_compiled_with_cuda "
    "is_compiled_with_rocm is_compiled_with_xpu",
    parameters="ParamAttr",
    settings="get_flags set_flags",
    static="BuildStrategy CompiledProgram Executor Program Scope Variable append_backward cpu_places cuda_places data "
    "default_main_program default_startup_program device_guard global_scope gradients name_scope program_guard "
    "scope_guard xpu_places",
    **{
        "base.data_feeder": "DataFeeder",
        "base.lod_tensor": "DenseTensor create_lod_tensor",
        "base.dygraph": "disable_dygraph enable_dygraph",
        "base.framework": "in_dygraph_mode in_dynamic_or_pir_mode in_pir_mode",
        "nn.initializer": "set_global_initializer",
    },
)
