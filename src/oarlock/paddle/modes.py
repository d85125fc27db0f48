"""Eager and static mode."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.paddle import naming
from oarlock.paddle.device import Place, set_device
from oarlock.runtime.static import Mode, Modes


def enable_static() -> None:
    Modes.static = True


def disable_static(place: Place | str | None = None) -> None:
    set_device(place)
    if Modes.static:
        naming.forget_claims()
    Modes.static = False


def in_dynamic_mode() -> bool:
    return not Mode.static


@contextmanager
def mode_set(static: bool) -> Iterator[None]:
    before, Modes.static = Modes.static, static
    try:
        yield
    finally:
        Modes.static = before
