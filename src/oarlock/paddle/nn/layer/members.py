"""What a layer holds: parameters, buffers and other layers, found as its attributes and by their paths."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, Self

from oarlock.errors import AssertedError, InputError, OperandTypeError
from oarlock.paddle.parameters import is_parameter
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.creation import overwrite
from oarlock.runtime.dispatch import Mode, is_tensor

_TABLES = ("_parameters", "_sub_layers", "_buffers")


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _rebinds_buffer(value: Any) -> bool:
    """As in eager mode, a traced assignment replaces the attribute and leaves the old tensor unchanged."""
    return isinstance(value, Tensor) or (Mode.capturing and not Mode.program.assigned and is_tensor(value))


class Members:
    def __init__(self) -> None:
        self._parameters: dict[str, Any] = OrderedDict()
        self._sub_layers: dict[str, Any] = OrderedDict()
        self._buffers: dict[str, Any] = OrderedDict()
        self._non_persistable_buffer_names_set: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        for table in _TABLES:
            if name in own.get(table, ()):
                return own[table][name]
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__dict__
        holder = next((table for table in _TABLES if name in own.get(table, ())), None)
        if isinstance(getattr(type(self), name, None), property):
            object.__setattr__(self, name, value)
        elif is_parameter(value):
            self._keep("_parameters", name, value)
        elif isinstance(value, Members) and holder != "_parameters":
            self._keep("_sub_layers", name, value)
        elif _rebinds_buffer(value) and holder in (None, "_buffers"):
            self._keep("_buffers", name, value)
            if holder is None:
                self._non_persistable_buffer_names_set.add(name)
        elif holder is None:
            object.__setattr__(self, name, value)
        elif value is None:
            own[holder][name] = None
        elif holder == "_buffers" and is_tensor(value):
            # A static program, a branch or a loop updates the buffer. An activation that is only kept may change size.
            if Mode.capturing:
                Mode.program.refuse(f"it assigns to the attribute {name!r} inside cond or while_loop")
            held = own[holder][name]
            if is_tensor(held) and (held.shape, held.dtype) == (value.shape, value.dtype):
                overwrite(held, value)
            else:
                own[holder][name] = value
        else:
            kind = holder.strip("_").replace("_", "")
            raise OperandTypeError(
                f"{name!r} is one of the layer's {kind}, and cannot become {type(value).__name__}"
            )

    def __delattr__(self, name: str) -> None:
        self._non_persistable_buffer_names_set.discard(name)
        for table in _TABLES:
            if name in vars(self)[table]:
                del vars(self)[table][name]
                return
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for table in _TABLES for name in vars(self)[table])]

    def _keep(self, table: str, name: str, member: Any) -> None:
        own = self.__dict__
        if table not in own:
            raise InputError(f"call super().__init__() before giving {type(self).__name__} its {name!r}")
        for other in (own, *(own[key] for key in _TABLES if key != table)):
            other.pop(name, None)
        own[table][name] = member

    def _register(self, table: str, name: str, member: Any, fits: bool) -> None:
        if not isinstance(name, str) or not (fits or member is None):
            raise OperandTypeError(f"{table[1:]} cannot hold {type(member).__name__} under the name {name!r}")
        if not name or "." in name or (hasattr(self, name) and name not in vars(self)[table]):
            raise KeyError(f"the name must be new to the layer, not empty and without a dot; got {name!r}")
        self._keep(table, name, member)

    def add_parameter(self, name: str, parameter: Any) -> Any:
        self._register("_parameters", name, parameter, is_parameter(parameter))
        return parameter

    def register_buffer(
        self, name: str, tensor: Any, persistable: bool = True, *, persistent: bool = True
    ) -> None:
        """A buffer that is not persistable stays out of `state_dict`."""
        self._register("_buffers", name, tensor, is_tensor(tensor) and not is_parameter(tensor))
        hidden = self._non_persistable_buffer_names_set
        (hidden.discard if persistable and persistent else hidden.add)(name)

    def add_sublayer(self, name: str, sublayer: Any) -> Any:
        if not isinstance(sublayer, Members | None):
            raise AssertedError(f"sublayer {name!r} must be a Layer or None, got {type(sublayer).__name__}")
        self._sub_layers[name] = sublayer
        return sublayer

    def register_parameter(self, name: str, param: Any) -> None:
        self.add_parameter(name, param)

    def add_module(self, name: str, module: Any) -> None:
        self.add_sublayer(name, module)

    register_module = add_module

    @property
    def _modules(self) -> dict[str, Any]:
        return self._sub_layers

    def named_children(self) -> Iterator[tuple[str, Any]]:
        seen = {id(None)}
        for name, layer in self._sub_layers.items():
            if id(layer) not in seen:
                seen.add(id(layer))
                yield name, layer

    def children(self) -> Iterator[Any]:
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self,
        prefix: str = "",
        include_self: bool = False,
        layers_set: set[Any] | None = None,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = set() if layers_set is None else layers_set
        if include_self and self not in seen:
            if remove_duplicate:
                seen.add(self)
            yield prefix, self
        for name, layer in self._sub_layers.items():
            if layer is not None:
                yield from layer.named_sublayers(_joined(prefix, name), True, seen, remove_duplicate)

    def sublayers(self, include_self: bool = False) -> list[Any]:
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        return self.named_sublayers(prefix, True, memo, remove_duplicate)

    def modules(self) -> Iterator[Any]:
        return iter(self.sublayers(include_self=True))

    def apply(self, fn: Callable[[Any], object]) -> Self:
        for layer in self.children():
            layer.apply(fn)
        fn(self)
        return self

    def _named(self, table: str, prefix: str, nested: bool, once: bool) -> Iterator[tuple[str, Any]]:
        seen = {id(None)}
        for path, layer in self.named_sublayers(prefix, True, None, once) if nested else [(prefix, self)]:
            for name, tensor in vars(layer)[table].items():
                if id(tensor) not in seen:
                    if once:
                        seen.add(id(tensor))
                    yield _joined(path, name), tensor

    def named_parameters(
        self,
        prefix: str = "",
        include_sublayers: bool = True,
        remove_duplicate: bool = True,
        *,
        recurse: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        return self._named("_parameters", prefix, include_sublayers and recurse, remove_duplicate)

    def named_buffers(
        self,
        prefix: str = "",
        include_sublayers: bool = True,
        remove_duplicate: bool = True,
        *,
        recurse: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        return self._named("_buffers", prefix, include_sublayers and recurse, remove_duplicate)

    def parameters(self, include_sublayers: bool = True, *, recurse: bool = True) -> list[Any]:
        return [
            tensor for _, tensor in self.named_parameters(include_sublayers=include_sublayers and recurse)
        ]

    def buffers(self, include_sublayers: bool = True, *, recurse: bool = True) -> list[Any]:
        return [tensor for _, tensor in self.named_buffers(include_sublayers=include_sublayers and recurse)]

    def _member(self, table: str, path: str) -> Any:
        parent, _, name = path.rpartition(".")
        found = vars(self.get_sublayer(parent))[table].get(name)
        if found is None:
            raise AttributeError(
                f"{path!r} is not among the {table[1:].replace('_', '')} of {type(self).__name__}"
            )
        return found

    def get_sublayer(self, target: str) -> Any:
        return self._member("_sub_layers", target) if target else self

    def get_parameter(self, target: str) -> Any:
        return self._member("_parameters", target)

    def get_buffer(self, target: str) -> Any:
        return self._member("_buffers", target)

    def set_sublayer(
        self, target: str, layer: Any = None, strict: bool = False, *, module: Any = None
    ) -> None:
        layer = module if layer is None else layer
        if not target or not isinstance(layer, Members):
            raise InputError(f"give a path and a Layer, got {target!r} and {type(layer).__name__}")
        path, _, name = target.rpartition(".")
        parent = self.get_sublayer(path)
        if strict or hasattr(parent, name):
            parent.get_sublayer(name)
        setattr(parent, name, layer)

    get_submodule, set_submodule = get_sublayer, set_sublayer
