"""Checks before each call that a trace is still valid, and fetches the tensors that it reads."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, compress
from operator import attrgetter, call, eq, is_, not_
from typing import Any

from oarlock.paddle.jit.locations import Location, Structure, is_eager_tensor, is_equivalent
from oarlock.paddle.jit.state import BULK_CONTAINER_TYPES, StateSnapshot
from oarlock.runtime.eager import EagerTensor


def get_tensor_signature(tensor: EagerTensor) -> tuple[Any, ...]:
    """What a trace depends on, apart from the elements."""
    return type(tensor), tensor._held.shape, tensor._held.dtype, tensor.port() is None


def _get_alias_pattern(items: Iterable[Any]) -> list[int]:
    """For each item, the index of its last occurrence."""
    ids = list(map(id, items))
    return list(map(dict(zip(ids, range(len(ids)), strict=True)).__getitem__, ids))


def _get_memory_layout(tensors: Sequence[EagerTensor], aliases: list[int]) -> list[Any]:
    """For each tensor that shares a storage with another: both indices, its offset, and both strides."""
    pattern = _get_alias_pattern(map(attrgetter("_storage"), tensors))
    if pattern == aliases:
        return []
    arrays = [tensor._held for tensor in tensors]
    return [
        (index, last, x.ctypes.data - arrays[last].ctypes.data, x.strides, arrays[last].strides)
        for index, (x, last) in enumerate(zip(arrays, pattern, strict=True))
        if index != last
    ]


def _contains_tensor(value: Any) -> bool:
    return is_eager_tensor(value) or (issubclass(type(value), tuple) and any(map(_contains_tensor, value)))


def _get_tuple_signature(value: Any) -> Any:
    return (type(value), len(value)) if issubclass(type(value), tuple) else None


class _ItemChecks:
    """Reads each location and structure. It accepts an equivalent value, and another tensor in place of a tensor."""

    def __init__(self, locations: Iterable[Location], structures: Sequence[Structure]) -> None:
        self.tensors: list[EagerTensor] = []
        self._structure_readers = [structure.read for structure in structures]
        self._structures = [structure.value for structure in structures]
        self._value_readers: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        self._tensor_readers: list[Callable[[], Any]] = []
        self._tuple_checks: list[tuple[Callable[[], Any], Any]] = []
        for location in locations:
            self._add_value(location.read, location.value)

    def _add_value(self, read: Callable[[], Any], value: Any) -> None:
        if is_eager_tensor(value):
            self._tensor_readers.append(read)
            self.tensors.append(value)
        elif _contains_tensor(value):
            self._tuple_checks.append((read, _get_tuple_signature(value)))
            for index, item in enumerate(value):
                self._add_value(lambda index=index: read()[index], item)  # type: ignore[misc]
        else:
            self._value_readers.append(read)
            self._values.append(value)

    def read_tensors(self) -> list[EagerTensor] | None:
        """The current counterparts of `tensors`, or None if another value has changed."""
        if not all(map(eq, map(call, self._structure_readers), self._structures)):
            return None
        if any(_get_tuple_signature(read()) != signature for read, signature in self._tuple_checks):
            return None
        values = list(map(call, self._value_readers))
        if not all(map(is_, values, self._values)) and not all(map(is_equivalent, values, self._values)):
            return None
        tensors = list(map(call, self._tensor_readers))
        return tensors if all(map(is_eager_tensor, tensors)) else None


class _BulkCheck:
    """Tests in a few native calls that containers and instances still refer to the very same objects."""

    def __init__(self, owners: Sequence[Any]) -> None:
        self._owners = owners
        self._containers = [owner for owner in owners if type(owner) in BULK_CONTAINER_TYPES]
        # `gc.get_referents` omits the string keys of a plain dict.
        self._dicts = [owner for owner in owners if type(owner) is dict and owner]
        self._lengths, self._referents = list(map(len, self._containers)), self._list_referents()

    def _list_referents(self) -> list[Any]:
        referents = gc.get_referents(*self._owners)
        referents.extend(chain.from_iterable(self._dicts))
        return referents

    def is_unchanged(self) -> bool:
        referents = self._list_referents()
        return (
            len(referents) == len(self._referents)
            and all(map(is_, referents, self._referents))
            and list(map(len, self._containers)) == self._lengths
        )


class _StateCheck:
    """Checks the `stable_owners` in bulk, and all other state item by item."""

    def __init__(self, snapshot: StateSnapshot, stable_owners: Sequence[Any]) -> None:
        owner_ids = set(map(id, stable_owners))
        self._bulk_check = _BulkCheck(stable_owners)
        self._owner_checks = [(owner, _BulkCheck([owner])) for owner in stable_owners]
        self._item_checks = _ItemChecks(
            [location for location in snapshot.locations if id(location.owner) not in owner_ids],
            [structure for structure in snapshot.structures if id(structure.owner) not in owner_ids],
        )
        is_volatile = [
            id(location.owner) not in owner_ids
            for location in snapshot.locations
            if _contains_tensor(location.value)
            for _ in _ItemChecks([location], []).tensors
        ]
        self._volatile_indices = list(compress(range(len(is_volatile)), is_volatile))

    def has_changed_owner(self) -> bool:
        return not self._bulk_check.is_unchanged()

    def list_unchanged_owners(self) -> list[Any]:
        return [owner for owner, check in self._owner_checks if check.is_unchanged()]

    def read_tensors(self, initial_tensors: Sequence[EagerTensor]) -> list[EagerTensor] | None:
        if (volatile_tensors := self._item_checks.read_tensors()) is None:
            return None
        tensors = list(initial_tensors)
        for index, tensor in zip(self._volatile_indices, volatile_tensors, strict=True):
            tensors[index] = tensor
        return tensors


class Guard:
    """A tensor is identified by its location, so it can be replaced by another of the same signature."""

    def __init__(self, snapshot: StateSnapshot, arguments: Sequence[EagerTensor]) -> None:
        self._snapshot, self._full_check = snapshot, _ItemChecks(snapshot.locations, snapshot.structures)
        items: list[Location | Structure] = [*snapshot.locations, *snapshot.structures]
        owners = {id(item.owner): item.owner for item in items}
        self._fast_check = _StateCheck(snapshot, [owner for owner in owners.values() if owner is not None])
        self.tensors = [*arguments, *self._full_check.tensors]
        """The arguments, then the tensors in the state, as they were when the function was traced."""
        self._signatures = list(map(get_tensor_signature, self._full_check.tensors))
        self._aliases = _get_alias_pattern(self.tensors)
        self._memory_layout: list[Any] | None = None
        self._attribute_owners = self._find_attribute_owners(self.tensors)
        self._elements: list[tuple[int, bytes]] = []

    def _find_attribute_owners(self, tensors: Sequence[Any]) -> list[tuple[int, int]]:
        """The index and id of each tensor with an instance attribute that the function names."""
        has_attribute = map(not_, map(self._snapshot.user_names.isdisjoint, map(vars, tensors)))
        return list(compress(enumerate(map(id, tensors)), has_attribute))

    def require_elements(self, index: int) -> None:
        """Makes the guard fail when the elements of `tensors[index]` change."""
        self._elements.append((index, self.tensors[index]._held.tobytes()))

    def require_memory_layout(self) -> None:
        """Makes the guard fail when `tensors` share memory in another way."""
        self._memory_layout = _get_memory_layout(self.tensors, self._aliases)

    def _read_state_tensors(self) -> list[EagerTensor] | None:
        check = self._fast_check
        if not check.has_changed_owner():
            return check.read_tensors(self._full_check.tensors)
        if (tensors := self._full_check.read_tensors()) is not None:
            # The change is harmless and likely to recur, as with an unused counter or a replaced tensor.
            self._fast_check = _StateCheck(self._snapshot, check.list_unchanged_owners())
        return tensors

    def fetch_tensors(self, arguments: Sequence[EagerTensor]) -> list[EagerTensor] | None:
        """The current counterparts of `tensors`, or None if the trace is not valid for this call."""
        state_tensors = self._read_state_tensors()
        if state_tensors is None or list(map(get_tensor_signature, state_tensors)) != self._signatures:
            return None
        tensors = [*arguments, *state_tensors]
        is_valid = (
            _get_alias_pattern(tensors) == self._aliases
            and (
                self._memory_layout is None
                or _get_memory_layout(tensors, self._aliases) == self._memory_layout
            )
            and self._find_attribute_owners(tensors) == self._attribute_owners
            and all(tensors[index]._held.tobytes() == elements for index, elements in self._elements)
        )
        return tensors if is_valid else None
