"""One trace of a function: its guard, its compiled code, and the replay of its writes and results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from oarlock.paddle import naming, nests
from oarlock.paddle.api import Function
from oarlock.paddle.jit import purity
from oarlock.paddle.jit.guards import Guard, get_tensor_signature
from oarlock.paddle.jit.locations import Change, is_eager_tensor, is_equivalent, is_variable
from oarlock.paddle.jit.observer import Observer
from oarlock.paddle.tensor.classes import Tensor, Variable
from oarlock.runtime import eager, inplace
from oarlock.runtime.capturing import Capture, Untraceable, get_layout
from oarlock.runtime.compiled import Compiled
from oarlock.runtime.static import Mode, Slot, needed, supplies

_VARIABLE_ATTRIBUTES = frozenset(("_slot", "_first", "_needs_gradient", "block", "name"))


class StateChangeError(Untraceable):
    """The function invalidates its own guard. If it only fills a cache, a later call can be traced."""


class _Reference(NamedTuple):
    """An index into one of the lists of tensors that a replay has."""

    table: int
    position: int


_SOURCES, _DERIVED, _OUTPUTS, _VIEWS = range(4)
_Tables = tuple[list[Any], list[Any], list[Any], list[Any]]
_Builder = Callable[[_Tables], Any]


def _get_tensor(reference: _Reference, tables: _Tables) -> Any:
    return tables[reference.table][reference.position]


def _build_nest(template: Any, tables: _Tables) -> Any:
    return nests.map_items(template, lambda build: build(tables))


def _satisfies_guard(old: Any, new: Any) -> bool:
    """Whether the guard of a location that held `old` accepts `new`."""
    if is_eager_tensor(old) and is_variable(new):
        return get_tensor_signature(old) == (Tensor, *new._slot.sketch.type, not new._needs_gradient)
    if is_eager_tensor(old) and is_eager_tensor(new):
        return get_tensor_signature(old) == get_tensor_signature(new)
    if issubclass(type(new), tuple) and type(old) is type(new):
        return len(old) == len(new) and all(map(_satisfies_guard, old, new))
    return is_equivalent(old, new)


def _list_containers(nest: Any) -> list[Any]:
    if not isinstance(nest, dict | list | tuple):
        return []
    return [
        nest,
        *(x for item in (nest.values() if isinstance(nest, dict) else nest) for x in _list_containers(item)),
    ]


class _Execution:
    """Runs the function on variables, and undoes what it did to Python state."""

    def __init__(self, function: Function, arguments: Any) -> None:
        self.capture, self.observer = Capture(), Observer(allows_impurity=False)
        self.snapshot = self.observer.snapshot
        self.argument_tensors = [leaf for leaf in nests.leaves(arguments) if isinstance(leaf, Tensor)]
        self.snapshot.add_root(function)
        for leaf in nests.leaves(arguments):
            if not isinstance(leaf, Tensor):
                self.snapshot.add_root(leaf)
        for container in _list_containers(arguments):
            self.snapshot.add_root(type(container))
            if (attributes := getattr(container, "__dict__", None)) and attributes is not container:
                self.snapshot.add_root(container)
        is_recording, name_counts = eager.recording.get(), naming._Current.generator.ids
        initial_name_counts = name_counts.copy()
        try:
            with Mode.captured_by(self.capture):
                unique_tensors = {id(tensor): tensor for tensor in self.argument_tensors}
                self.variables = {
                    key: self.capture.taken_in(tensor) for key, tensor in unique_tensors.items()
                }
                args, kwargs = self.arguments = nests.mapped(
                    arguments, lambda x: self.variables.get(id(x), x)
                )
                description = nests.described(self.arguments, id)
                self.result = self.observer.run(partial(function, *args, **kwargs))
            if eager.recording.get() != is_recording:
                raise Untraceable("it switches gradient recording for its caller")
        finally:
            self.changes = self.snapshot.roll_back()
            eager.recording.set(is_recording)
            name_counts.clear()
            name_counts.update(initial_name_counts)
        if nests.described(self.arguments, id) != description:
            raise Untraceable("it changes an argument in place")
        self._check_arguments(arguments)
        self._check_changes()

    def _check_arguments(self, arguments: Any) -> None:
        """The function got copies of its arguments, so it must not be able to tell them from the originals."""
        objects, names = self.snapshot.objects, self.snapshot.user_names
        for tensor in self.argument_tensors:
            variable = self.variables[id(tensor)]
            if (
                self.capture.has_changed(variable)
                or variable._slot is not variable._first
                or tensor._storage in self.capture.written
                or vars(variable).keys() != _VARIABLE_ATTRIBUTES
            ):
                raise Untraceable("it changes an argument in place")
            if shared_names := names & vars(tensor).keys():
                raise Untraceable(f"it may use the attribute {min(shared_names)!r} of an argument")
        is_shared = any(
            id(item) in objects for item in (*self.argument_tensors, *_list_containers(arguments))
        )
        if is_shared and self.observer.compares_identity:
            raise Untraceable("it may compare the identity of an argument")
        if self.changes and any(
            id(x) in objects for x in _list_containers(arguments) if not isinstance(x, tuple)
        ):
            raise Untraceable("it may change an argument through another reference")
        if self.observer.compares_types:
            raise Untraceable("it compares the exact type of a tensor")

    def _check_changes(self) -> None:
        for change in self.changes:
            if change.location is None or not _satisfies_guard(change.location.value, change.value):
                raise StateChangeError(
                    f"it assigns to an attribute or to other outer state ({change.name!r}), "
                    "so that each call would need a new trace"
                )


class _ReplayPlanner:
    """Decides where each tensor that outlives the call comes from: the caller, the compiled code, or a view."""

    def __init__(self, execution: _Execution, sources: Sequence[Any]) -> None:
        self.outputs: list[Variable] = []
        self.compares_storages = False
        self.derived: list[_Builder] = []
        """These run before the compiled code, and `views` after it."""
        self.views: list[_Builder] = []
        self._capture, self._sources, self._objects = execution.capture, sources, execution.snapshot.objects
        self._references = {id(x): _Reference(_SOURCES, index) for index, x in enumerate(sources)}
        self._references |= {
            id(variable): self._references[key] for key, variable in execution.variables.items()
        }
        self._seen_containers = set(map(id, _list_containers(execution.arguments)))
        leaves = nests.leaves([execution.result, *(change.value for change in execution.changes)])
        escaping = {id(leaf): leaf for leaf in leaves if is_variable(leaf)}
        self._escape_counts = Counter(id(self._capture.get_view_root(x)) for x in escaping.values())

    def plan_value(self, value: Any) -> _Builder:
        cls = type(value)
        if is_variable(value) or is_eager_tensor(value):
            return partial(_get_tensor, self.plan_tensor(value))
        is_outer = id(value) in self._objects and not issubclass(cls, tuple)
        if is_outer or issubclass(cls, purity.VALUE_TYPES):
            return lambda tables: value
        if not issubclass(cls, dict | list | tuple) or getattr(value, "__dict__", None):
            raise Untraceable(f"it returns an object of type {cls.__name__} that it creates")
        if not issubclass(cls, tuple) and id(value) in self._seen_containers:
            raise Untraceable(f"it returns a {cls.__name__} that has another reference")
        self._seen_containers.add(id(value))
        return partial(_build_nest, nests.map_items(value, self.plan_value))

    def plan_tensor(self, tensor: Any) -> _Reference:
        if id(tensor) not in self._references:
            plan = self._plan_variable if is_variable(tensor) else self._plan_unlocated_tensor
            self._references[id(tensor)] = plan(tensor)
        return self._references[id(tensor)]

    def _add_builder(self, table: int, build: _Builder) -> _Reference:
        builders = self.views if table == _VIEWS else self.derived
        builders.append(build)
        return _Reference(table, len(builders) - 1)

    def _plan_variable(self, variable: Any) -> _Reference:
        self._capture.current(variable)
        if vars(variable).keys() != _VARIABLE_ATTRIBUTES:
            raise Untraceable("it creates a parameter or sets an attribute of a tensor")
        root = self._capture.get_view_root(variable)
        is_shared = is_eager_tensor(root) or root._first.spec or self._escape_counts[id(root)] > 1
        if root is variable or not is_shared:
            self.outputs.append(variable)
            return _Reference(_OUTPUTS, len(self.outputs) - 1)
        view = self._capture.view_origins[variable]
        if not view.is_replayable(variable):
            raise Untraceable("it returns or stores a view that cannot be recreated")
        base, recreate = self.plan_tensor(view.base), view.get_recreator()
        return self._add_builder(_VIEWS, lambda tables: recreate(_get_tensor(base, tables)))

    def _plan_unlocated_tensor(self, tensor: Any) -> _Reference:
        """An eager tensor that the function created: either `detach()` of a source, or a constant."""
        if (index := self.find_source_index(tensor)) is not None:
            return self._add_builder(_DERIVED, lambda tables: tables[_SOURCES][index].detach())
        if tensor.port() or tensor._storage in self._capture.written:
            raise Untraceable("it writes to, or needs the gradient of, a tensor that no guard can locate")
        return self._add_builder(_DERIVED, lambda tables: eager.copied(tensor))

    def find_source_index(self, tensor: Any) -> int | None:
        """The index of the source that is `tensor`, or whose elements it shares."""
        if (reference := self._references.get(id(tensor))) and reference.table == _SOURCES:
            return reference.position
        indices = [index for index, source in enumerate(self._sources) if source._storage is tensor._storage]
        self.compares_storages |= len(indices) > 1
        index = next((i for i in indices if get_layout(self._sources[i]) == get_layout(tensor)), None)
        if indices and index is None:
            raise Untraceable("it uses a view that no guard can locate")
        return index


class Trace:
    def __init__(self, function: Function, arguments: Any) -> None:
        execution = _Execution(function, arguments)
        capture = execution.capture
        self.guard = Guard(execution.snapshot, execution.argument_tensors)
        self._arguments = [leaf for leaf in nests.leaves(arguments) if not isinstance(leaf, Tensor)]
        """The cache key holds their ids, which must not be reused."""
        planner = _ReplayPlanner(execution, self.guard.tensors)
        self._build_result = planner.plan_value(execution.result)
        self._writes = [
            (_get_writer(change), planner.plan_value(change.value)) for change in execution.changes
        ]
        for tensor in capture.peeked.values():
            if (index := planner.find_source_index(tensor)) is not None:
                self.guard.require_elements(index)
        updates = capture.updates()
        if any(variable._needs_gradient for _, variable in capture.written.values()):
            raise Untraceable("it writes what needs a gradient to a tensor from outside")
        if self._writes and capture.has_control_flow:
            raise Untraceable("it assigns to outer state, and uses cond or while_loop")
        returned, updated = list(map(capture.current, planner.outputs)), [slot for _, slot in updates]
        # An unused random tensor still advances the generator.
        returned += capture.find_random_slots(excluded_steps=set(needed(returned + updated, testing=False)))
        inputs = supplies(returned + updated, testing=False)
        if not all(slot in capture.supplied for slot in inputs):
            raise Untraceable("it uses a variable of a static program or of another trace")
        self._inputs = [planner.plan_tensor(capture.supplied[slot]) for slot in inputs]
        self._updates = [
            (
                planner.plan_tensor(target),
                inplace.write if target._storage in capture.modified_in_place else inplace.copy_data,
            )
            for target, _ in updates
        ]
        self._derived, self._views = planner.derived, planner.views
        if updates or planner.compares_storages:
            self.guard.require_memory_layout()
        self._tracked = [x._needs_gradient for x in planner.outputs]
        self._tracked += [False] * (len(returned) - len(planner.outputs))
        self._compiled = (
            _compile(inputs, returned, updated, any(self._tracked)) if returned or updated else None
        )
        self.guard.tensors.clear()  # An argument would keep its whole autograd graph alive.

    def replay(self, sources: list[Any]) -> Any:
        """`sources` is the result of `guard.fetch_tensors`. If the compiled code raises, nothing has been written."""
        tables: _Tables = sources, [], [], []
        tables[_DERIVED].extend(build(tables) for build in self._derived)
        if self._compiled:
            inputs = [tables[table][position] for table, position in self._inputs]
            tables[_OUTPUTS].extend(self._compiled(inputs, self._tracked))
            for (target, update), value in zip(
                self._updates, tables[_OUTPUTS][len(self._tracked) :], strict=True
            ):
                update(_get_tensor(target, tables), value)
        for build in self._views:
            tables[_VIEWS].append(build(tables))
        for write, build in self._writes:
            write(build(tables))
        return self._build_result(tables)


def _get_writer(change: Change) -> Callable[[Any], object]:
    assert change.location and change.location.write
    return change.location.write


def _compile(inputs: list[Slot], returned: list[Slot], updated: list[Slot], needs_gradient: bool) -> Compiled:
    gradient_indices = [index for index, slot in enumerate(inputs) if needs_gradient and not slot.stops]
    return Compiled(inputs, returned + updated, len(returned), gradient_indices, "cpu")
