"""`paddle.static`."""

from oarlock.paddle.metric import accuracy
from oarlock.paddle.missing import lazily
from oarlock.paddle.static.backward import append_backward, gradients
from oarlock.paddle.static.executor import BuildStrategy, CompiledProgram, Executor
from oarlock.paddle.static.io import load_inference_model, save_inference_model
from oarlock.paddle.static.programs import (
    Program,
    Scope,
    create_global_var,
    data,
    default_main_program,
    default_startup_program,
    global_scope,
    program_guard,
    scope_guard,
)
from oarlock.paddle.static.specs import InputSpec
from oarlock.paddle.tensor.subscripts import replaced as setitem
from oarlock.paddle.tensor.variables import AnyVariable as Variable

__all__ = [
    "BuildStrategy",
    "CompiledProgram",
    "Executor",
    "InputSpec",
    "Program",
    "Scope",
    "Variable",
    "accuracy",
    "append_backward",
    "create_global_var",
    "data",
    "default_main_program",
    "default_startup_program",
    "global_scope",
    "gradients",
    "load_inference_model",
    "program_guard",
    "save_inference_model",
    "scope_guard",
    "setitem",
]
__getattr__ = lazily(
    __name__,
    parameters="create_parameter",
    **{
        "static.hosted": "Print py_func",
        "static.io": "normalize_program",
        "static.metrics": "auc",
        "static.places": "cpu_places cuda_places device_guard name_scope xpu_places",
        "static.state": "ExponentialMovingAverage load load_program_state save set_program_state",
    },
)
