"""Dropout. The mask comes from a call of its own, so that the gradient does not draw another."""

from __future__ import annotations

from typing import Any

from oarlock.errors import InputError, OperandTypeError, UnsupportedError
from oarlock.ir.dtypes import FLOATS, float32
from oarlock.ir.graph import Value
from oarlock.ir.guards import need
from oarlock.ops.activations import SELU_ALPHA, SELU_SCALE
from oarlock.ops.arguments import Number, ints, need_choice, need_type
from oarlock.ops.elementwise import cast, like, where
from oarlock.ops.randomness import draw
from oarlock.paddle.api import public
from oarlock.paddle.nn.functional.geometry import FORMATS
from oarlock.paddle.tensor.creation import clone
from oarlock.paddle.tensor.methods import in_place
from oarlock.runtime.dispatch import apply, is_tensor
from oarlock.runtime.static import or_in_tests


def dropout_mask(x: Value, p: Number, axis: Any) -> Value:
    """True for what is kept. It varies along the axes that are named, or along all."""
    axes = range(x.ndim) if axis is None else ints(axis)
    need(all(0 <= at < x.ndim for at in axes), "the axes must lie in [0, {}), got {}", x.ndim, axis)
    noise = draw("unit", tuple(size if at in axes else 1 for at, size in enumerate(x.shape)), float32)
    return noise >= like(p, noise)


def _dropped(x: Value, kept: Value, p: Number, upscale: bool) -> Value:
    need_type(x, FLOATS, "the input")
    if not upscale or p == 1:
        return x * cast(kept, x.dtype)
    return where(kept, x / (1 - (like(p, x) if isinstance(p, Value) else p)), 0)


def _downscaled(x: Value, p: Number) -> Value:
    return x * (1 - like(p, x))


def _need_rate(p: Any) -> None:
    if not isinstance(p, int | float) and not is_tensor(p):
        raise OperandTypeError(f"p must be a number, got {type(p).__name__}")
    if not is_tensor(p) and not 0 <= p <= 1:
        raise InputError(f"p must lie in [0, 1], got {p}")


@public
def dropout(
    x: Any,
    p: Any = 0.5,
    axis: Any = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Any:
    _need_rate(p)
    if not is_tensor(p) and p == 0:
        return x
    need_choice(mode, ("upscale_in_train", "downscale_in_infer"), "the mode")
    if inplace:
        if axis is not None:
            raise UnsupportedError("dropout along an axis cannot be done in place")
        return in_place(dropout)(x, p, training=training, mode=mode)
    if training:
        dropped = apply(_dropped, (x, apply(dropout_mask, (x, p, axis)), p, mode == "upscale_in_train"))
        return or_in_tests(dropped, lambda: dropout(x, p, training=False, mode=mode))
    if mode != "upscale_in_train":
        return apply(_downscaled, (x, p))
    # Paddle's dropout operator copies. Dropout along an axis does not use that operator.
    return clone(x) if axis is None else x


def dropout1d(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d takes 2 or 3 axes, got shape {input.shape}")
    return dropout(input, p, input.ndim - 2, training)


def _by_channel(rank: int, x: Any, p: float, training: bool, data_format: str) -> Any:
    need(x.ndim == rank + 2, "the input must have {} axes, got shape {}", rank + 2, x.shape)
    need_choice(data_format, FORMATS[rank], "the data format")
    return dropout(x, p, (0, data_format.index("C")), training)


def dropout2d(
    x: Any, p: float = 0.5, training: bool = True, data_format: str = "NCHW", name: str | None = None
) -> Any:
    return _by_channel(2, x, p, training, data_format)


def dropout3d(
    x: Any, p: float = 0.5, training: bool = True, data_format: str = "NCDHW", name: str | None = None
) -> Any:
    return _by_channel(3, x, p, training, data_format)


def _saturated(x: Value, kept: Value, p: float) -> Value:
    """What is dropped takes SELU's lowest value, and the whole keeps its mean and variance."""
    lowest = -SELU_ALPHA * SELU_SCALE
    factor: float = 0 if p == 1 else ((1 - p) * (1 + p * lowest**2)) ** -0.5
    return where(kept, x, lowest) * factor - factor * lowest * p


def _alpha(x: Any, p: float, training: bool, axes: Any) -> Any:
    _need_rate(p)
    return (
        or_in_tests(apply(_saturated, (x, apply(dropout_mask, (x, p, axes)), p)), lambda: x)
        if training
        else x
    )


def alpha_dropout(x: Any, p: float = 0.5, training: bool = True, name: str | None = None) -> Any:
    return _alpha(x, p, training, None)


def feature_alpha_dropout(x: Any, p: float = 0.5, training: bool = True, name: str | None = None) -> Any:
    return _alpha(x, p, training, (0, 1))
