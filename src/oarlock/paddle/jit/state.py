"""A snapshot of the Python state that a traced function can reach, taken before the function uses it.

An attribute is included once executed code names it, and a container is included in full. That is a superset of
what the function reads and writes.
"""

from __future__ import annotations

import gc
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oarlock.paddle.jit import purity
from oarlock.paddle.jit.locations import (
    MISSING,
    Change,
    Location,
    Structure,
    get_instance_dict,
    is_eager_tensor,
    is_variable,
    read_array,
    read_cell,
    read_slot,
    refill_container,
    restore_array,
    write_attribute,
    write_item,
    write_slot,
)
from oarlock.runtime.eager import EagerTensor

MAX_CONTAINER_LENGTH = 20_000
MAX_ARRAY_BYTES = 1 << 24
MAX_LOCATION_COUNT = 200_000
"""Beyond these limits, checking a guard would cost more than compilation saves."""

BULK_CONTAINER_TYPES = (dict, OrderedDict, list, set)
"""`gc.get_referents` lists the items of these types."""

_IMPLICIT_NAMES = ("_parameters", "_sub_layers", "_buffers", "_value_")
"""`Layer` and `Enum` read these attributes in code that is not observed."""
_SCALAR_TYPES = frozenset((bool, int, float, complex, str, bytes, types.NoneType))
_CONTAINER_TYPES = (tuple, list, deque, bytearray, set, frozenset, dict, OrderedDict)
_IMMUTABLE_TYPE_FLAG = 1 << 8
"""`Py_TPFLAGS_IMMUTABLETYPE`."""
_NATIVE_FIELDS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinFunctionType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
    defaultdict: ("default_factory",),
}


class _Namespace(NamedTuple):
    live: Mapping[str, Any]
    initial: dict[str, Any]
    write: Callable[[str, Any], None]


class _NameIndex:
    """Holds each location until executed code names it."""

    def __init__(self, add_location: Callable[[Location], None]) -> None:
        self.names: set[str] = set()
        self.includes_all = False
        self._add_location = add_location
        self._pending: defaultdict[str, dict[int, Location]] = defaultdict(dict)
        self._names_by_owner: defaultdict[int, list[str]] = defaultdict(list)

    def includes(self, name: str) -> bool:
        return name in self.names or (self.includes_all and not name.startswith("__"))

    def register(self, owner: Any, location: Location) -> None:
        if self.includes(location.name):
            self._add_location(location)
        else:
            self._pending[location.name][id(owner)] = location
            self._names_by_owner[id(owner)].append(location.name)

    def add_names(self, names: Iterable[str]) -> None:
        for name in names:
            self.names.add(name)
            for location in self._pending.pop(name, {}).values():
                self._add_location(location)

    def add_all_names(self) -> None:
        self.includes_all = True
        self.add_names([name for name in self._pending if self.includes(name)])

    def add_owner(self, owner: Any) -> None:
        for name in self._names_by_owner.pop(id(owner), ()):
            if not name.startswith("__") and (location := self._pending[name].pop(id(owner), None)):
                self._add_location(location)


