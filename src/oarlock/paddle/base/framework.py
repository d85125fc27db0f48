"""`paddle.base.framework`."""

from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.paddle.device import CPUPlace
from oarlock.paddle.dtypes import paddle_dtype as convert_np_dtype_to_dtype_
from oarlock.paddle.missing import lazily
from oarlock.paddle.modes import in_dynamic_mode
from oarlock.paddle.modes import in_dynamic_mode as in_dygraph_mode
from oarlock.paddle.static import (
    Program,
    Variable,
    default_main_program,
    default_startup_program,
    program_guard,
)

__all__ = [
    "Program",
    "Variable",
    "convert_np_dtype_to_dtype_",
    "default_main_program",
    "default_startup_program",
    "in_dygraph_mode",
    "in_dynamic_mode",
    "program_guard",
]


def in_pir_mode() -> bool:
    """One kind of static program serves both of Paddle's."""
    return not in_dynamic_mode()


def in_dynamic_or_pir_mode() -> bool:
    return True


use_pir_api = in_dynamic_or_pir_mode


@contextmanager
def _stride_in_no_check_dy2st_diff() -> Iterator[None]:
    """Paddle refuses some writes to views while it traces, unless they are in this block. Oarlock never does."""
    yield


def _current_expected_place() -> CPUPlace:
    return CPUPlace()


_current_expected_place_ = _current_expected_place
__getattr__ = lazily(
    __name__,
    parameters="EagerParamBase Parameter",
    settings="get_flags set_flags",
    static="cpu_places cuda_places device_guard name_scope xpu_places",
)
