"""What an operator is.

A primitive is a subclass of `Op` and becomes a node. Any other operator is a plain function that calls
primitives, registered with `spelled`; that is its decomposition.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.errors import OperatorError, UnsupportedError
from oarlock.ir.dims import Dim, Evaluator, Expr, never_negative, symbols_of
from oarlock.ir.dtypes import INDICES, Array, DType, working
from oarlock.ir.graph import Node, TensorType, Value, constant, ordered
from oarlock.ir.guards import premises
from oarlock.ops.samples import Sample
from oarlock.ops.spelling import Legacy, Pir, spelled

FOLD_LIMIT = 1 << 20
"""Constant folding makes no result with more elements than this, unless an input has as many."""


class Op:
    """A primitive. `__call__` takes Paddle's spellings and binds canonical attributes, all that the rest see."""

    name: str
    spellings: tuple[Legacy | Pir, ...] = ()
    samples: Sequence[Sample] = ()
    moves_only = False
    """It copies elements and computes nothing, so it can also rearrange symbolic sizes."""

    def __init__(self) -> None:
        spelled(*self.spellings, samples=self.samples)(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.bind(*args, **kwargs)

    def infer(self, *inputs: Any, **attrs: Any) -> TensorType | list[TensorType]:
        """Checks the operator's rules and gives the types of its results."""
        raise NotImplementedError

    def ref(self, *arrays: Any, **attrs: Any) -> Any:
        """The results in NumPy. 16-bit floats arrive as float32, and results are cast to their types."""
        raise NotImplementedError

    def grad(self, *values: Any, **attrs: Any) -> Any:
        """Takes the result's gradient, the result and the inputs, and gives each input's gradient, in operators.

        Broadcasting is undone by the caller. Without a rule, the decomposition is differentiated.
        """
        return NotImplemented

    def decompose(self, *inputs: Any, **attrs: Any) -> Any:
        """The same results from other operators, for a place that has no kernel for this one."""
        raise UnsupportedError(f"{self.name} has neither a rule for this nor a decomposition")

    def on_sizes(self, *arrays: Any, **attrs: Any) -> Any:
        """The results on object arrays of symbolic sizes, or None where they cannot be had."""
        return self.ref(*arrays, **attrs) if self.moves_only else None

    def evaluate(
        self, arrays: Sequence[Array], attrs: Mapping[str, Any], types: Sequence[TensorType]
    ) -> list[Array]:
        if not self.moves_only:
            arrays = [array.astype(working(array.dtype), copy=False) for array in arrays]
        with np.errstate(all="ignore"):
            results = listed(self.ref(*arrays, **attrs))
            return [np.asarray(r).astype(t.dtype, copy=False) for r, t in zip(results, types, strict=True)]

    def bind(self, *inputs: Value, **attrs: Any) -> Value:
        (result,) = self.bind_all(*inputs, **attrs)
        return result

    def bind_all(self, *inputs: Value, **attrs: Any) -> list[Value]:
        """Applies the operator. Where all its inputs are known, so are its results."""
        node = Node(self, inputs, attrs, tuple(listed(self.infer(*inputs, **attrs))))
        for result in node.types:
            if float in map(type, result.shape):
                raise OperatorError(f"sizes must be integers, got {list(result.shape)}")
        return self._folded(node) or list(node.outputs)

    def _folded(self, node: Node) -> list[Value] | None:
        known = [array for value in node.inputs if (array := known_sizes(value)) is not None]
        if len(known) < len(node.inputs) or symbols_in(node) or premises().guessed:
            return None
        limit = max([FOLD_LIMIT, *(array.size for array in known)])
        if not all(never_negative(limit - value.size) for value in node.outputs):
            return None
        if all(array.dtype != object for array in known):
            return [constant(result) for result in self.evaluate(known, node.attrs, node.types)]
        if any(value.dtype not in INDICES for value in node.inputs + node.outputs):
            return None
        results = self.on_sizes(*(array.astype(object) for array in known), **node.attrs)
        if results is None:
            return None
        return [sizes(r, t.dtype) for r, t in zip(listed(results), node.types, strict=True)]


class Composite(Op):
    """Defined by its decomposition. It is a node so that it can have a kernel or a gradient of its own."""

    def evaluate(
        self, arrays: Sequence[Array], attrs: Mapping[str, Any], types: Sequence[TensorType]
    ) -> list[Array]:
        return interpret([self.decompose(*map(constant, arrays), **attrs)], {}, Evaluator({}))


def listed(results: Any) -> list[Any]:
    return results if isinstance(results, list) else [results]


class Sizes(Op):
    """A small integer tensor made of symbolic sizes, such as the result of `shape`."""

    name = "sizes"

    def __call__(self, elements: object, dtype: DType) -> Value:
        array = np.asarray(elements, object)
        return self.bind(elements=tuple(array.flat), shape=array.shape, dtype=dtype)

    def infer(self, *, elements: tuple[Dim, ...], shape: tuple[int, ...], dtype: DType) -> TensorType:
        return TensorType(shape, dtype)

    def ref(self, *, elements: tuple[int, ...], shape: tuple[int, ...], dtype: DType) -> Array:
        return np.array(elements, np.int64).reshape(shape)


sizes = Sizes()


def known_sizes(value: Value) -> Array | None:
    """A constant's data, or an object array of the symbolic sizes that the value holds."""
    if node := value.made_by(sizes):
        return np.array(node.attrs["elements"], object).reshape(node.attrs["shape"])
    return value.data


def symbols_in(node: Node) -> frozenset[str]:
    """The symbols that a node's attributes and results depend on."""

    def leaves(attr: object) -> Iterable[Dim]:
        if isinstance(attr, Expr):
            yield attr
        elif isinstance(attr, tuple):
            for item in attr:
                yield from leaves(item)

    return symbols_of(leaves((*node.attrs.values(), *node.types)))


def interpret(results: Sequence[Value], feeds: Mapping[str, Array], evaluate: Evaluator) -> list[Array]:
    """Computes values from the NumPy references."""

    def concrete(attr: Any) -> Any:
        if type(attr) is tuple:
            return tuple(map(concrete, attr))
        return evaluate(attr) if isinstance(attr, Expr) else attr

    def array_of(value: Value) -> Array:
        if value.node:
            return computed[value]
        return feeds[value.name] if value.data is None else value.data

    nodes = ordered(results)
    last_user: dict[Value, Node | None] = {value: node for node in nodes for value in node.inputs}
    last_user.update(dict.fromkeys(results))
    computed: dict[Value, Array] = {}
    for node in nodes:
        attrs = {key: concrete(attr) for key, attr in node.attrs.items()}
        try:
            arrays = node.op.evaluate([array_of(value) for value in node.inputs], attrs, node.types)
        except OperatorError as error:
            raise type(error)(f"{node.origin}: {error}") from None
        computed.update(zip(node.outputs, arrays, strict=True))
        for value in node.inputs:
            if last_user[value] is node:
                computed.pop(value, None)
    return [array_of(value) for value in results]
