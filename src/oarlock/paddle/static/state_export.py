"""Selects the writes to persistable variables that `save_inference_model` keeps."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.errors import UnsupportedError
from oarlock.paddle.static.programs import Program
from oarlock.runtime.calls import Pullback
from oarlock.runtime.exploring import skip_copies
from oarlock.runtime.static import Slot, needed, supplies


def find_state_updates(program: Program, outputs: Sequence[Slot], prune: bool) -> dict[Slot, Slot]:
    """Maps each state variable of the exported model to its value after a run.

    As in Paddle, `prune` removes a write that the outputs of the same run do not depend on. An optimizer's
    updates are always removed.
    """
    computed = {slot for step in needed(outputs, testing=True) for slot in step.results}
    candidates = {variable: value for variable, value in program.assignments if value in computed}
    candidates |= program.loaded_writes if prune else program.writes
    updates: dict[Slot, Slot] = {}
    pending = supplies(outputs, testing=True)
    while pending:
        variable = pending.pop()
        value = candidates.pop(variable, variable)
        if skip_copies(value) is variable or _depends_on_gradient(value):
            continue
        if value.sketch.type != variable.sketch.type:
            raise UnsupportedError(
                f"save_inference_model: persistable variable {variable.key!r} must keep its dtype and shape "
                f"{variable.spec}, got {value.sketch}"
            )
        updates[variable] = value
        pending += supplies([value], testing=True)
    return updates


def _depends_on_gradient(value: Slot) -> bool:
    return any(isinstance(step.call, Pullback) for step in needed([value], testing=True))
