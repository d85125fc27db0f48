"""Turns Paddle's many ways of passing a number, a list or an axis into one."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from oarlock.errors import OperandTypeError, UnsupportedError
from oarlock.ir.dims import Dim, Evaluator, Expr, Shape, symbol, unknown
from oarlock.ir.dtypes import INTEGERS, Array, DType, Types, as_dtype
from oarlock.ir.graph import Value, constant, ordered
from oarlock.ir.guards import assume, need, premises, same
from oarlock.ops.base import interpret, known_sizes, symbols_in

Ints: TypeAlias = "Dim | Value | Sequence[Dim | Value]"
Number: TypeAlias = "float | Value"
N = TypeVar("N", float, Value, "float | Value")

PIN_LIMIT = 64
"""The most elements of an input whose content may decide a shape or an axis."""


class NeedsInputs(Exception):
    """The graph cannot be built before its inputs are seen."""


class Unsettled(NeedsInputs):
    """The graph cannot be built further before these values are computed. A stage ends here."""

    def __init__(self, values: Sequence[Value], as_sizes: bool) -> None:
        super().__init__("a size depends on the data")
        self.values, self.as_sizes, self.question = list(values), as_sizes, premises().questions


def _answer() -> list[Value] | None:
    """An operator is traced anew after each stage that it ends, and its questions are told apart by order."""
    known = premises()
    known.questions += 1
    return known.answers.get(known.questions)


def _sources(values: Sequence[Value]) -> set[Value]:
    used = {*values, *(source for node in ordered(values) for source in node.inputs)}
    return {value for value in used if value.node is None and value.data is None}


def _computed(values: Sequence[Value], as_sizes: bool = False) -> list[Value]:
    if _sources(values) or any(map(symbols_in, ordered(values))):
        raise Unsettled(values, as_sizes)
    return [constant(array) for array in interpret(values, {}, Evaluator({}))]


def settled(*values: Value) -> list[Value]:
    """The values as a later stage sees them, where `dims` knows a 0-D integer. No gradient passes."""
    return _answer() or (list(values) if premises().sketching else _computed(values))


def content(value: Value) -> Array:
    """The elements of a tensor that is used as an attribute. The graph then holds for these elements only."""
    (value,) = _answer() or [value]
    if value.data is not None:
        return value.data
    known = premises()
    if known.sketching:
        known.guessed = True
        return np.ones(ints(value.shape), value.dtype)
    if known.feeds is None or known.evaluate is None:
        raise NeedsInputs
    sources = _sources([value])
    if any(known.feeds[source.name].size > PIN_LIMIT for source in sources):
        _need_few(known.evaluate(value.size))
        raise Unsettled([value], as_sizes=False)
    known.pinned |= {source.name: known.feeds[source.name].copy() for source in sources}
    for name in sorted(frozenset().union(*map(symbols_in, ordered([value])))):
        fixed(symbol(name))
    return interpret([value], known.feeds, known.evaluate)[0]


def _need_few(count: int) -> None:
    if count > PIN_LIMIT:
        raise UnsupportedError(f"a computed shape or axis may have at most {PIN_LIMIT} elements, got {count}")


def fixed(size: Dim) -> int:
    """A size as a number. The graph then holds for this number only."""
    if isinstance(size, int):
        return size
    if premises().sketching:
        premises().guessed = True
        return 1
    evaluate = premises().evaluate
    if evaluate is None:
        raise NeedsInputs
    assume(same(size, evaluate(size)))
    return evaluate(size)


def dims(argument: Ints) -> Shape:
    """A flat tuple of sizes, which may be symbolic."""
    if isinstance(argument, Value):
        need_type(argument, INTEGERS, "a size or an axis")
        (argument,) = _answer() or [argument]
        if (known := known_sizes(argument)) is None:
            if premises().sketching:
                return tuple(unknown() for _ in range(argument.size if isinstance(argument.size, int) else 1))
            _need_few(fixed(argument.size))
            known = np.asarray(_computed([argument], as_sizes=True)[0].data)
        items = list(known.flat)
        return tuple(item if isinstance(item, Expr) else int(item) for item in items)
    if isinstance(argument, list | tuple | range):
        return tuple(size for item in argument for size in dims(item))
    if not isinstance(argument, int | Expr | np.integer):
        raise OperandTypeError(f"a size or an axis must be an integer, got {argument!r}")
    return (argument if isinstance(argument, Expr) else int(argument),)


def ints(argument: Ints) -> tuple[int, ...]:
    return tuple(map(fixed, dims(argument)))


def one_dim(argument: Ints, what: str) -> Dim:
    found = dims(argument)
    need(len(found) == 1, "{} must be one integer, got {}", what, found)
    return found[0]


def pair(argument: Ints, what: str) -> tuple[int, int]:
    """A positive number for the height and one for the width."""
    found = ints(argument)
    need(len(found) in (1, 2) and min(found) > 0, "{} must be two positive integers, got {}", what, found)
    return found[0], found[-1]


def number(argument: Number, what: str) -> float:
    array = content(argument) if isinstance(argument, Value) else np.asarray(argument)
    need(array.size == 1, "{} must be one number, got shape {}", what, array.shape)
    result: float = array.item()
    return result


def round_to_float32(attribute: N) -> N:
    """For an attribute that Paddle declares as `float`: its kernels see this value even on float64 inputs."""
    if isinstance(attribute, Value):
        return attribute
    with np.errstate(over="ignore"):
        return float(np.float32(attribute))


def dtype_or(spelling: object, default: DType) -> DType:
    """A type attribute, which Paddle has several ways to leave out."""
    return default if str(spelling) in ("None", "-1", "Undefined(ALL_DTYPE)") else as_dtype(spelling)


def wrap_axis(axis: Ints, rank: int) -> int:
    """Paddle lets a 0-D tensor have axis 0 or -1."""
    index, span = fixed(one_dim(axis, "the axis")), max(rank, 1)
    need(-span <= index < span, "the axis must lie in [{}, {}), got {}", -span, span, index)
    return index % span


def wrap_axes(axes: Ints, rank: int) -> tuple[int, ...]:
    wrapped = tuple(wrap_axis(axis, rank) for axis in ints(axes))
    need(len(set(wrapped)) == len(wrapped), "an axis may be named only once, got {}", ints(axes))
    return wrapped


def need_rank(value: Value, rank: int, what: str) -> None:
    need(value.ndim == rank, "{} must have {} axes, got shape {}", what, rank, value.shape)


def need_type(value: Value, allowed: Types | list[DType], what: str) -> None:
    if value.dtype not in allowed:
        names = " or ".join(allowed.names if isinstance(allowed, Types) else map(str, allowed))
        raise OperandTypeError(f"{what} must be {names}, got {value.dtype}")


def need_choice(choice: str, choices: Collection[str], what: str) -> None:
    need(choice in choices, "{} must be one of {}, got {!r}", what, ", ".join(choices), choice)


def with_dim(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
