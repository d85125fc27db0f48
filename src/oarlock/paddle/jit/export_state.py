"""Handles the state that an exported function changes: a tensor is saved as state, and the rest must not matter."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

from oarlock.paddle.jit.locations import Change, is_eager_tensor, is_variable
from oarlock.paddle.jit.observer import Observer
from oarlock.paddle.jit.state import StateSnapshot
from oarlock.runtime.capturing import Untraceable
from oarlock.runtime.exploring import Outcome, PathTrace
from oarlock.runtime.fingerprints import compute_fingerprints, depends_on_elements
from oarlock.runtime.static import Mode, Slot, supplies

COUNTER_OFFSET = 1_000_003
"""The count of calls by which a counter is advanced, to find a threshold on it."""
_OUTPUT_FUNCTIONS = ("print", "_warnings.warn", "_py_warnings.warn", "logging.")

active_snapshot: ContextVar[StateSnapshot] = ContextVar("active_snapshot")


def _pair_tensors(old: Any, new: Any) -> Iterator[tuple[Any, Any]]:
    if issubclass(type(old), tuple) and type(old) is type(new) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from _pair_tensors(*pair)
    else:
        yield old, new


def _get_type(tensor: Any) -> Any:
    if is_variable(tensor):
        return tuple(tensor._slot.sketch.type)
    return (tensor._held.shape, tensor._held.dtype) if is_eager_tensor(tensor) else None


class _Call:
    """One call of the function. `cleanup` undoes its changes to Python state."""

    def __init__(
        self, function: Callable[[], Any], roots: Sequence[Any], path_trace: PathTrace, cleanup: ExitStack
    ) -> None:
        observer = Observer(allows_impurity=True)
        self.path_trace, self.snapshot = path_trace, observer.snapshot
        for root in roots:
            self.snapshot.add_root(root)
        cleanup.callback(self.snapshot.roll_back)
        cleanup.callback(active_snapshot.reset, active_snapshot.set(self.snapshot))
        with Mode.captured_by(path_trace):
            result = observer.run(function)
            self.changes: list[Change] = []
            """Those that the saved model does not repeat."""
            self.outcome = path_trace.collect_outcome(result, self._extract_replacements())

    def _extract_replacements(self) -> list[tuple[Any, Any]]:
        """Undoes each assignment that an in-place write can express, and returns its old and new tensors."""
        reference_counts = Counter(
            id(item)
            for location in self.snapshot.locations
            for item, _ in _pair_tensors(location.value, location.value)
        )
        replacements = []
        for change in self.snapshot.find_changes():
            pairs = list(_pair_tensors(change.location and change.location.value, change.value))
            if all(
                is_eager_tensor(old)
                and _get_type(old) == _get_type(new)
                and reference_counts[id(old)] == 1
                and old._storage not in self.path_trace.written
                for old, new in pairs
            ):
                replacements += pairs
                change.undo()
            else:
                self.changes.append(change)
        return replacements

    def list_results(self) -> list[Slot]:
        updates = self.outcome.find_live_updates(self.path_trace.supplied, self.outcome.slots)
        return [*self.outcome.slots, *(update.final for update in updates)]


def _check_repetition(
    first: _Call, function: Callable[[], Any], roots: Sequence[Any], cleanup: ExitStack
) -> _Call:
    """Traces one more call, and requires it to compute what `first` does."""
    names = [*(repr(change.name) for change in first.changes), *first.snapshot.impurities]
    message = f"its result changes from call to call with Python state ({', '.join(dict.fromkeys(names))})"
    try:
        call = _Call(function, roots, first.path_trace.restart(), cleanup)
    except Exception as error:
        raise Untraceable(f"{message}: {error}") from None
    weight_ids = {
        slot: id(tensor) for slot, tensor in (first.path_trace.supplied | call.path_trace.supplied).items()
    }
    results = call.list_results()
    earlier_inputs = {slot for slot in supplies(results, testing=True) if slot not in weight_ids} - set(
        call.path_trace.made
    )
    if (
        call.outcome.structure != first.outcome.structure
        or compute_fingerprints(results, weight_ids) != compute_fingerprints(first.list_results(), weight_ids)
        or depends_on_elements(results, earlier_inputs)
    ):
        raise Untraceable(
            f"{message}. A saved model can keep only tensors of a fixed shape and dtype as state"
        )
    return call


def _advance_counters(changes: Sequence[Change]) -> bool:
    """Returns whether `changes` include a number."""
    has_counter = False
    for change in changes:
        location = change.location
        if location and location.write and {type(location.value), type(change.value)} <= {int, float}:
            location.write(change.value + (change.value - location.value) * COUNTER_OFFSET)
            has_counter |= change.value != location.value
    return has_counter


def trace_for_export(function: Callable[[], Any], roots: Sequence[Any], path_trace: PathTrace) -> Outcome:
    """`roots` are the user's objects that `function` uses. Python state is left as it was."""
    with ExitStack() as cleanup:
        first = _Call(function, roots, path_trace, cleanup)
        if first.changes or any(not name.startswith(_OUTPUT_FUNCTIONS) for name in first.snapshot.impurities):
            second = _check_repetition(first, function, roots, cleanup)
            if _advance_counters(second.changes):
                _check_repetition(first, function, roots, cleanup)
        return first.outcome
