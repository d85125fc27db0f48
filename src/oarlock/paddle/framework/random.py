"""`paddle.framework.random`."""

from oarlock.paddle.static.programs import default_main_program, default_startup_program
from oarlock.paddle.tensor.random import seed
from oarlock.runtime.dispatch import Mode

__all__ = ["seed"]


def _manual_program_seed(seed: int) -> None:
    """As in Paddle, it reaches the parameters of eager mode only from inside an OldIrGuard."""
    for program in (default_main_program(), default_startup_program()) if Mode.static else ():
        program.random_seed = seed
