"""Lists of places, and the guards that only label a part of a program."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from oarlock.paddle.checks import asserted, require
from oarlock.paddle.device import CPUPlace, CUDAPlace, XPUPlace, backend_of


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    return [CPUPlace()] * (int(os.environ.get("CPU_NUM", "1")) if device_count is None else device_count)


def cuda_places(device_ids: Sequence[int] | None = None) -> list[CUDAPlace]:
    backend_of("gpu")
    return list(map(CUDAPlace, device_ids or [0]))


def xpu_places(device_ids: Sequence[int] | None = None) -> list[XPUPlace]:
    backend_of("xpu")
    return list(map(XPUPlace, device_ids or [0]))


@contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """In Paddle it labels operators for drawing the program, and changes no name."""
    asserted(prefix, "the prefix", "not be empty", prefix)
    yield


@contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """The executor's place runs the whole program, which gives the same answers."""
    known = device is None or device.partition(":")[0] in ("cpu", "gpu", "xpu", "")
    require(known, "the device", "be cpu, gpu or xpu", device)
    yield