class StateSnapshot:
    def __init__(self) -> None:
        self.locations: list[Location] = []
        self.structures: list[Structure] = []
        self.objects: dict[int, Any] = {}
        """Each reached object by its id."""
        self.impurities: list[str] = []
        """The names of reached objects whose state or effects cannot be guarded."""
        self.global_dict_ids: set[int] = set()
        """Identifies the modules of the reached functions."""
        self._reads_simple_namespaces = False
        self._queue: list[Location] = []
        self._namespaces: list[_Namespace] = []
        self._seen_globals: set[tuple[int, str]] = set()
        self._hidden_state_by_type: dict[type, bool] = {}
        self._attributes, self._module_attributes, self._library_attributes = (
            _NameIndex(self._queue.append) for _ in range(3)
        )
        self._attributes.add_names(_IMPLICIT_NAMES)

    @property
    def user_names(self) -> set[str]:
        """The attribute names in executed code outside Oarlock."""
        return self._library_attributes.names

    def add_root(self, item: Any) -> None:
        self._add_constant("an argument", item)
        self._drain_queue()

    def add_global(self, scope: dict[str, Any], builtins: dict[str, Any], name: str) -> None:
        for mapping in (scope,) if name in scope else (scope, builtins):
            if (id(mapping), name) not in self._seen_globals:
                self._seen_globals.add((id(mapping), name))
                self._queue.append(self._locate_item(name, mapping, name))
        self._drain_queue()

    def add_names(self, names: Iterable[str], is_user_code: bool) -> None:
        self._attributes.add_names(names)
        if is_user_code:
            self._module_attributes.add_names(names)
            self._library_attributes.add_names(names)
        self._drain_queue()

    def add_all_names(self) -> None:
        """For code that computes an attribute's name."""
        self._attributes.add_all_names()
        self._module_attributes.add_all_names()
        self._drain_queue()

    def add_all_attributes(self, item: Any) -> None:
        if id(item) in self.objects:
            for owner in (item, *type(item).__mro__):
                self._attributes.add_owner(owner)
            self._drain_queue()

    def add_simple_namespaces(self) -> None:
        """For code that may compare or format a `SimpleNamespace`, which reads all its attributes natively."""
        if self._reads_simple_namespaces:
            return
        self._reads_simple_namespaces = True
        for item in list(self.objects.values()):
            if issubclass(type(item), types.SimpleNamespace):
                self.add_all_attributes(item)

    def find_changes(self) -> list[Change]:
        changes = [
            Change(structure.name, structure.restore, value)
            for structure in self.structures
            if structure.restore and (value := structure.read()) != structure.value
        ]
        changes += [
            Change(location.name, partial(location.write, location.value), value, location)
            for location in self.locations
            if location.write and (value := location.get_current_value()) is not location.value
        ]
        # Other entries are left alone, since only another thread can have changed them.
        return changes + [
            Change(name, partial(namespace.write, name, MISSING), value)
            for namespace in self._namespaces
            for name, value in list(namespace.live.items())
            if name not in namespace.initial and (self._attributes.includes(name) or is_variable(value))
        ]

    def roll_back(self) -> list[Change]:
        changes = self.find_changes()
        for change in changes:
            change.undo()
        return changes

    def _drain_queue(self) -> None:
        while self._queue:
            location = self._queue.pop()
            self.locations.append(location)
            if len(self.locations) > MAX_LOCATION_COUNT:
                self._queue.clear()
                self.impurities.append(f"more than {MAX_LOCATION_COUNT} Python values")
            else:
                self._add_object(location.name, location.value)

    def _add_constant(self, name: str, item: Any) -> None:
        if type(item) not in _SCALAR_TYPES:
            self._queue.append(Location(name, item, lambda: item))

    def _locate_item(self, name: str, mapping: dict[Any, Any], key: Any, owner: Any = None) -> Location:
        read = partial(dict.get, mapping, key, MISSING)
        return Location(name, read(), read, partial(write_item, mapping, key), owner)

    def _add_object(self, name: str, item: Any) -> None:
        cls = type(item)
        if cls in _SCALAR_TYPES or item is MISSING or id(item) in self.objects or is_variable(item):
            return
        self.objects[id(item)] = item
        if impurity := purity.describe_impurity(item):
            self.impurities.append(impurity)
        elif is_eager_tensor(item):
            self._add_tensor(item)
        elif issubclass(cls, types.ModuleType):
            self._add_module(item)
        elif issubclass(cls, type):
            self._add_class(item)
        elif cls is types.FunctionType:
            self._add_function(item)
        else:
            self._add_instance(name, item)

    def _add_tensor(self, tensor: Any) -> None:
        """Only attributes that the user added are Python state. The guard checks the rest."""
        for name in vars(tensor):
            self._library_attributes.register(tensor, self._locate_item(name, vars(tensor), name))
        initial = {**vars(EagerTensor), **vars(tensor)}
        self._namespaces.append(_Namespace(vars(tensor), initial, partial(write_item, vars(tensor))))

    def _add_module(self, module: types.ModuleType) -> None:
        module_name = vars(module).get("__name__", "")
        tests = purity.is_library_module, purity.is_trusted_module, purity.is_standard_module
        if not any(test(module_name) for test in tests):
            self.global_dict_ids.add(id(vars(module)))
            self._add_namespace(module, vars(module), self._module_attributes)
            return
        for name in list(vars(module)):
            self._library_attributes.register(module, self._locate_item(name, vars(module), name))
        if module is np:
            # NumPy imports this submodule on first use.
            self._library_attributes.register(np.random, Location("random", np.random, lambda: np.random))

    def _add_class(self, cls: type) -> None:
        module_name = purity.get_module_name(cls)
        if purity.is_library_module(module_name) and not purity.is_api_module(module_name):
            return
        if purity.is_trusted_module(module_name) or cls.__flags__ & _IMMUTABLE_TYPE_FLAG:
            return
        self._add_namespace(cls, vars(cls), self._attributes)
        for name, member in vars(cls).items():
            # The interpreter calls special methods without naming them.
            if name.startswith("__") and type(member) in (
                types.FunctionType,
                staticmethod,
                classmethod,
                property,
            ):
                self._attributes.add_names([name])
        self._queue.append(Location("__bases__", cls.__bases__, partial(getattr, cls, "__bases__")))
        self._add_constant(cls.__name__, type(cls))

    def _add_function(self, function: types.FunctionType) -> None:
        module_name = purity.get_module_name(function)
        is_library, is_trusted = purity.is_library_module(module_name), purity.is_trusted_module(module_name)
        if is_library and not purity.is_api_module(module_name):
            return
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            location = Location(
                name,
                read_cell(cell),
                partial(read_cell, cell),
                partial(write_attribute, cell, "cell_contents"),
            )
            if not is_trusted:
                self._attributes.register(cell, location)
            elif callable(location.value):
                self._queue.append(location)  # The function that a decorator wraps.
        if is_library or is_trusted:
            return
        self.global_dict_ids.add(id(function.__globals__))
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            read = partial(getattr, function, name)
            self._queue.append(Location(name, read(), read, partial(setattr, function, name)))
        self._add_namespace(function, vars(function), self._attributes)

    def _add_namespace(self, owner: Any, live: Any, index: _NameIndex) -> None:
        write = partial(write_attribute, owner) if isinstance(owner, type) else partial(write_item, live)
        namespace = _Namespace(live, dict(live), write)
        self._namespaces.append(namespace)
        container = live if type(live) is dict else None
        self.structures.append(Structure("attributes", tuple(live), partial(tuple, live), None, container))
        for name, value in namespace.initial.items():
            read = partial(live.get, name, MISSING)
            index.register(owner, Location(name, value, read, partial(write, name), container))

    def _add_instance(self, name: str, item: Any) -> None:
        cls = type(item)
        module_name, attributes = purity.get_module_name(cls), get_instance_dict(item)
        if module_name == "logging":
            return None  # The observer detects each call of a logger.
        if purity.is_library_module(module_name):
            if attributes and "__wrapped__" in attributes:
                return self._add_constant(name, attributes["__wrapped__"])
            if not purity.is_api_module(module_name):
                return self._add_contents(name, item)
        if cls not in self._hidden_state_by_type:
            self._hidden_state_by_type[cls] = purity.has_hidden_state(cls)
        if self._hidden_state_by_type[cls]:
            return self.impurities.append(f"{name!r} of type {cls.__name__}")
        if purity.is_trusted_module(module_name) and callable(item):
            # A wrapper, such as a `contextmanager` decorator, which creates a new generator for each call.
            for key, value in (attributes or {}).items():
                if key == "__wrapped__" or not (key.startswith("__") or type(value) is types.GeneratorType):
                    self._queue.append(self._locate_item(key, vars(item), key))
            return None
        self._add_contents(name, item)
        for base in cls.__mro__:
            for field in _NATIVE_FIELDS.get(base, ()):
                # The `__self__` of a built-in function is its module, which the function does not expose.
                if not issubclass(type(value := getattr(item, field)), types.ModuleType):
                    self._add_constant(name, value)
            for slot, member in vars(base).items() if "__slots__" in vars(base) else ():
                if type(member) is types.MemberDescriptorType:
                    read = partial(read_slot, member, item)
                    self._attributes.register(
                        item, Location(slot, read(), read, partial(write_slot, member, item))
                    )
        if not cls.__flags__ & _IMMUTABLE_TYPE_FLAG:
            self._queue.append(
                Location(
                    "__class__", cls, partial(type, item), partial(write_attribute, item, "__class__"), item
                )
            )
        if attributes is not None and attributes is not item:
            read = partial(object.__getattribute__, item, "__dict__")
            self.locations.append(
                Location("__dict__", attributes, read, partial(write_attribute, item, "__dict__"), item)
            )
            self._add_namespace(item, attributes, self._attributes)
            if self._reads_simple_namespaces and issubclass(cls, types.SimpleNamespace):
                self._attributes.add_owner(item)
        return None

    def _add_contents(self, name: str, item: Any) -> None:
        cls = type(item)
        if issubclass(cls, np.ndarray):
            if item.dtype.hasobject or item.nbytes > MAX_ARRAY_BYTES:
                self.impurities.append(f"{name!r}, an array of {item.size} elements of {item.dtype}")
            else:
                restore = partial(restore_array, item, item.copy())
                self.structures.append(Structure(name, read_array(item), partial(read_array, item), restore))
        elif issubclass(cls, weakref.ref):
            self._queue.append(
                Location(name, weakref.ref.__call__(item), partial(weakref.ref.__call__, item))
            )
        elif cls is types.MappingProxyType:
            self._add_constant(name, *gc.get_referents(item))
        elif base := next((base for base in cls.__mro__ if base in _CONTAINER_TYPES), None):
            if (length := base.__len__(item)) > MAX_CONTAINER_LENGTH:
                self.impurities.append(f"{name!r}, a {cls.__name__} of {length} items")
            else:
                self._add_items(name, item, base)

    def _add_items(self, name: str, container: Any, base: Any) -> None:
        """It uses the methods of the native `base`, so that no override in a subclass runs."""
        items = list(base.__iter__(container))
        if base is tuple:
            for item in items:
                self._add_object(name, item)
            return
        owner = container if type(container) in BULK_CONTAINER_TYPES else None
        if base in (list, deque, bytearray):
            read: Callable[[], Any] = partial(base.__len__, container)
            self._queue += [
                Location(
                    name,
                    item,
                    partial(base.__getitem__, container, index),
                    partial(base.__setitem__, container, index),
                    owner,
                )
                for index, item in enumerate(items)
            ]
        else:
            read = (
                partial(tuple, container)
                if type(container) is base
                else lambda: tuple(base.__iter__(container))
            )
            for key in items:
                self._add_constant(name, key)
            if any(map(is_eager_tensor, items)):
                read = partial(lambda read_keys: tuple(map(id, read_keys())), read)
            if issubclass(base, dict):
                self._queue += [self._locate_item(name, container, key, owner) for key in items]
                items = list(base.items(container))
        self.structures.append(
            Structure(name, read(), read, partial(refill_container, base, container, items), owner)
        )
