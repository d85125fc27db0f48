"""What the `gpu` place knows of its cards. Without one, a question about a card is a `ValueError`, as in Paddle."""

from __future__ import annotations

from typing import Any

from oarlock import backends
from oarlock.errors import InputError

Device = Any
"""A `CUDAPlace`, a number, a name such as "gpu:1", or None for the first."""


def _driver(device: Device) -> Any:
    place = f"gpu:{str(getattr(device, 'device_id', device or 0)).removeprefix('gpu').lstrip(':') or 0}"
    if reason := backends.missing(place):
        raise InputError(reason)
    return vars(backends.backend(place))["driver"]


def device_count() -> int:
    if backends.missing("gpu"):
        return 0
    from oarlock.backends.device import cuda

    return cuda.device_count()


def get_device_name(device: Device = None) -> str:
    return str(_driver(device).name)


def get_device_capability(device: Device = None) -> tuple[int, ...]:
    return tuple(_driver(device).capability())


def memory_allocated(device: Device = None) -> int:
    return int(_driver(device).held)


def max_memory_allocated(device: Device = None) -> int:
    return int(_driver(device).most_held)


memory_reserved, max_memory_reserved = memory_allocated, max_memory_allocated


def empty_cache() -> None:
    """No memory is kept in reserve. A predictor's `try_shrink_memory` frees what its runs used."""


def synchronize(device: Device = None) -> None:
    """A run has finished when it returns."""
