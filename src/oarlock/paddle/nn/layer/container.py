"""Layers that only hold other layers or parameters."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from oarlock.errors import AssertedError, OutOfRangeError
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.parameters import rebind


def _pairs(given: Any) -> Iterable[tuple[str, Any]]:
    if not isinstance(given, Iterable):
        raise AssertedError(f"give a mapping or pairs of a name and a value, got {type(given).__name__}")
    return (
        ((key, given[key]) for key in given)
        if isinstance(given, Mapping | LayerDict | ParameterDict)
        else given
    )


class _Row(Layer):
    """Layers in order, named by their positions unless they were given names."""

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._sub_layers.values())

    def _key(self, index: int | str) -> str:
        if isinstance(index, str):
            return index
        if not -len(self) <= index < len(self):
            raise OutOfRangeError(f"index {index} is out of range for {len(self)} layers")
        return list(self._sub_layers)[index]

    def _renumber(self, layers: list[Any]) -> None:
        self._sub_layers.clear()
        self.extend(layers)

    def append(self, sublayer: Any = None, *, module: Any = None) -> Self:
        self.add_sublayer(str(len(self)), module if sublayer is None else sublayer)
        return self

    def extend(self, sublayers: Iterable[Any] = (), *, modules: Iterable[Any] = ()) -> Self:
        for layer in [*sublayers, *modules]:
            self.append(layer)
        return self

    def insert(self, index: int, sublayer: Any = None, *, module: Any = None) -> Self:
        if not -len(self) <= index <= len(self):
            raise self._bad_position(f"a layer cannot go at {index} among {len(self)}")
        layers = list(self)
        self._renumber([*layers[:index], module if sublayer is None else sublayer, *layers[index:]])
        return self

    _bad_position: type[Exception] = OutOfRangeError


class Sequential(_Row):
    def __init__(self, *layers: Any) -> None:
        super().__init__()
        if len(layers) == 1 and isinstance(layers[0], OrderedDict):
            layers = tuple(layers[0].items())
        named = layers and isinstance(layers[0], list | tuple)
        for name, layer in layers if named else enumerate(layers):
            self.add_sublayer(str(name), layer)

    def __getitem__(self, name: Any) -> Any:
        return type(self)(*list(self)[name]) if isinstance(name, slice) else self._sub_layers[self._key(name)]

    def __setitem__(self, name: int | str, layer: Layer) -> None:
        self.add_sublayer(str(name), layer)

    def __delitem__(self, name: int | str) -> None:
        del self._sub_layers[str(name)]

    def forward(self, input: Any) -> Any:
        for layer in self._sub_layers.values():
            input = layer(input)
        return input


class LayerList(_Row):
    _bad_position = AssertedError

    def __init__(self, sublayers: Iterable[Any] | None = None, *, modules: Iterable[Any] = ()) -> None:
        super().__init__()
        self.extend(modules if sublayers is None else sublayers)

    def __getitem__(self, idx: Any) -> Any:
        return type(self)(list(self)[idx]) if isinstance(idx, slice) else self._sub_layers[self._key(idx)]

    def __setitem__(self, idx: int, sublayer: Layer) -> None:
        self.add_sublayer(self._key(idx), sublayer)

    def __delitem__(self, idx: int | slice) -> None:
        layers = list(self)
        del layers[idx]
        self._renumber(layers)

    def __add__(self, other: Iterable[Any]) -> LayerList:
        return LayerList([*self, *other])

    def __iadd__(self, other: Iterable[Any]) -> Self:
        return self.extend(other)

    def pop(self, key: int | slice) -> Any:
        taken = self[key]
        del self[key]
        return taken


class LayerDict(Layer):
    def __init__(self, sublayers: Any = None, *, modules: Any = ()) -> None:
        super().__init__()
        self.update(modules if sublayers is None else sublayers)

    def __getitem__(self, key: str) -> Any:
        return self._sub_layers[key]

    def __setitem__(self, key: str, sublayer: Layer) -> None:
        self.add_sublayer(key, sublayer)

    def __delitem__(self, key: str) -> None:
        del self._sub_layers[key]

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sub_layers)

    def clear(self) -> None:
        self._sub_layers.clear()

    def pop(self, key: str) -> Any:
        return self._sub_layers.pop(key)

    def keys(self) -> KeysView[str]:
        return self._sub_layers.keys()

    def items(self) -> ItemsView[str, Any]:
        return self._sub_layers.items()

    def values(self) -> ValuesView[Any]:
        return self._sub_layers.values()

    def update(self, sublayers: Any = (), *, modules: Any = ()) -> None:
        for key, layer in (*_pairs(sublayers), *_pairs(modules)):
            self.add_sublayer(key, layer)


class _Parameters(Layer):
    def __getitem__(self, key: int | str) -> Any:
        return self._parameters[str(key)]

    def __len__(self) -> int:
        return len(self._parameters)


class ParameterList(_Parameters):
    def __init__(self, parameters: Iterable[Any] | None = None) -> None:
        super().__init__()
        for parameter in () if parameters is None else parameters:
            self.append(parameter)

    def __setitem__(self, idx: int, param: Any) -> None:
        """As in Paddle, the parameter that is there takes the new elements."""
        rebind(self[idx], param.detach().clone())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parameters.values())

    def append(self, parameter: Any) -> Self:
        self.add_parameter(str(len(self)), parameter)
        return self


class ParameterDict(_Parameters):
    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def __setitem__(self, key: str, param: Any) -> None:
        self.add_parameter(key, param)

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def update(self, parameters: Any) -> None:
        for key, parameter in _pairs(parameters):
            self.add_parameter(key, parameter)
