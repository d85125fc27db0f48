"""Traces a function that was written for eager tensors into the steps of a static program."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any, NamedTuple

from oarlock.errors import UnsupportedError
from oarlock.formats.program import TensorSpec
from oarlock.ir.graph import ordered
from oarlock.ops.maths import detach
from oarlock.ops.randomness import draw
from oarlock.runtime import eager
from oarlock.runtime.calls import Flat
from oarlock.runtime.eager import EagerTensor
from oarlock.runtime.routines import Routine
from oarlock.runtime.static import Identity, Recording, Slot, StaticVariable, Step, append

_EAGER_VIEW_CALLS = frozenset(("as_complex", "as_real", "diagonal", "tensor_split"))
"""These may return views in eager mode, although they are recorded as copies."""
_EAGER_IDENTITY_CALLS = frozenset(("_cartesian_prod", "expand", "rot90"))
"""These may return their argument in eager mode when they change nothing."""


class Untraceable(UnsupportedError):
    """One program would not do what the function does."""


def get_layout(tensor: EagerTensor) -> tuple[Any, ...]:
    array = tensor._array
    return array.ctypes.data, array.shape, array.strides


class ViewOrigin(NamedTuple):
    """The call that created a view of `base`, which is a variable or an eager tensor."""

    call: Flat
    base: Any
    base_slot: Slot | None
    is_exact: bool
    """Calling `call` on `base` alone gives what eager mode returns."""
    result_index: int
    is_recorded: bool

    def is_replayable(self, view: StaticVariable) -> bool:
        is_base_unchanged = self.base_slot is None or self.base._slot is self.base_slot
        return self.is_exact and view._slot is view._first and is_base_unchanged

    def get_recreator(self) -> Callable[[Any], Any]:
        """A function that creates the same view of an eager tensor."""
        if self.call.name == detach.name:
            return lambda base: base.detach()
        return partial(_create_view, self.call, self.result_index, self.is_recorded, {})


def _create_view(
    call: Flat, index: int, is_recorded: bool, routines: dict[Flat, Routine], base: EagerTensor
) -> Any:
    if call not in routines:
        routines[call] = Routine(call, [base._held], True)
    with eager.recording_set(is_recorded):
        return eager.run(routines[call], [base], [base._held])[index]


class Capture(Recording):
    """Each eager tensor that the function uses becomes an input. Writes to tensors become new values."""

    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[int, tuple[EagerTensor, StaticVariable]] = {}
        self.supplied: dict[Slot, EagerTensor] = {}
        self.written: dict[object, tuple[EagerTensor, StaticVariable]] = {}
        """By storage."""
        self.peeked: dict[int, EagerTensor] = {}
        """The eager tensors whose elements Python has read."""
        self.view_origins: dict[StaticVariable, ViewOrigin] = {}
        self.modified_in_place: set[object] = set()
        """The storages in `written` that an in-place operator wrote, as opposed to `set_value`."""
        self.has_control_flow = False
        self._result_slots: list[Slot] = []
        self._variables_by_storage: dict[object, list[StaticVariable]] = {}
        self._views: dict[StaticVariable, list[StaticVariable]] = {}
        self._stale: set[StaticVariable] = set()
        self._changed: set[StaticVariable] = set()

    def peek(self, tensor: EagerTensor) -> None:
        if tensor._storage in self.written:
            raise Untraceable("Python reads a tensor that the function has changed")
        self.peeked[id(tensor)] = tensor

    def refuse(self, reason: str) -> None:
        raise Untraceable(reason)

    def decide(self, variable: StaticVariable) -> bool:
        if (known := self.current(variable).sketch.data) is None:
            raise Untraceable("Python branches on a tensor's value")
        return bool(known.item())

    def variable_of(self, tensor: EagerTensor) -> StaticVariable:
        if tensor._storage in self.written:
            target, variable = self.written[tensor._storage]
            if tensor.port() or get_layout(target) != get_layout(tensor):
                raise Untraceable("a tensor is used after one that shares its memory was changed")
            return variable
        if id(tensor) not in self.tensors:
            variable = self.taken_in(tensor)
            self.tensors[id(tensor)] = tensor, variable
            self._views[variable] = self._variables_by_storage.setdefault(tensor._storage, [])
            self._views[variable].append(variable)
        return self.tensors[id(tensor)][1]

    def taken_in(self, tensor: EagerTensor) -> StaticVariable:
        spec = TensorSpec(f"tensor {len(self.supplied)}", tensor._array.shape, tensor._array.dtype)
        variable: StaticVariable = StaticVariable.supplied(spec, stops=not tensor.port())
        self.supplied[variable._slot] = tensor
        return variable

    def record(self, call: Flat, tensors: Sequence[Any], views: bool) -> list[Any]:
        inputs = [x if isinstance(x, StaticVariable) else self.variable_of(x) for x in tensors]
        results = append(call, inputs)
        if not self.assigned:
            self._result_slots += [result._slot for result in results]
        for index, result in enumerate(results):
            if not eager.recording.get():
                result._slot.stops, result._slot.tracked, result._needs_gradient = True, False, False
            is_no_op = bool(inputs) and result._slot.sketch is inputs[0]._slot.sketch
            if views or call.name in _EAGER_VIEW_CALLS or (is_no_op and call.name in _EAGER_IDENTITY_CALLS):
                is_exact = views and len(tensors) == 1 and not is_no_op
                result._slot.port.record.is_view = True
                self._views[result] = self._views.setdefault(inputs[0], [inputs[0]])
                self._views[result].append(result)
                base_slot = inputs[0]._slot if inputs[0] is tensors[0] else None
                self.view_origins[result] = ViewOrigin(
                    call, tensors[0], base_slot, is_exact, index, eager.recording.get()
                )
        return results

    def tracks(self, inputs: Sequence[Slot]) -> bool:
        """It is called once for each branch or loop."""
        self.has_control_flow = True
        return eager.recording.get() and super().tracks(inputs)

    def get_view_root(self, tensor: Any) -> Any:
        while isinstance(tensor, StaticVariable) and tensor in self.view_origins:
            tensor = self.view_origins[tensor].base
        return tensor

    def find_random_slots(self, excluded_steps: Container[Step]) -> list[Slot]:
        """The results of the steps that draw random numbers."""
        return [
            slot
            for slot in self._result_slots
            if isinstance(step := slot.port.record, Step)
            and step not in excluded_steps
            and any(node.op is draw for node in ordered([slot.sketch], stop=[x.sketch for x in step.inputs]))
        ]

    def current(self, variable: StaticVariable) -> Slot:
        if variable in self._stale:
            raise Untraceable("a tensor is used after one that may share its memory was changed")
        return variable._slot

    def write(self, target: Any, source: Any) -> None:
        variable = target if isinstance(target, StaticVariable) else self.variable_of(target)
        step = source._slot.port.record if isinstance(source, StaticVariable) else None
        if variable is not target and isinstance(step, Step) and variable._slot in step.inputs:
            self.modified_in_place.add(target._storage)
        (new,) = self.record(Identity(), [source], views=False)
        if variable._needs_gradient and not eager.recording.get():
            raise Untraceable("a tensor that needs a gradient is changed under no_grad")
        if variable._slot.spec and variable._needs_gradient:
            raise Untraceable("an argument or a parameter that needs a gradient is changed in place")
        super().write(variable, new)
        self._stale.update(view for view in self._views.get(variable, ()) if view is not variable)
        self._changed.add(variable)
        if variable is not target:
            if new._slot.sketch.type != (target._array.shape, target._array.dtype):
                raise Untraceable("a tensor from outside changes its shape or its type")
            self.written[target._storage] = target, variable

    def has_changed(self, variable: StaticVariable) -> bool:
        return variable in self._changed or variable in self._stale

    def updates(self) -> list[tuple[EagerTensor, Slot]]:
        """Each eager tensor that the function writes to, and its last value."""
        for tensor, variable in self.tensors.values():
            if self.has_changed(variable) and tensor._storage not in self.written:
                raise Untraceable("a tensor from outside is changed through a view")
        return [(tensor, self.current(variable)) for tensor, variable in self.written.values()]
