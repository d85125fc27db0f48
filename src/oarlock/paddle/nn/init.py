"""`paddle.nn.init`: the initialisers as functions that fill a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.errors import AssertedError
from oarlock.paddle.missing import lazily
from oarlock.paddle.nn import initializer

__getattr__ = lazily(__name__)
calculate_gain = initializer.calculate_gain


def _calculate_fan_in_and_fan_out(var: Any) -> tuple[int, int]:
    return initializer.fans(tuple(var.shape))


def kaiming_uniform_(
    tensor: Any, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    initializer.KaimingUniform(None, a, nonlinearity, mode)(tensor)


def kaiming_normal_(
    tensor: Any, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    initializer.KaimingNormal(None, a, nonlinearity, mode)(tensor)


def xavier_uniform_(
    tensor: Any, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> None:
    initializer.XavierUniform(fan_in, fan_out, gain)(tensor)


def xavier_normal_(
    tensor: Any, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> None:
    initializer.XavierNormal(fan_in, fan_out, gain)(tensor)


def uniform_(tensor: Any, a: float = 0.0, b: float = 1.0) -> None:
    initializer.Uniform(a, b)(tensor)


def normal_(tensor: Any, mean: float = 0.0, std: float = 1.0) -> None:
    initializer.Normal(mean, std)(tensor)


def trunc_normal_(tensor: Any, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> None:
    initializer.TruncatedNormal(mean, std, a, b)(tensor)


def constant_(tensor: Any, val: float) -> None:
    initializer.Constant(val)(tensor)


def ones_(tensor: Any) -> None:
    constant_(tensor, 1)


def zeros_(tensor: Any) -> None:
    constant_(tensor, 0)


def dirac_(tensor: Any, groups: int = 1) -> None:
    initializer.Dirac(groups)(tensor)


def eye_(tensor: Any) -> None:
    if tensor.ndim != 2:
        raise AssertedError(f"eye_ fills a matrix, got shape {tensor.shape}")
    initializer.Assign(np.eye(*tensor.shape))(tensor)


def orthogonal_(tensor: Any, gain: float = 1) -> None:
    initializer.Orthogonal(gain)(tensor)
