"""An unpickler that never imports or calls what a file names. It calls the constructors in a table instead."""

from __future__ import annotations

import enum
import pickle
from collections import deque
from collections.abc import Callable
from typing import IO, Any, NoReturn

from oarlock.errors import ModelError


class Global:
    """Represents a name in the file. It is not callable, so only the unpickler can reach `construct`."""

    __slots__ = ("construct", "name", "target")

    def __init__(self, name: str, construct: Callable[..., Any] | None = None, target: Any = None) -> None:
        """`target` is the class that the name refers to, for constructors that take a class as an argument."""
        self.name, self.construct, self.target = name, construct, target


class Deferred:
    """A constructor's result for an object that is created from its state, by the BUILD opcode."""

    __slots__ = ("create", "value")

    def __init__(self, create: Callable[[Any], Any]) -> None:
        self.create, self.value = create, None


class Mutable:
    """A constructor's result for an object that exists already, and that BUILD may update."""

    __slots__ = ("set_state", "value")

    def __init__(self, value: Any, set_state: Callable[[Any, Any], None]) -> None:
        self.value, self.set_state = value, set_state


def raise_forbidden_global(name: str) -> NoReturn:
    raise ModelError(f"it asks to call {name!r:.160}, which is not a type that a checkpoint may hold")


def check_type(value: Any, *expected_types: type) -> Any:
    """Returns `value`. Subclasses do not pass."""
    if type(value) not in expected_types:
        names = " or ".join(expected.__name__ for expected in expected_types)
        raise TypeError(f"expected {names}, got {type(value).__name__}")
    return value


class _Memo(dict[int, Any]):
    def __getitem__(self, index: int) -> Any:
        value = super().__getitem__(index)
        if type(value) is not Deferred:
            return value
        if value.value is None:
            raise ModelError("it holds an array or dtype that contains itself")
        return value.value


class RestrictedUnpickler(pickle._Unpickler):
    """Extends the unpickler in Python, since the one in C fills gigabytes of memory when a few bytes ask it to.

    `resolve_global(module, name)` returns a `Global`, or a harmless constant such as the class `list`. `constructors`
    has the constructor of each such class that the file may call.
    """

    stack: list[Any]
    metastack: list[list[Any]]

    def __init__(
        self,
        file: IO[bytes],
        resolve_global: Callable[[str, str], Any],
        constructors: dict[type, Callable[..., Any]],
    ) -> None:
        super().__init__(file, encoding="latin1")
        self.memo = _Memo()
        self._resolve_global, self._constructors = resolve_global, constructors
        self._mutable_objects: dict[int, Mutable] = {}

    def find_class(self, module: str, name: str) -> Any:
        return self._resolve_global(module, name)

    def _load_call(self) -> None:
        arguments, callee = check_type(self.stack.pop(), tuple), self.stack.pop()
        if type(callee) is Global:
            name, construct = callee.name, callee.construct
        else:
            name, construct = check_type(callee, type).__name__, self._constructors.get(callee)
        result = construct(*arguments) if construct else raise_forbidden_global(name)
        if type(result) is Mutable:
            self._mutable_objects[id(result.value)] = result
            result = result.value
        self.stack.append(result)

    def _load_build(self) -> None:
        state, instance = self.stack.pop(), self.stack[-1]
        if type(instance) is Deferred:
            self.stack[-1] = instance.value = instance.create(state)
        elif id(instance) in self._mutable_objects:
            self._mutable_objects[id(instance)].set_state(instance, state)
        else:
            raise ModelError("it tries to change a function, a class or an immutable value")

    def _load_bytearray(self) -> None:
        """The standard handler allocates the declared size before it reads."""
        _STANDARD_HANDLERS[pickle.BINBYTES8[0]](self)
        self.stack[-1] = bytearray(self.stack[-1])

    def _load_readonly_buffer(self) -> None:
        """Array data is always copied, so the flag has no effect."""


_STANDARD_HANDLERS: dict[int, Callable[[Any], None]] = pickle._Unpickler.dispatch


def _restrict_container(
    opcode: bytes, stack_index: int | None, *container_types: type
) -> Callable[[Any], None]:
    """The standard handlers call methods of any object. `stack_index` is None for a container below a MARK."""

    def load_items(unpickler: RestrictedUnpickler) -> None:
        container = unpickler.metastack[-1][-1] if stack_index is None else unpickler.stack[stack_index]
        if not isinstance(container, container_types) or isinstance(container, enum.Enum):
            raise TypeError(f"items cannot be added to {type(container).__name__}")
        _STANDARD_HANDLERS[opcode[0]](unpickler)

    return load_items


def _reject_opcode(unpickler: RestrictedUnpickler) -> None:
    raise ModelError(
        "it asks to call a class through INST, OBJ, NEWOBJ_EX or EXT, which a checkpoint may not use"
    )


_HANDLERS: dict[bytes, Callable[[Any], None]] = {
    pickle.REDUCE: RestrictedUnpickler._load_call,
    pickle.NEWOBJ: RestrictedUnpickler._load_call,
    pickle.BUILD: RestrictedUnpickler._load_build,
    pickle.BYTEARRAY8: RestrictedUnpickler._load_bytearray,
    pickle.READONLY_BUFFER: RestrictedUnpickler._load_readonly_buffer,
    pickle.APPEND: _restrict_container(pickle.APPEND, -2, list, deque),
    pickle.APPENDS: _restrict_container(pickle.APPENDS, None, list, deque),
    pickle.SETITEM: _restrict_container(pickle.SETITEM, -3, dict),
    pickle.SETITEMS: _restrict_container(pickle.SETITEMS, None, dict),
    pickle.ADDITEMS: _restrict_container(pickle.ADDITEMS, None, set),
    **dict.fromkeys(
        [pickle.INST, pickle.OBJ, pickle.NEWOBJ_EX, pickle.EXT1, pickle.EXT2, pickle.EXT4], _reject_opcode
    ),
}
RestrictedUnpickler.dispatch = _STANDARD_HANDLERS | {
    opcode[0]: handler for opcode, handler in _HANDLERS.items()
}
