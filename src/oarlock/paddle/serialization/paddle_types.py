"""Paddle's own objects in a checkpoint. They are written under Paddle's names, so that Paddle opens the file."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from oarlock.errors import ModelError
from oarlock.formats.pickles.unpickler import Deferred, Global, Mutable, check_type
from oarlock.formats.pickles.user_types import create_class_global, create_empty_instance
from oarlock.paddle import device
from oarlock.paddle.dtypes import Count, Size, dtype

_DTYPE_CODES = {
    dtype.bool: 1, dtype.uint8: 2, dtype.int8: 3, dtype.int16: 5, dtype.int32: 7, dtype.int64: 9, dtype.float32: 10,
    dtype.float64: 11, dtype.complex64: 12, dtype.complex128: 13, dtype.float16: 15, dtype.bfloat16: 16,
}  # fmt: skip
"""The values of Paddle's `DataType`. Those of `dtype` itself are the values of `VarDesc.VarType`."""
_PLACE_NAMES = ("ARMPlace", "CPUPlace", "CUDAPinnedPlace", "CUDAPlace", "CustomPlace", "XPUPlace")
_SCHEDULER_NAMES = (
    "CosineAnnealingDecay", "CosineAnnealingWarmRestarts", "ExponentialDecay", "InverseTimeDecay", "LinearLR",
    "LinearWarmup", "MultiStepDecay", "NaturalExpDecay", "NoamDecay", "PiecewiseDecay", "PolynomialDecay",
    "ReduceOnPlateau", "StepDecay",
)  # fmt: skip
_ATTRIBUTE_CLASSES = {
    **{f"paddle.optimizer.lr.{name}": f"oarlock.paddle.optimizer.lr.{name}" for name in _SCHEDULER_NAMES},
    **{f"paddle.regularizer.{name}": f"oarlock.paddle.regularizer.{name}" for name in ("L1Decay", "L2Decay")},
    **{
        f"paddle.nn.clip.ClipGradBy{name}": f"oarlock.paddle.nn.clip.ClipGradBy{name}"
        for name in ("GlobalNorm", "Norm", "Value")
    },
    "paddle.base.param_attr.ParamAttr": "oarlock.paddle.parameters.ParamAttr",
    "paddle.static.input.InputSpec": "oarlock.paddle.static.specs.InputSpec",
}
"""Classes whose attributes are their whole state and have the same names in Paddle."""
_PADDLE_NAMES = {name: paddle_name for paddle_name, name in _ATTRIBUTE_CLASSES.items()}
_GENERATOR_STATE = "paddle.base.libpaddle.GeneratorState"


class Reduction(NamedTuple):
    """Like the result of `__reduce__`, with the class by name. It is called, unless there is a `state`."""

    class_name: str
    arguments: tuple[Any, ...] = ()
    state: Any = None


def _import_generator() -> Any:
    """Imported late, since it loads LLVM."""
    return importlib.import_module("oarlock.runtime.generator")


def reduce_paddle_object(value: Any) -> Reduction | None:
    cls = type(value)
    if cls is dtype:
        return Reduction("paddle.dtype", state=_DTYPE_CODES[value])
    if cls.__module__ == device.__name__ and cls.__name__ in _PLACE_NAMES:
        arguments = (value.name,) if value.is_custom_place() else ()
        has_id = value.device_id or value.name not in ("cpu", "arm") or value.is_custom_place()
        return Reduction(f"paddle.{cls.__name__}", (*arguments, value.device_id) if has_id else ())
    if paddle_name := _PADDLE_NAMES.get(f"{cls.__module__}.{cls.__name__}"):
        return Reduction(paddle_name, state=vars(value))
    if cls.__module__.startswith("oarlock.") and cls is _import_generator().State:
        # The device, the seed, the offset, and the engine as C++ prints it.
        engine_text = " ".join(map(str, value.words.tolist())).encode()
        return Reduction(
            _GENERATOR_STATE, state=(-1, (value.seed + 2**63) % 2**64 - 2**63, 0, list(engine_text))
        )
    return None


def _create_generator_state(state: tuple[Any, ...]) -> Any:
    generator, seed = _import_generator(), check_type(state[1], int) % 2**64
    if len(state) == 3:  # Older versions of Paddle save no engine.
        return generator.Generator(seed).get_state()
    words = [int(word) for word in bytes(check_type(state[3], list)).split()]
    return generator.State(seed, np.array(words, np.uint64))


def _find_dtype(code: int) -> dtype:
    for member, member_code in _DTYPE_CODES.items():
        if member_code == code:
            return member
    raise ModelError(f"it holds the paddle.dtype with code {code!r:.20}, which Oarlock does not have")


def _create_count(count: int) -> Mutable:
    def set_shape(instance: Count, state: dict[str, Any]) -> None:
        instance.shape = check_type(state.get("shape", state.get("as_shape")), Size)

    return Mutable(Count(check_type(count, int)), set_shape)


def _create_place(cls: type, *arguments: Any) -> Any:
    return cls(*(check_type(argument, int, str) for argument in arguments))


_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    _GENERATOR_STATE: lambda: Deferred(_create_generator_state),
    **dict.fromkeys(["paddle.dtype", "paddle.base.libpaddle.DataType"], lambda: Deferred(_find_dtype)),
    **dict.fromkeys(
        [
            f"paddle.{core}.VarDesc.VarType"
            for core in ("base.libpaddle", "fluid.libpaddle", "fluid.core_avx")
        ],
        lambda: Deferred(dtype),
    ),
    "paddle.base.libpaddle.Size": lambda sizes=(): Size(check_type(sizes, tuple, list)),
    "paddle.base.dygraph.math_op_patch.TensorSize": _create_count,
    **{f"paddle.{name}": functools.partial(_create_place, getattr(device, name)) for name in _PLACE_NAMES},
    # Earlier versions of Oarlock wrote these names.
    "oarlock.runtime.generator.State": lambda: Deferred(
        lambda state: _import_generator().State(
            check_type(state["seed"], int), check_type(state["words"], np.ndarray).astype(np.uint64)
        )
    ),
    "oarlock.paddle.dtypes.Size": lambda: Size(),
    "oarlock.paddle.dtypes.Count": _create_count,
    **{
        f"oarlock.paddle.device.{name}": functools.partial(create_empty_instance, getattr(device, name))
        for name in _PLACE_NAMES
    },
}


def find_paddle_global(name: str) -> Global | None:
    if name in _CONSTRUCTORS:
        return Global(name, _CONSTRUCTORS[name])
    if name == "oarlock.paddle.dtypes.dtype":
        return create_class_global(name, dtype)
    if (class_name := _ATTRIBUTE_CLASSES.get(name, name)) in _PADDLE_NAMES:
        return Global(name, lambda: create_empty_instance(pkgutil.resolve_name(class_name)))
    return None
