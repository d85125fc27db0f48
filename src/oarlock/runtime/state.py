"""The values that a stateful model keeps between runs."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from oarlock.ir.dtypes import Array


class State:
    """The current value of each state variable. An array in `values` is replaced, and never modified."""

    def __init__(self, values: Sequence[Array]) -> None:
        self.values, self.lock = list(values), threading.RLock()
        _states.add(self)

    def advance(self, run: Callable[[list[Array]], tuple[list[Array], list[Array]]]) -> list[Array]:
        """Calls `run`, which maps the current values to outputs and new values, and returns the outputs.

        Concurrent calls are serialized. If `run` raises, the values stay unchanged.
        """
        with self.lock:
            outputs, self.values = run(self.values)
        return outputs


def split_results(
    results: list[Array], state_count: int, inputs: Sequence[object]
) -> tuple[list[Array], list[Array]]:
    """Splits off the last `state_count` results, and copies those that alias an array of the caller."""
    outputs = results[: len(results) - state_count]
    caller_arrays = [array for array in (*inputs, *outputs) if isinstance(array, np.ndarray)]
    return outputs, [
        value.copy() if any(np.may_share_memory(value, array) for array in caller_arrays) else value
        for value in results[len(outputs) :]
    ]


_states: weakref.WeakSet[State] = weakref.WeakSet()


def _reset_locks() -> None:
    for state in _states:
        state.lock = threading.RLock()


os.register_at_fork(after_in_child=_reset_locks)
