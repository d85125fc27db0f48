"""Paddle switches between two kinds of static program with these. Oarlock has one kind."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from oarlock.paddle.api import Function
from oarlock.paddle.modes import mode_set
from oarlock.paddle.static import Program, default_main_program, program_guard


@contextmanager
def IrGuard() -> Iterator[None]:
    """Static mode, with fresh default programs."""
    with mode_set(static=True), program_guard(Program(), Program()):
        yield


class Eager:
    seed = 0
    """Paddle makes eager parameters in its old kind of program, and so from that program's seed, unless it is 0."""


@contextmanager
def OldIrGuard() -> Iterator[None]:
    with IrGuard():
        default_main_program().random_seed = Eager.seed
        yield
        Eager.seed = default_main_program().random_seed


DygraphPirGuard = DygraphOldIrGuard = nullcontext


def test_with_pir_api(function: Function) -> Function:
    """Paddle runs the test a second time, on its other kind of program."""
    return function


test_with_pir_api.__test__ = False  # type: ignore[attr-defined]
test_with_dygraph_pir = test_with_old_ir_only = test_with_pir_api
