"""Where an optimiser's tensors live: in memory in eager mode, and in the scope for a static program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.formats.program import TensorSpec
from oarlock.ir.dtypes import Array, DType, float32
from oarlock.paddle.base import unique_name
from oarlock.paddle.dtypes import from_numpy
from oarlock.paddle.static.programs import default_startup_program, global_scope
from oarlock.paddle.tensor.classes import Tensor, Variable
from oarlock.runtime import inplace
from oarlock.runtime.dispatch import Mode


def copied(name: str, value: Any) -> Any:
    tensor = Tensor.of(from_numpy(np.array(value, order="C")))
    tensor.name = name
    return tensor


def _supplied(name: str, shape: Any, dtype: DType, first: Callable[[], Array]) -> Any:
    variable = Variable.supplied(TensorSpec.of(name, shape, dtype), stops=True)
    variable.persistable = True
    default_startup_program().initializers[name] = first
    return variable


def kept(name: str, first: Array) -> Any:
    return (
        _supplied(name, first.shape, first.dtype, first.copy)
        if Mode.static and not Mode.capturing
        else copied(name, first)
    )


def widened(name: str, parameter: Any) -> Any:
    """A float32 copy. The startup program makes it after the parameter itself."""
    if isinstance(parameter, Tensor):
        return copied(name, parameter._array.astype(float32))
    return _supplied(
        name, parameter.shape, float32, lambda: global_scope().values[parameter.name].astype(float32)
    )


def rate(current: Callable[[], float], factor: float, dtype: DType) -> Any:
    """A tensor, so that a new rate compiles nothing. A static program asks for it anew in each run."""

    def value() -> Array:
        return np.array(current() * factor, dtype)

    if not Mode.static:
        return Tensor.of(value())
    return Variable.polled(TensorSpec.of(unique_name.generate("learning_rate"), (), dtype), value)


def fill(target: Any, array: Array) -> None:
    if isinstance(target, Tensor):
        inplace.write(target, Tensor.of(array))
    else:
        global_scope().values[target.name] = array
