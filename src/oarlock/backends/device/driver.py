"""The little that a device's place needs of its driver."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from oarlock.backends.device.builder import DeviceRecipe
from oarlock.codegen.target import Target
from oarlock.errors import InputError, MissingPlaceError, UnsupportedError
from oarlock.ir.dtypes import Array


class Launch(NamedTuple):
    kernel: Any
    groups: int
    position: int
    """Of its step in the table."""


def device_number(option: str, count: int, kind: str) -> int:
    if option and not (option.isascii() and option.isdigit()):
        raise InputError(f"a device's number must follow the colon, got {option!r}")
    if int(option or 0) >= count:
        raise MissingPlaceError(f"there is no {kind} device {int(option or 0)}; this machine has {count}")
    return int(option or 0)


class Driver:
    """One device and its queue. Its methods are called inside `in_turn`, and what they return frees itself."""

    def __init__(self, name: str, target: Target, has_float64: bool) -> None:
        self.name, self.target, self.has_float64 = name, target, has_float64
        self.launched = 0
        """Kernels so far."""
        self._lock, self._process = threading.Lock(), os.getpid()

    @contextmanager
    def in_turn(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise UnsupportedError(
                f"{self.name} was opened before a fork; load the model after it, or use spawn"
            )
        with self._lock, self.current():
            yield

    def current(self) -> AbstractContextManager[None]:
        """Makes the device the thread's own."""
        return nullcontext()

    def load(self, recipes: Sequence[DeviceRecipe]) -> list[Any]:
        raise NotImplementedError

    def allocate(self, size: int) -> Any:
        raise NotImplementedError

    def upload(self, memory: Any, offset: int, array: Array) -> None:
        """The array is not empty, and may change once this returns."""
        raise NotImplementedError

    def download(self, memory: Any, offset: int, array: Array) -> None:
        """It waits for all that is queued."""
        raise NotImplementedError

    def record(self, launches: Sequence[Launch], *memories: Any) -> Callable[[], None]:
        """Returns a function that queues the launches. Each kernel takes the memories and then its position."""
        raise NotImplementedError
