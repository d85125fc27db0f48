"""`paddle.base.dygraph.base`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from oarlock.paddle import naming
from oarlock.paddle.api import Function
from oarlock.paddle.device import Place, set_device
from oarlock.paddle.modes import mode_set
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.creation import to_tensor
from oarlock.runtime.static import Mode


@contextmanager
def guard(place: Place | None = None) -> Iterator[None]:
    set_device(place)
    with mode_set(static=False), naming.guard():
        yield


def switch_to_static_graph(function: Function) -> Function:
    return mode_set(static=True)(function)


def to_variable(
    value: Any, name: str | None = None, zero_copy: bool | None = None, dtype: object = None
) -> Any:
    return value if isinstance(value, Tensor) else to_tensor(np.asarray(value), dtype)


def in_to_static_mode() -> bool:
    return Mode.capturing


in_declarative_mode = in_to_static_mode
