"""The arrays behind a predictor's input and output handles."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass

from oarlock.ir.dtypes import Array


@dataclass(slots=True)
class _Input:
    array: Array
    pending: bool
    """No run has used it yet."""
    feeder_unread_names: set[str]
    """The outputs that the feeding thread had not read. A run that uses this input supersedes them."""


@dataclass(slots=True)
class _Outputs:
    arrays: Mapping[str, Array]
    unread_names: set[str]


class _ThreadBindings(threading.local):
    def __init__(self) -> None:
        self.inputs: dict[str, _Input] = {}
        self.outputs = _Outputs({}, set())


class Bindings:
    """One array per input and output, shared by all threads, as in Paddle.

    Two rules keep overlapping requests apart: a thread sees an input that it set until some run has used it, and an
    output of its own run until some thread has read it. Each update is one atomic operation, so there is no lock.
    """

    def __init__(self) -> None:
        self._inputs: dict[str, _Input] = {}
        self._outputs = _Outputs({}, set())
        self._thread = _ThreadBindings()

    def set_input(self, name: str, array: Array) -> None:
        thread = self._thread
        thread.inputs[name] = self._inputs[name] = _Input(array, True, thread.outputs.unread_names)

    def set_consumed_inputs(self, arrays: Mapping[str, Array]) -> None:
        """Records the inputs that were passed to a run as arguments."""
        self._thread.inputs.clear()
        self._inputs.update({name: _Input(array, False, set()) for name, array in arrays.items()})

    def _find_input(self, name: str) -> _Input | None:
        own = self._thread.inputs.get(name)
        return own if own is not None and own.pending else self._inputs.get(name)

    def get_input(self, name: str) -> Array | None:
        return None if (found := self._find_input(name)) is None else found.array

    def consume_inputs(self, names: list[str]) -> dict[str, Array]:
        """Returns the inputs for a run on the calling thread. A name that was never set is omitted."""
        feeds = {}
        for name in names:
            if (found := self._find_input(name)) is not None:
                feeds[name], found.pending = found.array, False
                found.feeder_unread_names.clear()
        self._thread.inputs.clear()
        return feeds

    def set_outputs(self, arrays: Mapping[str, Array], unread: bool) -> None:
        self._thread.outputs = self._outputs = _Outputs(arrays, set(arrays) if unread else set())

    def _find_outputs(self, name: str) -> _Outputs:
        own = self._thread.outputs
        return own if name in own.unread_names else self._outputs

    def get_output(self, name: str) -> Array | None:
        return self._find_outputs(name).arrays.get(name)

    def consume_output(self, name: str) -> Array | None:
        """Returns an output and marks it as read. Reading another thread's output ends both threads' requests."""
        own, outputs = self._thread.outputs, self._find_outputs(name)
        if outputs is own:
            own.unread_names.discard(name)
        else:
            own.unread_names.clear()
            outputs.unread_names.clear()
        return outputs.arrays.get(name)
